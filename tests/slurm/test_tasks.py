"""srun with one task for each rank."""

import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest
from batch import SCRIPT, TRAINER, Batch, rank
from harness import TOY, wait_for, weights

TASKS = "--ntasks-per-node=2"
SAYS = "echo task $SLURM_PROCID: $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE $GROUP_RANK gpus=$CUDA_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("flags", "places"),
    [
        ("-N1 -n2 --gpus-per-node=2", ["0/2 0/2 0 gpus=0,1", "1/2 1/2 0 gpus=0,1"]),
        ("-N1 -n2 --gpus-per-task=1", ["0/2 0/2 0 gpus=0", "1/2 0/2 0 gpus=1"]),
        ("-N2 -n3", ["0/3 0/2 0 gpus=", "1/3 1/2 0 gpus=", "2/3 0/1 1 gpus="]),
        ("-N2 -n4 -m cyclic", ["0/4 0/2 0 gpus=", "1/4 0/2 1 gpus=", "2/4 1/2 0 gpus=", "3/4 1/2 1 gpus="]),
    ],
)
def test_each_task_is_a_rank_that_keeps_its_own_variables(slurm, box, flags, places):
    box.env.pop("CUDA_VISIBLE_DEVICES", None)
    said = slurm.call("srun", *flags.split(), "supervise", "--", "sh", "-c", SAYS, env=box.env, cwd=box.path)
    assert sorted(said.splitlines()) == [f"task {task}: {place}" for task, place in enumerate(places)]
    assert len(list(box.path.glob(".supervise/*/events.jsonl"))) == 1


def test_the_ranks_keep_the_address_that_the_script_exports(slurm, box):
    box.env |= {"MASTER_ADDR": socket.gethostname(), "MASTER_PORT": "29555"}
    job = Batch.submit(slurm, box, TASKS, SCRIPT, "--", "sh", "-c", "echo meets at $MASTER_ADDR").ends()
    assert re.findall("meets at (.*)", job.log) == [socket.gethostname()] * 4


def test_lightning_ends_on_the_weights_of_plain_srun_despite_a_kill(slurm, box):
    pytest.importorskip("lightning")
    trainer = [sys.executable, Path(__file__).parent / "programs/lightning_ddp.py"]
    # The names of the tests' nodes do not resolve.
    box.env |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29555", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    alone = Batch.submit(slurm, box, "-N2", TASKS, "--wrap", f"srun {trainer[0]} {trainer[1]}").ends().log
    (box.path / "halt").touch()
    job = Batch.submit(slurm, box, TASKS, SCRIPT, "--no-adapt", "--checkpoint-every", 5, "--", *trainer)
    box.run_dir = box.path / job.until_printed(r"run directory is (\S+)")
    job.until_printed("halting")
    wait_for(box.saved_step, job.__repr__)
    os.kill(rank(box, 3)[0], signal.SIGKILL)
    (box.path / "halt").unlink()
    assert weights(job.ends().log) == weights(alone)
    assert sorted(re.findall(r"rank \d is \d.*", job.log)) == sorted(re.findall(r"rank \d is \d.*", alone))
    assert (box.status()["mode"], box.causes()) == ("attached", ["killed"])
    assert box.events("restored")[-1]["step"] >= 5


@pytest.mark.parametrize("partition", ["all", "abrupt"], ids=["with-grace-time", "without"])
def test_a_preemption_saves_and_the_job_runs_once_more(slurm, box, partition):
    job = Batch.submit(slurm, box, TASKS, f"--partition={partition}", SCRIPT, "--", *TRAINER).trains()
    job.preempt()
    job.resumes_once_and_finishes()
    assert re.search(r"stopped with step \d\d+ saved", job.log), job
    assert job.log.count("requeueing job") == (partition == "all")
    assert box.causes() == []


def test_the_job_is_requeued_when_one_tasks_supervisor_is_lost(slurm, box):
    job = Batch.submit(slurm, box, TASKS, SCRIPT, "--checkpoint-every", 5, "--", *TRAINER).trains()
    wait_for(box.saved_step, job.__repr__)
    os.kill(int(rank(box, 1)[1]["SLURM_TASK_PID"]), signal.SIGKILL)
    job.resumes_once_and_finishes()


def test_several_ranks_in_each_of_several_tasks_are_refused(slurm, box):
    job = Batch.submit(slurm, box, TASKS, SCRIPT, "-n", 2, "--", TOY).ends("FAILED")
    assert "--ntasks-per-node=1" in job.log
