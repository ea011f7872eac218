"""A LibTorch trainer with a threaded loader and a scheduler resumes exactly, or is not told that it does."""

import pytest
from harness import BUILD, weights

TRAINER = BUILD / "tests/bin/loader_trainer"
pytestmark = pytest.mark.skipif(not TRAINER.exists(), reason="it needs LibTorch")


def test_a_threaded_loader_and_a_scheduler_resume_to_the_bit(box):
    undisturbed = weights(box.start(TRAINER, 0, -1).ends().out)
    job = box.supervise("--no-adapt", "--", TRAINER, 3, 7).ends()
    assert [event["step"] for event in box.events("restored")] == [7]
    assert weights(job.out) == undisturbed
    link = box.events("linked")[-1]
    assert link["inexact"] == ""
    knobs = {knob["name"]: (knob["value"], knob["caveat"]) for knob in link["knobs"]}
    assert knobs == {"micro_batch": (4, "the model has BatchNorm layers"), "loader_workers": (3, "")}


@pytest.mark.parametrize(
    ("flag", "reason"),
    [("own-loader", "position"), ("own-loader own-state", "position"), ("untracked-scheduler", "scheduler")],
)
def test_what_is_evidently_untracked_is_not_called_exact(box, flag, reason):
    job = box.supervise("--no-adapt", "--", TRAINER, 2, 7, *flag.split()).ends()
    inexact = box.events("linked")[-1]["inexact"]
    assert reason in inexact
    assert inexact in job.err
    assert "exact" not in job.err


def test_a_trainer_may_say_that_both_follow_from_the_step(box):
    box.supervise("--", TRAINER, 2, -1, "own-loader", "untracked-scheduler", "derived").ends()
    assert {event["inexact"] for event in box.events("linked")} == {""}
