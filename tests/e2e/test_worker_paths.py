"""A path is bytes, and need not be UTF-8."""

import os

from harness import SUPERVISE, TOY, weights


def test_checkpoints_load_under_a_latin_1_folder(box):
    (folder := box.path / os.fsdecode(b"caf\xe9")).mkdir()
    box.run_dir = folder / "run"
    for steps in (20, 40):
        job = box.start(SUPERVISE, "--run-dir", "run", "--", TOY, f"steps={steps}", "pace=0", cwd=folder).ends()
    assert [(event["step"], event["from_memory"]) for event in box.events("restored")] == [(20, False)]
    assert weights(job.out) == box.undisturbed("steps=40")
