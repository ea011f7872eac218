"""What TRL logs of a batch that was done again in pieces, against a run that had room for it."""

import json
from pathlib import Path

import torch

TRAINER = Path(__file__).parents[1] / "e2e/hook/programs/long_text.py"


def test_sft_counts_a_rescued_batch_once(box, environment):
    variables = environment("huggingface")
    box.start("python", TRAINER, "sft", "{}", env=variables).ends()
    expected = torch.load(box.path / "weights.pt")
    box.supervise("--", "python", TRAINER, "sft", json.dumps({"fits": 50, "place": "backward"}), env=variables).ends()
    assert {event["phase"] for event in box.events("rescued")} == {"train", "eval"}
    assert len(expected["metrics"]) >= 6
    torch.testing.assert_close(torch.load(box.path / "weights.pt"), expected)
