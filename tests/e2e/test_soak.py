"""Seeded random kills across the ranks, the writer and the supervisor. `./dev test --soak` makes it 1,000."""

import collections
import contextlib
import os
import random
import signal
import time

from harness import TOY, weights

KILLS = int(os.environ.get("SUPERVISE_SOAK_KILLS", "30"))
SEED = int(os.environ.get("SUPERVISE_SOAK_SEED", "1"))


def test_random_kills_end_on_the_undisturbed_weights(box):
    chance = random.Random(SEED)
    trainer = [TOY, "weights=500000", "eval_every=25"]
    options = ["-n", 3, "--no-adapt", "--max-restarts", 10 * KILLS, "--checkpoint-every", 3, "--"]
    job = box.supervise(*options, *trainer, "steps=100000000")
    kills = collections.Counter()
    while kills.total() < KILLS:
        # The moment is what is random: it falls in every state, from start-up to a commit.
        time.sleep(chance.choice([0.02, 0.1, 0.5]) * chance.random())
        assert job.running, job
        victim = chance.choices(["rank", "writer", "supervisor"], [5, 2, 3])[0]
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
    assert weights(last.out) == box.undisturbed("weights=500000", steps)
    assert set(box.causes()) <= {"killed"}
    box.tool("verify", "run")
    # A step that was once reported durable is never gone back on.
    durable = 0
    for event in box.events():
        if event["event"] == "checkpoint":
            durable = event["snapshot"]["step"]
        assert event["event"] != "restored" or event["step"] >= durable
