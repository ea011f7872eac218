"""The adapters with the oldest and the newest releases that they support, against runs that have no adapter."""

import json
import os
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize("framework", ["huggingface", "lightning"])
@pytest.mark.parametrize("name", ["oldest", "huggingface"], ids=["oldest", "newest"])
def test_a_crash_in_every_step_changes_nothing_and_a_cut_batch_only_the_rounding(
    environment, tmp_path, name, framework
):
    variables = os.environ | environment(name)
    variables["PYTHONPATH"] += f"{os.pathsep}{HERE.parent / 'e2e/python'}"
    command = ["python", HERE / "programs/every_step.py", framework]
    out = subprocess.check_output(command, cwd=tmp_path, env=variables, text=True)
    cases = [json.loads(line) for line in out.splitlines() if line.startswith('{"case"')]
    assert len(cases) == 8
    for case in cases:
        assert case["crashes"] > 5, case
        assert case["resumed"] == case["plain"], case
        assert case["largest_cut"] == 2, case
        assert case["cut_differs_by"] < 1e-5, case
