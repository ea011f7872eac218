"""After a real memory failure, a wrapped trainer gets the right settings, and no more is claimed than is known."""

import json
import sys
import tomllib

import pytest

TRAINER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--per_device_train_batch_size", type=int, default=8)
parser.add_argument("--gradient_accumulation_steps", type=int, default=3)
args = parser.parse_args()
print(args.per_device_train_batch_size, "x", args.gradient_accumulation_steps)
if args.per_device_train_batch_size > 8:
    bytearray(1 << 50)
"""
BATCH = "--per_device_train_batch_size=16"

# It fails once, and then keeps the config that it is given.
KEEPS_ITS_CONFIG = """
import shutil, sys
from pathlib import Path
if not Path("failed").exists():
    Path("failed").touch()
    bytearray(1 << 50)
shutil.copy(sys.argv[1], "got")
print([path.read_text() for path in sorted(Path(sys.argv[1]).parent.glob("*.txt"))])
"""


def test_the_accumulation_that_a_script_declares_keeps_its_global_batch(box):
    (box.path / "t.py").write_text(TRAINER)
    job = box.supervise("--keep-recipe", "--", sys.executable, "t.py", BATCH).ends()
    assert job.out.splitlines() == ["16 x 3", "8 x 6"]
    assert box.status()["changes_results"] is False


def test_values_behind_a_shell_script_are_not_replaced_by_a_presets_defaults(box):
    (box.path / "t.py").write_text(TRAINER)
    (box.path / "train.sh").write_text(f'"{sys.executable}" t.py {BATCH} --gradient_accumulation_steps 4 "$@"')
    job = box.supervise("--preset", "hf", "--", "sh", "train.sh").ends(1)
    assert set(job.out.splitlines()) == {"16 x 4"}
    assert "it may be set in train.sh" in job.err


def test_a_smaller_batch_with_a_hidden_accumulation_is_said_to_change_results(box):
    (box.path / "t.py").write_text(TRAINER)
    (box.path / "train.sh").write_text(f'"{sys.executable}" t.py --gradient_accumulation_steps 4 "$@"')
    job = box.supervise("--preset", "hf", "--", "sh", "train.sh", BATCH).ends()
    assert job.out.splitlines() == ["16 x 4", "8 x 4"]
    assert box.status()["changes_results"] is True


def parse(name, text):
    if name.endswith(".yaml"):
        return pytest.importorskip("yaml").safe_load(text)
    return (json if name.endswith(".json") else tomllib).loads(text)


@pytest.mark.parametrize(
    ("name", "key", "text"),
    [
        ("c.yaml", "t.l.n", "d: &d\n  l: {n: 32, a: yes, b: 'no', c: 1e-3}\ne: &e {z: 1}\nt:\n  <<: [*d, *e]\n"),
        (
            "c.yaml",
            "t.l.n",
            "d: &d\n  l:\n    n: 32\n    when: 2001-12-14\n    s: a, b\ne: &e\n  <<: *d\nt:\n  <<: *e\n",
        ),
        ("c.yaml", "t.n", "d: &d\n  n: 32\nt: *d\nval: *d\n"),
        ("c.yaml", "n", "n:\n  32\nx: 1\n"),
        ("c.json", "n", '{"n": 32, "seed": 302673817356283746509182736450918273645}'),
        ("c.toml", "n", "n = 32\n[stage.warmup]\nx=1\n[stage.main]\nx=2\n[stage.cooldown]\nx=3\n"),
    ],
)
def test_python_reads_a_copy_as_the_original_but_for_the_knobs(box, name, key, text):
    # Through JSON's text, the keys that share a mapping each get their own.
    expected = json.loads(json.dumps(parse(name, text), default=repr))
    *groups, leaf = key.split(".")
    holder = expected
    for group in groups:
        holder = holder[group]
    holder[leaf] = 16

    (box.path / name).write_text(text)
    knobs = "--knob", f"batch={name}:{key}", "--knob", f"accumulation={name}:steps,value=1"
    box.supervise(*knobs, "--", sys.executable, "-c", KEEPS_ITS_CONFIG, name).ends()
    got = parse(name, (box.path / "got").read_text())
    assert got.pop("steps") == 2
    assert json.dumps(got, default=repr) == json.dumps(expected)


def test_a_knob_that_cannot_change_alone_is_refused_before_anything_runs(box):
    (box.path / "c.yaml").write_text("n: &n 32\nval: *n\n")
    job = box.tool("--knob", "batch=c.yaml:n", "--", sys.executable, "-c", KEEPS_ITS_CONFIG, "c.yaml", code=125)
    assert "val would change too" in job.err
    assert not (box.path / "failed").exists()


def test_the_run_directory_leads_only_to_what_a_config_names_and_only_while_it_runs(box):
    (box.path / "c.yaml").write_text("n: 8\nwords: words.txt\n")
    (box.path / "words.txt").write_text("named")
    (box.path / "private.txt").write_text("not named")
    command = sys.executable, "-c", KEEPS_ITS_CONFIG, "c.yaml"
    job = box.tool("--run-dir", "runs/a", "--knob", "batch=c.yaml:n", "--", *command)
    assert job.out == "['named']\n"
    assert [path for path in (box.path / "runs/a/wrap").rglob("*") if path.is_symlink()] == []
