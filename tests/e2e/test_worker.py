"""A trainer that links the Worker: snapshots, restarts and what it reports."""

import os
import re
import signal

import pytest
from harness import TOY, weights

# Then the only snapshots are those before evaluations, which ranks wait for and so never miss.
AT_EVALUATIONS = ["--checkpoint-every", "1h"]


def begins(job):
    return [int(step) for step in re.findall(r"rank 0 pid \d+ begins at (\d+)", job.out)]


@pytest.mark.parametrize(("action", "cause"), [("kill", "killed"), ("segv", "native-crash")])
def test_a_dead_rank_is_named_and_the_run_resumes_with_half_the_micro_batch(box, action, cause):
    job = box.supervise("-n", 2, *AT_EVALUATIONS, "--", TOY, "eval_every=50", f"at=step:55:1:{action}").ends()
    status = box.status()
    assert [(f["cause"], f["phase"], f["rank"], f["step"]) for f in status["failures"]] == [(cause, "train", 1, 55)]
    assert (status["state"], status["step"], status["restarts"]) == ("finished", 100, 1)
    assert status["knobs"] == {"micro_batch": 4}
    assert 50 <= begins(job)[1] <= 55
    assert "(from memory, same samples)" in job.err
    assert "with micro-batch 4" in job.out
    assert weights(job.out) == box.undisturbed()


def test_a_crash_is_reported_with_its_function(box):
    assert "crash_in_kernel()" in box.supervise("--", TOY, "at=step:5:0:segv").ends().err


def test_no_adapt_restarts_unchanged(box):
    job = box.supervise("-n", 2, "--no-adapt", *AT_EVALUATIONS, "--", TOY, "eval_every=50", "at=step:55:1:kill").ends()
    assert box.status()["knobs"] == {}
    assert "(from memory, exact)" in job.err


@pytest.mark.parametrize(
    "fault",
    ["setup:0:1:kill", "step:0:0:kill", "save:60:1:kill", "copy:60:1:segv", "eval:60:0:kill", "finish:0:1:kill"],
)
def test_a_death_anywhere_ends_on_the_undisturbed_weights(box, fault):
    job = box.supervise("-n", 2, "--no-adapt", "--", TOY, "trap=1", "eval_every=20", f"at={fault}").ends()
    assert box.status()["restarts"] == 1
    assert weights(job.out) == box.undisturbed()
    box.tool("verify", "run")


def test_a_death_while_loading_costs_nothing(box):
    job = box.supervise(
        "-n", 2, "--no-adapt", *AT_EVALUATIONS, "--", TOY, "eval_every=50", "at=step:50:0:kill", "at=load:0:1:kill:2"
    ).ends()
    assert begins(job) == [0, 50]
    assert [failure["phase"] for failure in box.status()["failures"]] == ["train", "startup"]
    assert weights(job.out) == box.undisturbed()


def test_a_crash_in_evaluation_loses_no_training_and_is_evaluated_again(box):
    job = box.supervise("-n", 2, *AT_EVALUATIONS, "--", TOY, "eval_every=40", "at=eval:40:0:segv").ends()
    assert begins(job) == [0, 40]
    assert re.findall(r"evaluated (\d+)", job.out) == ["40", "80"]
    assert box.status()["failures"][0]["phase"] == "eval"
    assert "micro_batch" not in box.status()["knobs"]


def test_an_exception_keeps_the_phase_and_is_shown(box):
    job = box.supervise("-n", 2, *AT_EVALUATIONS, "--", TOY, "eval_every=40", "at=eval:40:1:throw:9").ends(1)
    assert {(f["cause"], f["phase"], f["rank"]) for f in box.status()["failures"]} == {("program-error", "eval", 1)}
    assert re.search(r"supervise: rank 1 failed .*the label is out of range", job.err)
    assert box.checkpoints()[-1]["step"] == 40


def test_only_one_rank_may_evaluate(box):
    job = box.supervise("-n", 2, "--checkpoint-every", 7, "--", TOY, "eval_every=10", "lone_eval=1").ends()
    assert weights(job.out) == box.undisturbed()
    assert box.causes() == []


def test_progress_renews_the_restart_budget(box):
    faults = [f"at=step:{20 * attempt + 5}:0:kill:{attempt}" for attempt in range(1, 5)]
    box.supervise("--max-restarts", 1, "--", TOY, "eval_every=20", *faults).ends()
    assert box.status()["restarts"] == 4
    assert box.status()["knobs"] == {"micro_batch": 4}


def test_a_killed_supervisor_run_again_resumes_and_adapts(box):
    command = ["-n", 2, *AT_EVALUATIONS, "--keep-lowest", "error", "--", TOY, "eval_every=50", "at=step:55:0:wait"]
    job = box.supervise(*command)
    job.until(lambda: box.saved_step() > 0)
    job.until_printed("fault wait")
    job.send(signal.SIGKILL)
    again = box.supervise(*command).ends()
    assert begins(again)[0] == 50
    assert (box.causes(), box.status()["knobs"]) == (["killed"], {"micro_batch": 4})
    assert weights(again.out) == box.undisturbed()


def test_state_that_belongs_to_its_rank_rules_out_another_rank_count(box):
    box.supervise("-n", 2, "--", TOY, "steps=10", "fixed_ranks=1").ends()
    assert "does not match" in box.supervise("-n", 1, "--", TOY, "steps=20", "fixed_ranks=1").ends(125).err


def test_ranks_that_disagree_on_replicated_state_are_an_error(box):
    job = box.supervise("-n", 2, "--", TOY, "disagree=1").ends(125)
    assert re.search(r"ranks disagree: .*own.*\n  hint: average the gradients.*same seed", job.err)
    assert box.checkpoints() == []


@pytest.mark.parametrize(("mistake", "said"), [("tracks=0", "call track()"), ("steps=0", "call step()")])
@pytest.mark.parametrize("ranks", [None, 2])
def test_a_run_that_saves_nothing_is_warned_once(box, mistake, said, ranks):
    job = box.supervise("-n", ranks, "--", TOY, mistake) if ranks else box.start(TOY, mistake)
    (warning,) = re.findall("warning: .*", job.ends().err)
    assert said in warning


def test_exit_0_without_finish_is_not_success(box):
    assert "finish()" in box.supervise("--", TOY, "at=finish:0:0:exit0").ends(1).err


def test_a_rank_that_leaves_before_restore_does_not_strand_the_others(box):
    assert "restore()" in box.supervise("-n", 2, "--", TOY, "at=setup:0:1:exit0").ends(125).err


def test_ranks_that_the_trainer_spawns_itself_are_checkpointed(box):
    spawner = 'export WORLD_SIZE=2; RANK=0 "$@" & RANK=1 "$@" || exit 1; wait'
    trainer = [TOY, "eval_every=50", "at=step:52:0:wait"]
    job = box.supervise("--no-adapt", *AT_EVALUATIONS, "--", "sh", "-c", spawner, "sh", *trainer)
    job.until_printed("fault wait")
    os.kill(int(job.until_printed(r"rank 1 pid (\d+)")), signal.SIGKILL)
    assert begins(job.ends())[1] >= 50
    assert weights(job.out) == box.undisturbed()


def test_weights_that_are_not_finite_never_become_the_last_good_step(box):
    box.supervise("-n", 2, "--checkpoint-every", 10, "--", TOY, "at=step:45:0:nan:9", "at=step:45:1:nan:9").ends(1)
    assert box.causes() == ["diverged", "diverged"]
    assert 0 < box.checkpoints()[-1]["step"] <= 45


def test_a_lasting_nan_loss_diverges_but_a_passing_one_does_not(box):
    box.supervise("--", TOY, "at=step:30:0:nan-loss").ends()
    box.supervise("--fresh", "--checkpoint-every", 10, "--", TOY, "steps=100000", "nan_loss_from=35").ends(1)
    assert box.causes() == ["diverged", "diverged"]
    assert box.status()["step"] <= 35


def test_a_lone_worker_checkpoints_stops_and_resumes_by_itself(box):
    job = box.start(TOY, "run_dir=run", "every=10", "at=step:35:0:kill").ends(-9)
    assert box.status()["step"] == 30
    job = box.start(TOY, "run_dir=run", "every=10", "at=step:63:0:wait:2")
    job.until_printed("fault wait")
    job.send(signal.SIGTERM)
    box.go()
    assert begins(job.ends(75)) == [30]
    job = box.supervise("-n", 2, "--", TOY).ends()
    assert begins(job) == [64]
    assert weights(job.out) == box.undisturbed()


def test_several_ranks_without_a_supervisor_are_refused(box):
    assert "supervisor" in box.start(TOY, env={"RANK": "0", "WORLD_SIZE": "2"}).ends(1).err


def test_a_worker_that_dies_behind_a_pipe_is_restarted(box):
    job = box.supervise("--", "sh", "-c", '"$@" 2>&1 | cat', "sh", TOY, "eval_every=20", "at=step:25:0:segv").ends()
    assert box.causes() == ["native-crash"]
    assert weights(job.out) == box.undisturbed()


def test_a_rank_that_exits_0_in_mid_training_fails_the_attempt(box):
    box.supervise("-n", 2, "--max-restarts", 0, "--", TOY, "at=step:5:1:exit0").ends(1)
    assert box.status()["failures"][0]["rank"] == 1


def test_a_worker_saves_although_the_stop_has_killed_its_shell(box):
    job = box.supervise("-n", 2, "--", "sh", "-c", '"$@"; true', "sh", TOY, "steps=1000000")
    job.until_printed("step 20")
    os.kill(job.rank(1), signal.SIGTERM)
    job.ends(75)
    assert re.findall(r"leaves at (\d+)", job.out) == [str(box.checkpoints()[-1]["step"])] * 2
