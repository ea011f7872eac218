"""attach() on TRL and PEFT with the newest transformers, against runs that have no adapter."""

import json
import os
import subprocess
from pathlib import Path

import pytest

TRL = ["sft", "dpo", "dpo-moving-reference", "grpo", "grpo-buffered", "rloo"]
PEFT = ["lora", "qlora", "dora", "adalora", "ia3", "loha", "lokr", "oft", "vera", "vblora", "fourierft", "shira"]
PEFT += ["layer-norm", "tokens", "prompt", "prefix", "p-tuning"]


@pytest.fixture(scope="module")
def results(environment, tmp_path_factory):
    command = ["python", Path(__file__).parent / "programs/attach_in_process.py", *TRL, *PEFT]
    variables = os.environ | environment("huggingface")
    out = subprocess.check_output(command, cwd=tmp_path_factory.mktemp("adapters"), env=variables, text=True)
    lines = [json.loads(line) for line in out.splitlines() if line.startswith('{"case"')]
    return {line["case"]: line for line in lines}


@pytest.mark.parametrize("case", TRL + PEFT)
def test_a_crash_in_every_step_leaves_the_weights_the_loss_and_the_logs_of_a_plain_run(results, case):
    assert results[case]["resumed"] == results[case]["plain"]


@pytest.mark.parametrize("case", PEFT)
def test_export_writes_the_weights_that_peft_saves(results, case):
    assert results[case]["exports"]


@pytest.mark.parametrize("case", ["sft", "dpo"])
def test_a_smaller_batch_with_no_caveat_keeps_the_weights(results, case):
    assert results[case]["caveat"] == ""
    assert results[case]["cut_differs_by"] < 1e-4


def test_a_trainer_that_generates_its_batches_has_no_batch_knob(results):
    assert [results[case]["caveat"] for case in ("grpo", "grpo-buffered", "rloo")] == [None] * 3


def test_adaloras_regulariser_which_each_piece_would_add_again_is_a_caveat(results):
    assert results["adalora"]["caveat"]
    assert results["lora"]["caveat"] == results["qlora"]["caveat"] == ""


def test_other_rows_in_a_pandas_table_are_noticed(environment):
    source = """
import pandas, torch
from supervise._adapters import fingerprints
for first in (0, 0, 1):
    data = torch.utils.data.Dataset()
    data.table = pandas.DataFrame({"value": range(first, 9), "image": object()})
    print(fingerprints.of_data(data))
"""
    out = subprocess.check_output(["python", "-c", source], env=os.environ | environment("huggingface"), text=True)
    first, same, other = out.split()
    assert first == same != other
