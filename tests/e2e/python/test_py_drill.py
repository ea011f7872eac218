"""`supervise drill` on a Python trainer, whose global generators are tracked even if it never seeds them."""

import pytest
from harness import python

pytest.importorskip("supervise")

TRAINER = """
import random, sys, time, supervise
with open("starts", "a") as tally: start = tally.tell() + tally.write(".")
worker = supervise.Worker()
state, untracked = {"total": 0.0}, 0
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
for done in range(worker.restore(), 100):
    untracked += 1
    state["total"] += %s
    while (start, done) == (2, 50): time.sleep(0.01)  # For the first kill.
    time.sleep(0.002)
    worker.step()
sys.exit(worker.finish())
"""


@pytest.mark.parametrize(
    ("update", "code", "said"),
    [
        ("done", 0, "left out: global generators"),
        ("untracked", 1, "in 'state'"),
        ("random.random()", 2, "not deterministic"),
    ],
)
def test_an_unseeded_generator_counts_only_if_it_is_used(box, update, code, said):
    assert said in box.tool("drill", "--", *python(TRAINER % update), code=code).out
