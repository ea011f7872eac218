"""Unmodified Hugging Face and Lightning trainers, against runs of theirs that had no supervisor."""

import functools
import json
import subprocess
import sys

import pytest
from harness import SUPERVISE, Sandbox, free_ports, weights
from scripts import PROGRAMS, command_for, script

pytest.importorskip("transformers")
pytest.importorskip("lightning")

FRAMEWORKS = ["huggingface", "lightning"]
TRAINERS = PROGRAMS.parent.parent / "python"
EVERY_STEP = "--checkpoint-every", 1  # The whole job takes less time than the automatic interval.


def trainer(framework, **options):
    return command_for("unmodified.py", framework, json.dumps({"noisy": "from every generator", **options}))


@pytest.fixture
def box(box):
    # Without the package, which the command must bring along.
    box.env["PYTHONPATH"] = str(TRAINERS)
    return box


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    @functools.cache
    def run(command):
        with Sandbox(tmp_path_factory.mktemp("alone")) as box:
            return weights(box.start("bash", "-c", command, env={"PYTHONPATH": str(TRAINERS)}).ends().out)

    return run


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_kill_behind_a_script_that_sets_the_path_anew_leaves_the_same_bits(box, alone, framework):
    command = script(box, f"export PYTHONPATH={TRAINERS}\n{trainer(framework, kill_at=10)}")
    job = box.supervise(*EVERY_STEP, "--", *command).ends()
    assert weights(job.out) == alone(trainer(framework))
    assert box.status()["mode"] == "attached"
    assert [event["adapted"] for event in box.events("failure")] == [{}]
    assert box.events("restored")[0]["step"] > 0
    assert "a checkpoint takes up to" in job.err


def test_a_kill_in_evaluation_changes_no_knob(box, alone):
    job = box.supervise("--", *script(box, trainer("huggingface", kill_at="evaluation"))).ends()
    (failure,) = box.events("failure")
    assert (failure["diagnosis"]["phase"], failure["adapted"]) == ("eval", {})
    assert weights(job.out) == alone(trainer("huggingface"))


@pytest.mark.parametrize("vouched", [False, True])
def test_a_batch_that_the_adapter_cannot_cut_counts_as_changing_results(box, vouched):
    batch = "batch=env:BATCH,value=4" + (",changes-results=false" if vouched else "")
    knobs = "--knob", batch, "--knob", "accumulation=env:PASSES,value=2"
    command = trainer("huggingface", too_large_from=5, quirk="own inputs", max_steps=8)
    box.supervise(*EVERY_STEP, *knobs, "--", *script(box, command)).ends()
    status = box.status()
    assert (status["mode"], sorted(status["knobs"].values())) == ("attached", [2, 4])
    assert status["changes_results"] is not vouched


@pytest.mark.parametrize("stream", [False, True])
def test_a_lack_of_memory_cuts_the_batch_of_indexed_samples_and_of_a_stream(box, stream):
    command = trainer("huggingface", too_large_from=5, stream=stream, max_steps=8)
    job = box.supervise(*EVERY_STEP, "--", *script(box, command)).ends()
    assert box.status()["knobs"] == {"micro_batch": 2}
    assert box.status()["changes_results"] is False
    assert job.out.count("step 8: 2 rows") == 4


def test_ranks_that_a_launcher_starts_are_attached(box, alone):
    def launched(**options):
        launcher = (
            f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_ports(1)[0]}"
        )
        return trainer("huggingface", **options).replace(" ", f" {launcher} ", 1)

    job = box.supervise(*EVERY_STEP, "--", *script(box, launched(kill_at=6))).ends()
    assert weights(job.out) == alone(launched())
    assert box.events("restored")[0]["step"] > 0
    assert box.checkpoints()[-1]["ranks"] == 2


def test_no_attach_leaves_the_trainer_observed(box, alone):
    job = box.supervise("--no-attach", "--", *script(box, trainer("huggingface"))).ends()
    assert weights(job.out) == alone(trainer("huggingface"))
    assert (box.status()["mode"], box.status()["step"]) == ("observed", 18)
    assert not box.events("checkpoint")


@pytest.mark.parametrize(
    ("quirk", "reason", "attempts"),
    [
        ("own loop", "OwnLoop has a training loop of its own", 1),
        ("unsavable", "cannot be saved", 1),
        ("broken adapter", "the adapter failed with TypeError", 2),
    ],
)
def test_what_cannot_be_attached_is_observed_with_one_line_that_says_why(box, alone, quirk, reason, attempts):
    job = box.supervise("--max-restarts", 0, "--", *script(box, trainer("huggingface", quirk=quirk))).ends()
    assert weights(job.out) == alone(trainer("huggingface"))
    assert sum("supervise:" in line and reason in line for line in job.err.splitlines()) == 1, job
    assert (box.status()["mode"], box.status()["attempt"], box.causes()) == ("observed", attempts, [])


def test_a_script_may_leave_its_training_by_an_exception_of_its_own(box):
    job = box.supervise("--", *script(box, trainer("lightning", quirk="time limit"))).ends()
    assert weights(job.out) == "none"
    assert (box.status()["attempt"], box.causes()) == (1, [])


def test_two_trainings_at_once_go_on_with_no_snapshots(box, alone):
    first, second = (trainer("huggingface", quirk="meet", output_dir=name) for name in "ab")
    job = box.supervise("--", *script(box, f"{first} &\n{second}\nwait")).ends()
    assert job.out.count(f"weights {alone(trainer('huggingface'))}") == 2
    assert [event["lasting"] for event in box.events("detached")] == [True]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_script_that_goes_on_from_a_killed_training_to_another_is_restarted(box, alone, framework):
    first, second = trainer(framework, kill_at=10), trainer("huggingface", output_dir="second")
    job = box.supervise(*EVERY_STEP, "--", *script(box, f"{first}\n{second}")).ends()
    assert f"weights {alone(trainer(framework))}" in job.out
    assert (box.status()["mode"], box.causes()) == ("attached", ["killed"])


def test_a_run_that_attach_began_goes_on_with_that_line_taken_out(box, alone):
    options = json.dumps({"noisy": "from every generator", "held_at": 9})
    linked = box.supervise(*EVERY_STEP, "-n", 1, "--", sys.executable, TRAINERS / "trainers.py", "lightning", options)
    linked.until_printed("^held")
    linked.until(box.saved_step)
    linked.process.kill()
    linked.ends(None)
    job = box.supervise("--no-adapt", "--", *script(box, trainer("lightning"))).ends()
    assert box.events("restored")[-1]["step"] > 0
    assert "step 1:" not in job.out
    assert box.status()["mode"] == "attached"


def test_checkpoints_that_would_take_half_of_the_free_space_are_not_written(box, alone):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True, check=False).returncode != 0:
        pytest.skip("mounting a small file system needs a user namespace")
    (box.path / "disk").mkdir()
    small = 'mount -t tmpfs -o size=300k none disk && "$@" && ! ls disk/run/checkpoints/*'
    command = SUPERVISE, "--run-dir", "disk/run", *EVERY_STEP, "--", *script(box, trainer("huggingface"))
    job = box.start("unshare", "-rm", "sh", "-c", small, "sh", *command).ends()
    assert "would take over half of the" in job.err
    assert weights(job.out) == alone(trainer("huggingface"))


def killed_fine_tuning(box, style):
    return box.supervise(*EVERY_STEP, "--", sys.executable, PROGRAMS / "fine_tune.py", style, env={"KILL": "1"})


@pytest.mark.parametrize(
    ("style", "mode"),
    [("freezes", "attached"), ("schedules", "attached"), ("unfreezes", "attached"), ("averages", "observed")],
)
def test_what_callbacks_do_to_the_model_outlasts_a_kill(box, alone, style, mode):
    assert weights(killed_fine_tuning(box, style).ends().out) == alone(command_for("fine_tune.py", style))
    assert (box.status()["mode"], box.causes()) == (mode, ["killed"])


def test_a_resume_on_another_split_of_the_data_is_named(box):
    assert "the training data is not what it was" in killed_fine_tuning(box, "splits with no seed").ends().err
    assert box.status()["changes_results"] is True
    assert box.status()["result_changes"] == [event["reason"] for event in box.events("changed_results")]


def test_a_finished_fold_is_never_given_a_later_folds_best_checkpoint(box):
    job = killed_fine_tuning(box, "shares a folder").ends(1)
    assert "a later training has overwritten its best checkpoint" in job.err
    assert job.out.count("weights") == 1
