"""A supervisor whose lock has lapsed, as on NFS, can do the run no harm."""

import os
import signal

from harness import TOY, weights


def test_a_superseded_owner_commits_and_deletes_nothing(box):
    options = [
        "-n",
        1,
        "--checkpoint-every",
        "1h",
        "--keep-last",
        1,
        "--keep-lowest",
        "error",
        "--",
        TOY,
        "eval_every=10",
    ]
    old = box.supervise(*options, "steps=1000000", "at=step:35:0:wait")
    old.until(lambda: "fault wait" in old.out and box.saved_step() == 30)
    writer = old.writer()
    # Its writer is left with a commit to make, and retention to apply.
    os.kill(writer, signal.SIGSTOP)
    box.go()
    old.until_printed("evaluated 40")
    old.send(signal.SIGSTOP)
    (box.run_dir / "lock").rename(box.path / "lapsed")

    new = box.supervise(*options, "steps=60").ends()
    assert box.events("restored")[-1]["step"] == 30
    files = [box.run_dir / "events.jsonl", *(box.run_dir / "checkpoints").iterdir()]
    before = {path: path.read_bytes() for path in files}

    os.kill(writer, signal.SIGCONT)
    old.send(signal.SIGCONT)
    assert "another supervisor has taken over the run" in old.ends(75).err
    assert {path: path.read_bytes() for path in [files[0], *(box.run_dir / "checkpoints").iterdir()]} == before
    assert weights(new.out) == box.undisturbed("steps=60")
