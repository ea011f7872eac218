"""Remedies that can change results need evidence, can be forbidden, and are named wherever a run's outcome is shown."""

import json
import signal
import sys

import pytest

TRAINER = """
import argparse, os, sys
parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int)
parser.add_argument("--num-workers", type=int, default=1)
parser.add_argument("--kills", type=int, default=0)
parser.add_argument("--fits", type=int, default=64)
args, _ = parser.parse_known_args()
print("started with", *sys.argv[1:])
with open("starts", "a") as starts:
    starts.write(".")
if os.path.getsize("starts") <= args.kills:
    os.kill(os.getpid(), 9)
if args.num_workers == 0:
    raise ValueError("persistent_workers option needs num_workers > 0")
if args.batch_size > args.fits:
    held = b"x" * (200 << 20)
    os.read(os.pipe()[0], 1)
"""
HALVED = "--batch-size: 64 -> 32 (no accumulation knob keeps the global batch)"


@pytest.fixture
def trainer(box):
    (box.path / "train.py").write_text(TRAINER)
    return "--memory-limit", "100M", "--", sys.executable, "train.py", "--batch-size", 64


def adapted(box):
    return [failure["adapted"] for failure in box.events("failure")]


def test_one_unexplained_kill_changes_nothing_and_a_second_adapts(box, trainer):
    box.supervise(*trainer, "--kills", 2).ends()
    assert adapted(box) == [{}, {"--batch-size": 32}]


def test_a_remedy_that_can_change_results_is_named_everywhere(box, trainer):
    job = box.supervise("--on-event", "cat >> told", *trainer, "--fits", 32).ends()
    status = box.status()
    assert (status["mode"], status["changes_results"], status["result_changes"]) == ("wrapped", True, [HALVED])
    assert f"can change results: {HALVED}" in job.err
    assert "next time: use --batch-size 32 (can change results)" in job.err
    assert HALVED in box.tool("status", "run").out
    box.tool("report", "run", "page.html")
    assert "Can change results:</b> --batch-size: 64" in (box.path / "page.html").read_text()
    told = [json.loads(line) for line in (box.path / "told").read_text().splitlines()]
    assert [(event["changes_results"], event["result_changes"]) for event in told] == [(True, [HALVED])] * 3


def test_a_reset_does_not_hide_what_was_trained_under_a_remedy(box, trainer):
    box.supervise(*trainer, "--fits", 32).ends()
    box.tool("reset", "run")
    status = box.status()
    assert (status["knobs"], status["changes_results"]) == ({}, True)


def test_keep_recipe_stops_rather_than_cut_the_global_batch(box, trainer):
    job = box.supervise("--keep-recipe", *trainer, "--fits", 32).ends(128 + signal.SIGKILL)
    assert adapted(box) == [{}, {}]
    assert box.status()["changes_results"] is False
    assert f"--keep-recipe forbids the next remedy, {HALVED}" in job.err


def test_keep_recipe_allows_a_smaller_batch_with_more_accumulation(box, trainer):
    box.supervise("--keep-recipe", *trainer, "--grad-accum", 1, "--fits", 32).ends()
    status = box.status()
    assert (status["knobs"], status["changes_results"]) == ({"--batch-size": 32, "--grad-accum": 2}, False)


def test_fewer_ranks_of_a_wrapped_trainer_can_change_results_even_with_accumulation(box):
    (box.path / "train.sh").write_text('[ "$WORLD_SIZE" = 1 ] || kill -9 $$')
    command = ("-n", 2, "--max-restarts", 3, "--", "sh", "train.sh", "--batch-size", 1, "--grad-accum", 1)
    box.supervise("--keep-recipe", *command).ends(128 + signal.SIGKILL)
    assert not any(adapted(box))
    box.supervise(*command).ends()
    status = box.status()
    assert (status["knobs"], status["changes_results"]) == ({"ranks": 1, "--grad-accum": 2}, True)


def test_a_remedy_that_breaks_the_trainer_is_undone_and_the_next_is_tried(box, trainer):
    box.supervise(*trainer, "--num-workers", 1, "--fits", 32).ends()
    assert box.causes() == ["host-memory", "program-error"]
    assert adapted(box) == [{"--num-workers": 0}, {"--batch-size": 32}]


def test_a_kill_does_not_cut_the_batch_of_a_trainer_that_would_weigh_its_samples_differently(box):
    (box.path / "train.py").write_text(f"class RewardTrainer: pass{TRAINER}")
    sizes = ("--per_device_train_batch_size", 8, "--gradient_accumulation_steps", 1, "--output_dir", "out")
    box.supervise("--preset", "hf", "--", sys.executable, "train.py", "--batch-size", 1, *sizes, "--kills", 1).ends()
    [failure] = box.events("failure")
    assert failure["adapted"] == {}
    assert any("last update" in knob["caveat"] for knob in failure["knobs"])
