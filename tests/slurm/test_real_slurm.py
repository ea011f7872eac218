"""The shipped job script on a real Slurm, with one task on each node. tests/slurm/run starts these."""

import os
import re
import shlex
import signal

from batch import SCRIPT, TRAINER, Batch, rank
from harness import TOY, wait_for, weights


def test_a_killed_rank_is_restarted_inside_the_job(slurm, box):
    trainer = ["char_lm", "--steps", 150]
    undisturbed = weights(box.supervise("-n", 2, "--", *trainer).ends().out)
    job = Batch.submit(slurm, box, SCRIPT, "-n", 1, "--no-adapt", "--checkpoint-every", 10, "--", *trainer)
    box.run_dir = box.path / job.until_printed(r"run directory is (\S+)")
    wait_for(box.saved_step, job.__repr__)
    pid, env = rank(box, 1)
    assert (env["SLURMD_NODENAME"], env["GROUP_RANK"], env["WORLD_SIZE"]) == ("node2", "1", "2")
    os.kill(pid, signal.SIGKILL)
    assert weights(job.ends().log) == undisturbed
    assert [(failure["cause"], failure["rank"]) for failure in box.status()["failures"]] == [("killed", 1)]


def test_a_requeue_from_outside_keeps_the_run_and_its_adapted_knobs_despite_fresh(slurm, box):
    job = Batch.submit(slurm, box, SCRIPT, "-n", 2, "--fresh", "--", *TRAINER, "at=step:12:3:kill").trains()
    job.until_printed("^step 20$")
    slurm.call("scontrol", "requeue", job.name)
    job.resumes_once_and_finishes()
    assert re.search(r"stopped with step \d\d+ saved", job.log), job
    assert re.findall(r"micro-batch (\d+)$", job.log, re.MULTILINE)[-4:] == ["3"] * 4, job
    assert not (box.run_dir / "previous").exists()


def test_slurms_time_limit_signal_saves_and_requeues(slurm, box):
    job = Batch.submit(slurm, box, "--signal=USR1@600", SCRIPT, "-n", 2, "--", *TRAINER).trains()
    slurm.call("scontrol", "update", "job", job.name, "TimeLimit=10")
    job.resumes_once_and_finishes()
    assert "got SIGUSR1" in job.log
    assert job.log.count("requeueing job") == 1
    assert box.causes() == []


def test_a_plain_line_of_a_script_saves_within_the_grace_time_of_a_preemption(slurm, box):
    line = shlex.join(["supervise", "--", *TRAINER])
    job = Batch.submit(slurm, box, "--exclusive", "--open-mode=append", "--wrap", f"{line}; exit").trains()
    job.preempt()
    job.resumes_once_and_finishes()
    assert "Slurm is preempting the job" in job.log
    assert "`exec supervise`" in job.log
    assert box.causes() == []


def test_the_time_limit_is_seen_coming_with_no_signal(slurm, box):
    job = Batch.submit(slurm, box, "--time=1", SCRIPT, "-n", 1, "--", *TRAINER)
    job.resumes_once_and_finishes()
    assert "time limit is near" in job.log
    assert "DUE TO TIME LIMIT" not in job.log


def test_a_job_that_meets_its_time_limit_unwarned_is_requeued_too(slurm, box):
    job = Batch.submit(slurm, box, SCRIPT, "-n", 1, "--", *TRAINER).trains()
    slurm.call("scontrol", "update", "job", job.name, "TimeLimit=1")
    job.resumes_once_and_finishes()
    assert "DUE TO TIME LIMIT" in job.log


def test_scancel_saves_and_ends_the_job(slurm, box):
    job = Batch.submit(slurm, box, SCRIPT, "-n", 2, "--", *TRAINER).trains()
    slurm.call("scancel", job.name)
    job.ends("CANCELLED")
    assert "requeueing" not in job.log
    assert box.status()["state"] == "stopped"
    assert box.checkpoints()[-1]["step"] >= 10


def test_a_run_that_gave_up_fails_the_job(slurm, box):
    job = Batch.submit(slurm, box, SCRIPT, "-n", 1, "--", TOY, "at=step:5:1:throw:9").ends("FAILED")
    assert slurm.show(job.name)["ExitCode"] == "1:0"
    assert "the label is out of range" in job.log


def test_the_job_is_requeued_when_node_0s_supervisor_is_lost(slurm, box):
    job = Batch.submit(slurm, box, SCRIPT, "-n", 1, "--checkpoint-every", 5, "--", *TRAINER).trains()
    wait_for(box.saved_step, job.__repr__)
    os.kill(int(rank(box, 0)[1]["SLURM_TASK_PID"]), signal.SIGKILL)
    job.resumes_once_and_finishes()


def test_tasks_of_an_array_share_nodes_and_are_requeued_alone(slurm, box):
    script = box.path / "plain.sbatch"
    script.write_text('#!/bin/sh\n#SBATCH -N2 --array=1-2 --open-mode=append\nsrun supervise -n 1 -- "$@"\n')
    array = Batch.submit(slurm, box, script, *TRAINER)
    first, last = (Batch(slurm, box, f"{array.name}_{task}").trains() for task in (1, 2))
    # The last task has the array's own id.
    assert slurm.show(last.name)["JobId"] == array.name
    slurm.call("scancel", "--signal=USR1", last.name)
    last.resumes_once_and_finishes()
    assert slurm.show(first.name)["Restarts"] == "0"
    assert "stopping" not in first.log


def test_without_srun_it_runs_on_the_first_node_and_says_so(slurm, box):
    job = Batch.submit(slurm, box, "-N2", "--wrap", "supervise -n 2 -- printenv WORLD_SIZE").ends()
    assert "1 of the job's 2 nodes" in job.log
    assert re.findall(r"^\d+$", job.log, re.MULTILINE) == ["2", "2"]
