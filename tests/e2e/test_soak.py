"""Seeded random kills across the ranks, the writer and the supervisor, amid rescues, remedies and resets.

`./dev test --soak` makes it 1,000.
"""

import collections
import contextlib
import os
import random
import signal
import time

from harness import TOY, weights

KILLS = int(os.environ.get("SUPERVISE_SOAK_KILLS", "30"))
SEED = int(os.environ.get("SUPERVISE_SOAK_SEED", "1"))
STATE = "weights=600000"  # Too much to copy in each step, so a snapshot at a failure reads the survivors' memory.


def test_random_kills_end_on_the_undisturbed_weights(box):
    chance = random.Random(SEED)
    trainer = [TOY, STATE, "fence=1", "eval_every=25", "accumulate=1", "names_micro_batch=0"]
    trainer += ["fits=1", *(f"at=step:{step}:0:long:{10 * KILLS}" for step in range(7, 20 * KILLS, 97))]
    options = ["-n", 3, "--max-restarts", 10 * KILLS, "--checkpoint-every", 3, "--"]
    job = box.supervise(*options, *trainer, "steps=100000000")
    kills = collections.Counter()
    while kills.total() < KILLS:
        # The moment is what is random: it falls in every state, from start-up to a commit.
        time.sleep(chance.choice([0.02, 0.1, 0.5]) * chance.random())
        assert job.running, job
        victim = chance.choices(["rank", "writer", "supervisor", "reset"], [5, 2, 3, 1])[0]
        if victim == "reset":
            box.tool("reset", "run", code=None)
            continue
        pids = (
            [job.pid]
            if victim == "supervisor"
            else list(job.children("RANK" if victim == "rank" else "SUPERVISE_WRITER").values())
        )
        with contextlib.suppress(ProcessLookupError, IndexError):
            os.kill(chance.choice(pids), signal.SIGKILL)
            kills[victim] += 1
        if victim == "supervisor":
            job = box.supervise(*options, *trainer, "steps=100000000")

    job.until_printed("^step")
    job.send(signal.SIGTERM)
    job.ends(75)
    steps = f"steps={box.status()['step'] + 10}"
    print(f"{dict(kills)}, {steps}")
    last = box.supervise(*options, *trainer, steps).ends()
    assert weights(last.out) == box.undisturbed(STATE, steps)
    assert box.events("rescued")
    assert set(box.causes()) <= {"killed"}
    box.tool("verify", "run")
    # A step that was once reported durable is never gone back on.
    durable = 0
    for event in box.events():
        if event["event"] == "checkpoint":
            durable = event["snapshot"]["step"]
        assert event["event"] != "restored" or event["step"] >= durable
