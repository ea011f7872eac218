"""Unmodified trainers meet one long sample, against runs of theirs that had room for it and no supervisor."""

import functools
import json
import signal

import pytest
from harness import Sandbox
from scripts import command_for, script

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")
pytest.importorskip("lightning")


def trainer(framework, **options):
    return command_for("long_text.py", framework, json.dumps(options))


def result(box):
    return torch.load(box.path / "weights.pt")


@pytest.fixture(scope="session")
def alone(tmp_path_factory):
    @functools.cache
    def run(framework):
        with Sandbox(tmp_path_factory.mktemp("alone")) as box:
            box.start("bash", "-c", trainer(framework)).ends()
            return result(box)

    return run


@pytest.mark.parametrize(
    ("framework", "place"), [("huggingface", "backward"), ("lightning", "forward"), ("lightning", "backward")]
)
def test_a_long_sample_costs_no_restart_in_training_or_evaluation(box, alone, framework, place):
    box.supervise("--", *script(box, trainer(framework, fits=40 if place == "forward" else 50, place=place))).ends()
    torch.testing.assert_close(result(box), alone(framework))
    status = box.status()
    assert (status["restarts"], status["changes_results"]) == (0, False)
    assert {event["phase"] for event in box.events("rescued")} == {"train", "eval"}
    assert any("input_ids [4, 40]" in event["batch"] and "12" in event["batch"] for event in box.events("rescued"))


def test_an_evaluation_after_the_training_gets_a_smaller_batch_of_its_own(box):
    box.supervise("--", *script(box, trainer("huggingface", fits=130, steps=1, then_evaluates=True))).ends()
    assert [(event["diagnosis"]["phase"], event["adapted"]) for event in box.events("failure")] == [
        ("eval", {"eval_batch": 3})
    ]


def test_a_sample_that_never_fits_is_named_and_gets_checkpointing_and_then_a_maximum_length(box):
    job = box.supervise("--", *script(box, trainer("huggingface", long=200, fits=60, steps=5))).ends()
    failures = box.events("failure")
    assert failures[0]["diagnosis"]["batch"].startswith("sample 12; input_ids [4, 200]")
    assert [list(event["adapted"]) for event in failures] == [
        ["gradient_checkpointing"],
        ["gradient_checkpointing", "max_length"],
    ]
    assert box.status()["changes_results"] is True
    assert "0 steps lost" in job.err
    assert "cut training samples to " in job.err
    assert "--skip-batches" in failures[0]["diagnosis"]["advice"]


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
def test_a_batch_whose_loss_is_not_finite_is_skipped_when_that_is_allowed(box, framework):
    box.supervise("--skip-batches", 1, "--", *script(box, trainer(framework, nan=True, steps=6))).ends()
    (skipped,) = box.events("skipped")
    assert "12" in skipped["batch"]
    assert all(value.isfinite().all() for value in result(box).values())
    assert box.status()["changes_results"] is True


def test_a_planned_restart_does_not_let_the_script_around_the_trainer_go_on(box):
    command = trainer("huggingface", fails_on=20, steps=10**6)
    job = box.supervise("--", *script(box, f"{command}\necho $? >> exits"))
    job.until(lambda: box.events("failure") and box.live().get("attempt") == 2 and box.live().get("step"))
    box.tool("reset", "run")
    (lifted,) = job.until(lambda: box.events("lifted"))
    job.until(lambda: box.events("restored") and box.events("restored")[-1]["step"] == lifted["step"])
    assert (box.path / "exits").read_text() == "1\n"
    job.send(signal.SIGTERM)
    job.ends(75)
    assert (box.status()["knobs"], box.status()["restarts"]) == ({}, 1)
