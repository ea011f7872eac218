"""Memory that climbs to its limit over many steps."""

import pytest
from harness import TOY, python, weights

LIMITED = ["--memory-limit", "200M", "--checkpoint-every", "1h", "--", TOY]


def test_a_leak_is_saved_and_restarted_before_it_reaches_the_limit(box):
    job = box.supervise(*LIMITED, "leak_kib=2048", "pace=100000", "steps=110").ends()
    assert (box.causes(), box.status()["knobs"]) == (["host-memory"], {})
    assert "as in a leak" in job.err
    assert box.events("restored")[0]["step"] > 75
    assert weights(job.out) == box.undisturbed("steps=110")


def test_a_job_that_levels_off_near_its_limit_is_left_alone(box):
    box.supervise(*LIMITED, "leak_kib=1024", "pace=20000", "leak_steps=178", "steps=250").ends()
    assert box.causes() == []


# After a start-up that takes half of the attempt, it grows by 2 MiB at a time, in the first attempt only.
GROWING = """
import os, sys, time
if os.path.exists("seen"):
    sys.exit()
open("seen", "w").close()
for step in range(20):
    print("step", step)
    time.sleep(0.3)
held = []
while True:
    held.append(b"x" * (2 << 20))
    time.sleep(0.1)
    if sys.argv[1] == "over-steps":
        print("step", 20 + len(held))
"""


@pytest.mark.parametrize(("growth", "knobs"), [("over-steps", {}), ("in-one-step", {"--batch-size": 4})])
def test_a_wrapped_trainers_output_tells_a_leak_from_a_slow_spike(box, growth, knobs):
    box.supervise("--memory-limit", "140M", "--", *python(GROWING), growth, "--batch-size", 8).ends()
    assert (box.causes(), box.status()["knobs"]) == (["host-memory"], knobs)
