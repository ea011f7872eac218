"""GPU snapshots that are copied beside training hold the state of their step, whatever the trainer does meanwhile."""

import re
import signal

import pytest
from harness import BUILD
from safetensors.numpy import load_file

DROPPED = "dropping the snapshot"


def start(box, hazard):
    options = ["--no-adapt", "--checkpoint-every", 2, "--keep-last", 1000]
    return box.supervise(*options, "--", BUILD / "tests/bin/cuda_trainer", hazard)


def overlapped(job):
    return {int(step) for step in re.findall(r"^overlapped (\d+)", job.out, re.MULTILINE)}


def saved(box):
    return {event["snapshot"]["step"] for event in box.events("checkpoint")}


def stop_and_check_every_checkpoint(job, box):
    job.send(signal.SIGTERM)
    job.ends(75)
    for step in saved(box):
        box.tool("export", "--step", step, box.run_dir, "out.safetensors")
        assert (load_file(box.path / "out.safetensors")["model/weights"] == step).all()


@pytest.mark.parametrize("hazard", ["none", "fork"])
def test_state_that_is_left_alone_until_the_fence_is_saved(box, hazard):
    job = start(box, hazard)
    job.until(lambda: len(overlapped(job) & saved(box)) >= 3)
    stop_and_check_every_checkpoint(job, box)
    assert DROPPED not in job.err


def test_a_loop_with_no_fence_never_overlaps(box):
    job = start(box, "no_fence")
    job.until(lambda: len(saved(box)) >= 4)
    stop_and_check_every_checkpoint(job, box)
    assert not overlapped(job)


def test_a_tensor_that_changes_before_the_fence_is_not_saved_and_never_overlaps_again(box):
    job = start(box, "change")
    step = int(job.until_printed(rf"{DROPPED} of step (\d+).* changed before the fence"))
    job.until(lambda: sum(later > step for later in saved(box)) >= 4)
    stop_and_check_every_checkpoint(job, box)
    assert overlapped(job) == {step}
    assert step not in saved(box)
    assert box.causes() == []


@pytest.mark.parametrize("death", ["kill", "throw"])
def test_a_death_in_mid_copy_resumes_exactly(box, death):
    job = start(box, death)
    restored = job.until(lambda: box.events("restored"))[0]["step"]
    died = int((box.path / "died").read_text())
    job.until(lambda: box.saved_step() > died)
    stop_and_check_every_checkpoint(job, box)
    # An exception lets the copy finish first.
    assert restored == died if death == "throw" else restored < died
