"""A plain PyTorch loop loses no step: to a refused allocation, to an exception, or to the death of another rank."""

import functools
import json
import sys
from pathlib import Path

import pytest
from harness import Sandbox, python

torch = pytest.importorskip("torch")

TRAINER = Path(__file__).with_name("long_samples.py")
LARGE = {"width": 512, "dropout": 0.2}  # Too much state to copy in each step.
RARELY = "--checkpoint-every", "1h"


def train(box, *options, code=0, **settings):
    return box.supervise(*options, "--", sys.executable, TRAINER, json.dumps(settings)).ends(code)


def result(box):
    return torch.load(box.path / "weights.pt")


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    @functools.cache
    def run(ranks, **settings):
        with Sandbox(tmp_path_factory.mktemp("calm")) as box:
            train(box, "-n", ranks, **settings)
            return result(box)

    return run


def rescues(box):
    return [(event["step"] + 1, event["rank"], event["pieces"]) for event in box.events("rescued")]


def test_a_batch_that_is_refused_anywhere_is_done_again_in_pieces(box, undisturbed):
    places = {2: "forward", 4: "loss", 6: "early in backward", 8: "late in backward"}
    refuse = [[step, 0, place, 1 if step == 8 else 2] for step, place in places.items()] + [[12, 0, "evaluation", 20]]
    job = train(box, "-n", 1, refuse=refuse)
    torch.testing.assert_close(result(box), undisturbed(1))
    # Each step has two micro-batches, and the second is begun whole again.
    assert sorted(set(rescues(box))) == [(2, 0, 2), (4, 0, 2), (6, 0, 2), (8, 0, 4), (13, 0, 4)]
    assert (box.status()["restarts"], box.status()["changes_results"]) == (0, False)
    assert "can't allocate memory" in box.events("rescued")[0]["refusal"]
    assert "rows [4, 8], indices [4]" in job.err


@pytest.mark.parametrize("unused", [False, True])
def test_one_rank_of_ddp_cuts_its_batch_alone(box, undisturbed, unused):
    refuse = [[2, 1, "forward", 2], [4, 0, "loss", 1], [6, 1, "early in backward", 2]]
    train(box, "-n", 2, refuse=refuse, unused=unused)
    torch.testing.assert_close(result(box), undisturbed(2))
    assert set(rescues(box)) == {(2, 1, 2), (4, 0, 4), (6, 1, 2)}
    assert (box.causes(), box.status()["changes_results"]) == ([], False)


@pytest.mark.parametrize(
    ("ranks", "quirk", "place"),
    [(2, "", "late in backward"), (2, "gathers", "forward"), (1, "scales its batch", "loss")],
)
def test_a_retry_that_is_not_safe_becomes_a_restart_from_that_step(box, undisturbed, ranks, quirk, place):
    job = train(box, "-n", ranks, *RARELY, refuse=[[5, ranks - 1, place, 2]], quirk=quirk)
    assert "the batch cannot be done again in this process, since" in job.err
    torch.testing.assert_close(result(box), undisturbed(ranks, **({"quirk": quirk} if ranks == 1 else {})))
    (failure,) = box.events("failure")
    assert (failure["diagnosis"]["cause"], failure["adapted"]) == ("host-memory", {"micro_batch": 2})
    assert "rows [4, 8]" in failure["diagnosis"]["batch"]
    assert box.events("restored")[0]["step"] == 4


def test_a_kill_an_exception_and_a_hang_each_lose_no_step_and_no_bit(box, undisturbed):
    faults = [[4, 0, "kill"], [7, 1, "raise"], [10, 1, "hang"]]
    train(box, "-n", 2, "--no-adapt", "--hang-timeout", "3s", *RARELY, faults=faults, **LARGE)
    assert [(event["step"], event["from_memory"]) for event in box.events("restored")] == [
        (3, True),
        (6, True),
        (9, True),
    ]
    torch.testing.assert_close(result(box), undisturbed(2, **LARGE), rtol=0, atol=0)
    hang = box.status()["failures"][-1]
    assert (hang["cause"], hang["rank"]) == ("hang", 1)
    assert "rank 1 did not arrive at collective" in " ".join(hang["evidence"])


def test_a_batch_that_may_be_time_first_is_marked_and_one_that_cannot_be_cut_says_so(box):
    source = """
import supervise, sys, torch
worker, model = supervise.Worker(), torch.nn.LSTM(2, 2)
worker.track("model", model, supervise.Layout.DATA_PARALLEL)
def forward(batch):
    if len(batch[0]) > 4:
        torch.empty(1 << 60)
    return model(batch[0])[0].mean()
worker.restore()
worker.step(worker.accumulate([((torch.ones(8, 3, 2),), 1)], forward))
worker.accumulate([((torch.ones(8, 3, 2), torch.ones(24)), 1)], forward)
"""
    job = box.supervise("--max-restarts", 0, "--", *python(source)).ends(1)
    (rescue,) = box.events("rescued")
    assert "along time" in rescue["changes_results"]
    assert "a row for each sample" in job.err


def test_a_stray_kill_does_not_halve_a_micro_batch_whose_samples_weigh_unequally(box):
    train(box, "-n", 1, quirk="masks", faults=[[4, 0, "kill"]])
    assert [event["adapted"] for event in box.events("failure")] == [{}]
    assert "mean over tokens" in box.events("linked")[-1]["knobs"][0]["caveat"]


def test_weights_that_change_outside_the_update_are_never_taken_for_the_last_step(box, undisturbed):
    # The table changes a few rows in each forward pass. All weights are swapped just before the second failure.
    settings = {"quirk": "renorm", **LARGE}
    job = train(
        box, "-n", 1, "--no-adapt", "--checkpoint-every", 8, faults=[[6, 0, "raise"], [11, 0, "swap"]], **settings
    )
    first, second = (event["step"] for event in box.events("restored"))
    assert first == 5
    assert second < 10
    assert "has changed since the step" in job.err
    torch.testing.assert_close(result(box), undisturbed(1, **settings), rtol=0, atol=0)
