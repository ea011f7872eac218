"""Jobs that the real submitit submits, with supervise on either side of its process."""

import os
import sys
from pathlib import Path

import pytest
from batch import STEPS, TRAINER, Batch
from harness import wait_for, weights

PATHS = [os.environ["SUBMITIT_PACKAGES"], str(Path(__file__).parent / "programs")]
sys.path += PATHS
import submitit  # noqa: E402
import submitted  # noqa: E402


class Submitted(Batch):
    """`job` is what submitit's client sees of it."""

    @property
    def log(self):
        return "".join(file.read_text() for file in sorted(self.box.path.glob(f"logs/{self.name}/*_log.*")))

    def has_result(self):
        return bool(list(self.box.path.glob("logs/*/*_result.pkl")))


@pytest.fixture
def submit(slurm, box, monkeypatch):
    path = os.pathsep.join([*PATHS, box.env.get("PYTHONPATH", "")])
    for name, value in (box.env | slurm.env | {"PYTHONPATH": path}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(box.path)

    def start(function, python=f"supervise -- {sys.executable}", **parameters):
        executor = submitit.AutoExecutor("logs/%j", cluster="slurm", slurm_python=python)
        executor.update_parameters(**{"timeout_min": 60} | parameters)
        job = executor.submit(function)
        batch = Submitted(slurm, box, job.job_id)
        batch.job = job
        return batch

    return start


def test_the_client_sees_nothing_of_a_failure_that_a_restart_mends(box, submit):
    batch = submit(submitted.fails_once, nodes=2, tasks_per_node=2)
    box.run_dir = box.path / batch.until_printed(r"run directory is (\S+)")
    batch.until_printed("Connection reset")
    wait_for(box.causes, batch.__repr__)
    assert not batch.has_result()
    box.go()
    assert batch.ends().job.results() == [(rank, 4, rank % 2) for rank in range(4)]


def test_one_task_may_have_several_ranks(box, submit):
    box.go()
    batch = submit(submitted.fails_once, python=f"supervise -n 2 -- {sys.executable}")
    assert batch.ends().job.results() == [(0, 2, 0)]
    assert (box.path / "failed").exists()


def test_the_client_gets_the_error_when_the_run_gives_up(submit):
    batch = submit(submitted.has_a_bug).ends("FAILED")
    with pytest.raises(submitit.core.utils.FailedJobError, match=r"(?s)in has_a_bug.*TypeError.*supervise: "):
        batch.job.result()


@pytest.mark.parametrize("cause", ["signal", "preemption"])
def test_a_checkpointable_function_keeps_its_state_and_is_requeued_once(slurm, submit, cause):
    batch = submit(submitted.Counter(), slurm_signal_delay_s=600)
    batch.until_printed("^counted 10$")
    batch.preempt() if cause == "preemption" else slurm.call("scontrol", "update", "job", batch.name, "TimeLimit=10")
    assert batch.ends(restarts=1).job.result() >= 10
    assert batch.log.count("Calling checkpoint method") == batch.log.count("requeueing job") == 1


def test_what_a_stopped_function_returns_is_not_the_jobs_result(slurm, submit):
    batch = submit(submitted.returns_when_stopped, tasks_per_node=2)
    batch.until_printed("^counted 5$")
    slurm.call("scancel", "--signal=USR2", batch.name)
    batch.until_printed("requeueing job")
    assert not batch.has_result()
    assert batch.ends(restarts=1).job.results() == [500, 500]
    assert batch.log.count("counted 5\n") == 2


def test_a_command_function_stops_ahead_of_submitits_signal_and_has_no_result_until_it_has_finished(box, submit):
    function = submitit.helpers.CommandFunction(["supervise", "--", *TRAINER])
    batch = submit(function, python=sys.executable, timeout_min=2, slurm_signal_delay_s=30)
    batch.until_printed("requeueing job")
    assert weights(batch.ends(restarts=1).job.result()) == box.undisturbed(STEPS)
    assert "time limit is near" in batch.log
    assert "Caught signal" not in batch.log
    assert "triggered an exception" not in batch.log
