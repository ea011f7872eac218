"""A plain PyTorch loop, which the hook observes."""

import re
import sys

import pytest
from harness import Sandbox, weights
from scripts import PROGRAMS, command_for, script

pytest.importorskip("torch")

LOOP = command_for("loop.py")


def updates(job):
    """The last line of each update."""
    return dict(re.findall(r"^update (\d+): (.*)$", job.out, re.MULTILINE))


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("alone")) as box:
        return box.start("bash", "-c", LOOP).ends()


def test_knobs_and_the_checkpoint_come_from_what_the_trainer_really_has(box, alone):
    job = box.supervise("--", sys.executable, PROGRAMS / "loop.py", env={"FAULT": "memory"}).ends()
    status = box.status()
    assert (status["mode"], status["step"], status["changes_results"]) == ("observed", 12, False)
    assert status["knobs"] == {"--batch-size": 8, "--grad-accum": 2}
    assert box.events("attempt")[-1]["resume"]["path"] == "kept/a.dat"
    diagnosis = box.events("failure")[0]["diagnosis"]
    assert (diagnosis["step"], diagnosis["phase"]) == (7, "train")
    assert updates(job) == updates(alone)


def test_they_are_applied_behind_a_script_whose_command_has_a_secret_and_the_time_in_it(box, alone):
    command = script(box, f"{LOOP} --token hunter2hunter2 --name $(date +%F_%T)")
    job = box.supervise("--max-restarts", 0, "--", *command, env={"FAULT": "kill"}).ends(137)
    name = re.search(r"name (\S+),", job.out)[1]
    # The next owner has only the journal to go by.
    job = box.supervise("--", *command, env={"FAULT": "memory"}).ends()
    assert re.findall("token .*", job.out) == [f"token hunter2hunter2, name {name}, from step 4"] * 2
    assert updates(job).items() <= updates(alone).items()
    assert "hunter2" not in (box.run_dir / "events.jsonl").read_text()


def test_a_dry_run_tells_of_kept_remedies_on_knobs_that_only_the_hook_has_seen(box):
    command = script(box, LOOP)
    box.supervise("--", *command, env={"FAULT": "memory"}).ends()
    assert "--batch-size=8, --grad-accum=2" in box.supervise("--dry-run", "--", *command).ends().out


def test_an_edited_script_is_not_trained_from_zero(box):
    box.supervise("--max-restarts", 0, "--", *script(box, LOOP), env={"FAULT": "kill"}).ends(137)
    job = box.supervise("--", *script(box, f"{LOOP} --name new")).ends()
    assert min(map(int, updates(job))) == 5


def test_a_second_run_of_the_same_command_is_not_given_the_firsts_checkpoint(box):
    job = box.supervise("--no-adapt", "--", *script(box, f"{LOOP} && {LOOP}"), env={"FAULT": "kill"}).ends()
    assert re.findall(r"from step (\d+)", job.out) == ["0", "4", "0"]


@pytest.mark.parametrize("fault_at", [0, 7])
def test_a_remedy_that_moves_the_samples_is_corrected(box, alone, fault_at):
    faults = {"FAULT": "memory", "FAULT_AT": str(fault_at), "QUIRK": "divides"}
    job = box.supervise("--", *script(box, LOOP), env=faults).ends()
    assert box.status()["knobs"] == {"--grad-accum": 2}
    assert box.status()["changes_results"] is False
    assert updates(job) == updates(alone)


def test_a_model_that_takes_time_first_needs_no_correction(box):
    box.supervise("--", *script(box, LOOP), env={"FAULT": "memory", "QUIRK": "time first"}).ends()
    assert box.status()["knobs"] == {"--batch-size": 8, "--grad-accum": 2}
    assert not box.events("reconfigured")


@pytest.mark.parametrize("quirk", ["ignores", "schedules each pass"])
def test_a_remedy_that_cannot_be_corrected_is_undone_before_anything_is_saved(box, alone, quirk):
    faults = {"FAULT": "memory", "QUIRK": quirk, "FAULT_AT": "7"}
    job = box.supervise("--keep-recipe", "--", *script(box, LOOP), env=faults).ends(1)
    assert [list(event["findings"]) for event in box.events("reconfigured")] == [["--batch-size"]]
    assert box.status()["knobs"] == {}
    assert updates(job).items() <= updates(alone).items()


def test_with_nothing_else_to_try_such_a_remedy_is_taken_and_named(box):
    box.supervise("--", *script(box, LOOP), env={"FAULT": "memory", "QUIRK": "schedules each pass"}).ends()
    assert "the learning rate of update 6" in box.status()["result_changes"][0]


def test_a_failure_in_evaluation_is_told_apart(box):
    box.supervise("--max-restarts", 0, "--", *script(box, LOOP), env={"FAULT": "memory in eval"}).ends(1)
    diagnosis = box.events("failure")[0]["diagnosis"]
    assert (diagnosis["step"], diagnosis["phase"]) == (8, "eval")


@pytest.mark.parametrize(("fault", "cause"), [("kill", "killed"), ("memory", "device-memory")])
def test_a_death_that_the_script_hides_is_a_failure(box, fault, cause):
    command = script(box, f"{LOOP} 2>/dev/null | cat\necho done")
    job = box.supervise("--", *command, env={"FAULT": fault, "QUIRK": "sgd"}).ends()
    assert box.causes() == [cause]
    assert weights(job.out)
    assert box.status()["step"] == 12  # SGD keeps no count, so it comes from the checkpoint.


@pytest.mark.parametrize(("options", "is_marked"), [("--name second", True), ("", False)])
def test_going_on_from_a_killed_training_is_named_unless_it_is_a_retry(box, options, is_marked):
    box.supervise("--", *script(box, f"{LOOP}\n{LOOP} {options}"), env={"FAULT": "kill"}).ends()
    assert box.status()["changes_results"] is is_marked


def test_steps_are_signs_of_life_and_output_without_them_is_not(box):
    box.supervise("--hang-timeout", "2s", "--", *script(box, LOOP), env={"QUIRK": "silent"}).ends()
    assert box.causes() == []
    options = "--fresh", "--hang-timeout", "1s", "--max-restarts", 0
    box.supervise(*options, "--", *script(box, LOOP), env={"FAULT": "hang"}).ends(None)
    diagnosis = box.events("failure")[0]["diagnosis"]
    assert (diagnosis["cause"], diagnosis["step"]) == ("hang", 7)


@pytest.mark.parametrize("quirk", ["", "forgets the fold"])
def test_folds_under_spawn_and_behind_a_pipe_get_their_remedy_and_no_correction(box, quirk):
    job = box.supervise("--", *script(box, f"{command_for('folds.py')} 2>&1 | cat"), env={"QUIRK": quirk}).ends()
    assert box.causes() == ["device-memory"]
    assert box.status()["knobs"] == {"--batch-size": 4, "--grad-accum": 2}
    assert not box.events("reconfigured")
    assert ("into a later training too" in job.err) == bool(quirk)
    assert box.status()["changes_results"] == bool(box.events("changed_results")) == bool(quirk)


def test_a_resumed_run_knows_that_it_can_resume_and_counts_only_the_steps_that_it_did_again(box):
    command = "--no-adapt", "--", sys.executable, PROGRAMS / "loop.py"
    box.supervise("--max-restarts", 0, *command, env={"FAULT": "kill", "FAULT_AT": "7"}).ends(137)
    (box.path / "faulted").unlink()
    job = box.supervise(*command, env={"FAULT": "kill", "FAULT_AT": "10"}).ends()
    assert re.findall(r"from step (\d+)", job.out) == ["4", "8"]
    assert "--knob" not in job.err
    assert "with 5 steps done again" in job.err
