"""The weights and the logs after a batch was done again in pieces, against a run that had room for it."""

import json
from pathlib import Path

import pytest
import torch

TRAINER = Path(__file__).parents[1] / "e2e/hook/programs/long_text.py"


@pytest.mark.parametrize(
    ("name", "framework", "ranks", "settings"),
    [
        ("huggingface", "sft", 1, {}),
        ("huggingface", "sft", 2, {"only": "training"}),
        ("huggingface", "sft", 2, {"only": "training", "place": "forward"}),
        ("huggingface", "reward", 1, {"only": "training", "fits": 100}),
        ("oldest", "huggingface", 1, {}),
        # Its PyTorch does not show how many tokens a loss has averaged, so the samples are equally long.
        ("oldest", "lightning", 1, {"long": 8, "fits": 20}),
    ],
)
def test_a_rescued_batch_counts_once(box, environment, name, framework, ranks, settings):
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"] if ranks > 1 else []

    def command(**more):
        return "python", *launcher, TRAINER, framework, json.dumps({"fits": 50, "place": "backward"} | settings | more)

    box.start(*command(fits=10**6), env=environment(name)).ends()
    expected = torch.load(box.path / "weights.pt")
    box.supervise("--", *command(), env=environment(name)).ends()
    assert {event["phase"] for event in box.events("rescued")} == (
        {"train"} if "only" in settings else {"train", "eval"}
    )
    assert box.causes() == []
    assert len(expected["metrics"]) > 1
    torch.testing.assert_close(torch.load(box.path / "weights.pt"), expected)
