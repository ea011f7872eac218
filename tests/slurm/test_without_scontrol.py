"""The shipped job script, around a supervise that cannot reach Slurm, as in a container."""

import os
import re
import signal

import pytest
from batch import SCRIPT, TRAINER, Batch, rank
from harness import SUPERVISE, wait_for

# The names of the tests' nodes do not resolve, and only scontrol knows their addresses.
FLAGS = ["-n", 1, "--master-addr=127.0.0.1", "--checkpoint-every", 5]


@pytest.fixture(autouse=True)
def container(box):
    inside = box.path / "inside"
    inside.mkdir()
    (inside / "supervise").symlink_to(SUPERVISE)
    (inside / "sh").symlink_to("/bin/sh")
    box.env["SUPERVISE_CONTAINER"] = f"env PATH={inside}"


def submit(slurm, box, *flags):
    return Batch.submit(slurm, box, *flags, SCRIPT, *FLAGS, "--", *TRAINER)


@pytest.mark.parametrize("partition", ["all", "abrupt"], ids=["with-grace-time", "without"])
def test_a_preemption_saves_and_the_job_runs_once_more(slurm, box, partition):
    job = submit(slurm, box, "--ntasks-per-node=2", f"--partition={partition}").trains()
    job.preempt()
    job.resumes_once_and_finishes()
    assert re.search(r"stopped with step \d\d+ saved", job.log), job
    assert job.log.count("train.sbatch: requeueing job") == (partition == "all")


def test_the_time_limit_is_seen_coming(slurm, box):
    job = submit(slurm, box, "--time=1")
    job.resumes_once_and_finishes()
    assert "time limit is near" in job.log
    assert "DUE TO TIME LIMIT" not in job.log


def test_a_job_that_meets_its_time_limit_unwarned_is_requeued_too(slurm, box):
    job = submit(slurm, box).trains()
    slurm.call("scontrol", "update", "job", job.name, "TimeLimit=1")
    job.resumes_once_and_finishes()
    assert "DUE TO TIME LIMIT" in job.log


def test_a_lost_supervisor_is_requeued_though_srun_does_not_exit_with_75(slurm, box):
    job = submit(slurm, box).trains()
    wait_for(box.saved_step, job.__repr__)
    os.kill(int(rank(box, 0)[1]["SLURM_TASK_PID"]), signal.SIGKILL)
    job.resumes_once_and_finishes()


def test_scancel_saves_and_ends_the_job(slurm, box):
    job = submit(slurm, box).trains()
    slurm.call("scancel", job.name)
    job.ends("CANCELLED")
    assert "was cancelled, so it is not requeued" in job.log
    assert box.checkpoints()[-1]["step"] >= 10
