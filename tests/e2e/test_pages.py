"""Runs the snippets of docs/wrapping.md, config.md, policies.md and clusters.md, as they stand in the pages."""

import json
import re
import sys

import pytest
from harness import BUILD, free_ports
from pages import ROOT, page, snippets

DRY_RUN, KNOBS, STANDBY = snippets("wrapping.md", "sh")
(CONFIG,) = snippets("config.md", "toml")
(SBATCH,) = snippets("clusters.md", "sh")
SRUN, TORCHRUN = re.findall(r"\| `((?:srun )?supervise -[^`]*)` \|", page("clusters.md"))

SAYS_ITS_RANK = 'echo "rank $RANK"'
# Stands in for sbatch and srun, which tests/slurm runs for real.
RUNS_ITS_COMMAND = 'while [ "${1#-}" != "$1" ]; do shift; done; exec %s "$@"'
SAVES_AND_FAILS = """
import sys
from pathlib import Path
print(Path(sys.argv[1]).read_text().split()[-1], *(Path(word).name for word in sys.argv[2:]))
if not Path("out").exists():
    Path("out/step_1").mkdir(parents=True)
    Path("out/step_1/DONE").write_text("done")
    bytearray(1 << 50)
"""


@pytest.fixture(autouse=True)
def project(box):
    (box.path / "bin").mkdir()
    (box.path / "conf").mkdir()
    (box.path / "conf/train.yaml").write_text("data:\n  batch_size: 8\n")
    (box.path / "train.py").write_text("import os\nos.write(1, f\"rank {os.environ['RANK']}\\n\".encode())\n")
    (box.path / "bin/python").symlink_to(sys.executable)
    box.env["PATH"] = f"{box.path / 'bin'}:{BUILD / 'bin'}:{box.env['PATH']}"


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def ranks_of(*jobs):
    return sorted(int(rank) for job in jobs for rank in re.findall(r"^rank (\d+)$", job.ends().out, re.MULTILINE))


def test_the_dry_run_shows_a_remedy_that_keeps_the_global_batch(box):
    assert "4 train.py --batch-size 16 --grad-accum 2" in box.start("sh", "-c", DRY_RUN).ends().out


def test_each_option_in_the_table_is_recognised_in_its_role(box):
    table = page("wrapping.md").split("\n## ")[1]
    rows = re.findall(r"^\| `([a-z-]+)` \| (.*) \|$", table, re.MULTILINE)
    assert len(rows) == 6
    for role, examples in rows:
        for name in re.findall(r"`([^`]+)`", examples):
            option = f"{name}={'last.pt' if role == 'resume' else 4}"
            shown = box.tool("--dry-run", "--", "python", "train.py", option).out
            assert re.search(rf"^ *{role}:? .*{re.escape(name.lstrip('-'))}", shown, re.MULTILINE), shown


def test_the_named_knobs_adapt_and_resume(box):
    (box.path / "train.py").write_text(SAVES_AND_FAILS)
    assert box.start("sh", "-c", KNOBS).ends().out.splitlines() == ["8", "4 --load step_1"]


def test_the_standby_line_starts_its_ranks(box):
    assert ranks_of(box.start("sh", "-c", STANDBY)) == list(range(8))


def test_the_config_file_is_accepted_and_names_its_knobs(box):
    (box.path / "s.toml").write_text(CONFIG)
    shown = box.tool("--config", "s.toml", "--dry-run", "--", "python", "train.py", "conf/train.yaml").out
    assert "--max-spans: unset, first 200, floor 25" in shown
    assert "data.batch_size: 8 -> 4" in shown


def test_the_config_files_signature_is_used(box):
    (box.path / "s.toml").write_text(CONFIG)
    (box.path / "log").write_text("feature pool exhausted after 12 rows\n")
    found = json.loads(box.tool("explain", "--json", "--config", "s.toml", "--exit", 1, "log").out)
    assert (found["cause"], found["phase"], found["advice"]) == ("host-memory", "train", "lower --pool-rows")


def test_the_policy_decides(box):
    job = box.start(BUILD / "tests/bin/policies_page").ends()
    assert job.out == "max_spans 100\n"
    assert "long documents come first" in job.err


def test_the_slurm_lines_start_their_ranks(box):
    script(box.path / "bin/sbatch", RUNS_ITS_COMMAND % "bash")
    script(box.path / "bin/srun", RUNS_ITS_COMMAND % "")
    script(box.path / "train", SAYS_ITS_RANK)
    (box.path / "examples").symlink_to(ROOT / "examples")
    three_gpus = {"LD_LIBRARY_PATH": str(BUILD / "tests/lib")}
    assert ranks_of(box.start("sh", "-c", SBATCH, env=three_gpus)) == list(range(3))
    assert ranks_of(box.start("sh", "-c", SRUN)) == list(range(8))


def test_the_line_in_place_of_torchrun_joins_two_nodes(box):
    line, count = re.subn(r"head:\d+", f"127.0.0.1:{free_ports(1)[0]}", TORCHRUN)
    assert count == 1
    nodes = [box.start("sh", "-c", line, env={"PET_NODE_RANK": str(node)}) for node in range(2)]
    assert ranks_of(*nodes) == list(range(16))
