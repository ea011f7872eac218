"""Presets that users write."""

import sys

import pytest
from pages import snippets

PRESET = """
markers = [{ option = "--rows" }]
knobs = ["batch=--rows", "accumulation=--passes,value=1"]
"""
TRAINER = """
import sys
print(*sys.argv[1:])
if "8" in sys.argv:
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
"""


@pytest.fixture
def folder(box):
    box.env["XDG_CONFIG_HOME"] = str(box.path / "config")
    (folder := box.path / "config/supervise/presets").mkdir(parents=True)
    return folder


@pytest.fixture
def trainer(box):
    (box.path / "train.py").write_text(TRAINER)
    return sys.executable, "train.py", "--rows", 8


@pytest.mark.parametrize("saved", [PRESET, "\ufeff" + PRESET.replace("\n", " \r\n")], ids=["clean", "BOM and CRLF"])
def test_a_preset_in_the_users_folder_is_chosen_by_its_marker(box, folder, trainer, saved):
    (folder / "ours.toml").write_text(saved)
    job = box.supervise("--", *trainer).ends()
    assert job.out.splitlines()[-1] == "--rows 4 --passes 2"


def test_a_file_may_be_named_and_replaces_the_preset_of_its_name(box, trainer):
    (box.path / "hf.toml").write_text(PRESET)
    box.supervise("--preset", "hf.toml", "--", *trainer).ends()
    assert box.status()["knobs"] == {"--rows": 4, "--passes": 2}


def test_the_manuals_preset_gives_its_three_knobs(box, folder):
    (folder / "ranker.toml").write_text(*snippets("presets.md", "toml"))
    shown = box.tool("--dry-run", "--", "python", "fit_ranker.py", "--rows", 8).out
    assert "fit_ranker.py --rows 4 --passes 2" in shown
    assert "--from is given the newest complete checkpoint of this run in runs/step_*" in shown


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("nobs = []", "line 1: there is no key 'nobs'"),
        ("\nknobs = 'batch=--rows'", "line 2: expected a list"),
        ("knobs = ['bach=--rows']", "knob 'bach=--rows'"),
        ("knobs = ['resume=--from,from={--out']", "a placeholder is not closed"),
        ("markers = [{}]", "would match every trainer"),
        ("builds_on = 'nothing'", "no preset 'nothing'"),
        ("knobs = [", "line 1"),
    ],
)
def test_a_mistake_is_named_with_its_file_before_anything_starts(box, folder, trainer, text, problem):
    (folder / "ours.toml").write_text(text)
    job = box.supervise("--", *trainer).ends(125)
    assert "ours.toml" in job.err
    assert problem in job.err
    assert not job.out
