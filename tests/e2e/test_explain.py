"""`supervise explain`, on saved logs and on what real programs print as they die."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from harness import SUPERVISE, TOY

REPORTS = Path(__file__).parents[1] / "policies/diagnosis/logs/reports.jsonl"
OUT_OF_MEMORY = "epoch 3 step 40 loss 1.2\nRuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB\n"


def explain(log, *flags):
    command = [SUPERVISE, "explain", "--json", *flags, "-"]
    data = log if isinstance(log, bytes) else log.encode()
    return json.loads(subprocess.run(command, input=data, capture_output=True, check=True).stdout)


def test_every_report_gets_its_labels_with_evidence_and_advice():
    for report in map(json.loads, REPORTS.read_text().splitlines()):
        kind, value = report["ends"].split(":")
        found = explain(report["stderr"], f"--{kind}", value)
        assert (found["cause"], found["phase"]) == (report["cause"], report["phase"]), report["name"]
        assert found["evidence"] and found["advice"], report["name"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_log_saved_on_windows_reads_the_same(encoding):
    assert explain(OUT_OF_MEMORY.replace("\n", "\r\n").encode(encoding)) == explain(OUT_OF_MEMORY)


def test_a_file_is_explained_in_words(box):
    (box.path / "slurm-1.out").write_text(OUT_OF_MEMORY)
    text = box.tool("explain", "slurm-1.out").out
    assert "out of device memory" in text
    assert "step 40" in text


def test_a_missing_file_is_named(box):
    assert "slurm-2.out" in box.tool("explain", "slurm-2.out", code=125).err


def test_a_healthy_log_has_no_cause():
    assert explain("step 1 loss 2.0\nstep 2 loss 1.9\n")["cause"] is None


def test_a_signature_from_the_config_file_is_used(tmp_path):
    config = tmp_path / "supervise.toml"
    config.write_text('[[signature]]\npattern = "arena \\\\d+ is full"\ncause = "host-memory"\nadvice = "Grow it."\n')
    found = explain("arena 7 is full\n", "--config", config)
    assert (found["cause"], found["advice"]) == ("host-memory", "Grow it.")


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("import ctypes; ctypes.string_at(0)", "native-crash"),
        ("bytearray(1 << 60)", "host-memory"),
        ("open('/dev/full', 'wb', 0).write(b'x')", "disk-full"),
        ("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3)); open('/dev/null')", "file-limit"),
        ("{}['No space left on device']", "program-error"),
    ],
)
def test_a_real_python_failure_is_placed(tmp_path, statement, cause):
    script = tmp_path / "fit.py"
    script.write_text(f"def validate():\n    {statement}\n\nvalidate()\n")
    died = subprocess.run([sys.executable, "-X", "faulthandler", script], capture_output=True, cwd=tmp_path)
    found = explain(died.stderr)
    assert (found["cause"], found["phase"]) == (cause, "eval")
    assert any("fit.py:2 in validate" in line for line in found["evidence"])


REQUEUED = """\
supervise: requeueing job 12
slurmstepd-node1: error: *** JOB 12 ON node1 CANCELLED AT 2026-03-02T09:09:35 DUE TO JOB REQUEUE ***
supervise: got SIGTERM: saving and stopping
srun: error: node2: task 1: Exited with exit code 75
"""
LOST = "supervise: node 0 (gpu1) was lost: it closed its connection\n"
DIAGNOSED = """\
step 40 loss 0.3
supervise: rank 1 failed in epoch 4, step 50 (train): shapes cannot be multiplied
  at addmm (libtorch_cpu.so)
supervise: giving up: it failed in the same way again
  hint: Fix it.
supervise: from node 0: giving up: it failed in the same way again
srun: error: node1: task 0: Exited with exit code 134
"""


@pytest.mark.parametrize("prefix", ["", "2026-03-02T09:09:35.258Z ", "1: 2026-03-02T09:09:35.258Z "])
@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (
            "supervise: node 1 did not join within 5 s\n  hint: read its log\n" + REQUEUED,
            {"cause": "peer-lost", "rank": None, "advice": "read its log"},
        ),
        (LOST + REQUEUED, {"cause": "peer-lost", "rank": None}),
        (LOST + "slurmstepd: error: *** JOB 12 ON gpu1 CANCELLED DUE TO NODE FAILURE ***\n", {"cause": "hardware"}),
        (REQUEUED + "supervise: stopped with step 54 saved\n", {"cause": "preempted", "rank": None, "step": 54}),
        (
            "supervise: rank 0 has created a second Worker\n  hint: give -n 1\nsrun: error: n2: task 1: Killed\n",
            {"cause": "program-error", "summary": "rank 0 has created a second Worker", "advice": "give -n 1"},
        ),
        (DIAGNOSED, {"rank": 1, "epoch": 4, "step": 50, "phase": "train", "advice": "Fix it."}),
        (DIAGNOSED + "supervise: resuming from step 50\n" + OUT_OF_MEMORY, {"cause": "device-memory"}),
        (LOST + "".join(f"step {n} loss 1\n" for n in range(40)) + OUT_OF_MEMORY, {"cause": "device-memory"}),
    ],
    ids=["join", "lost", "node failure", "stop", "error", "diagnosis", "resumed", "went on"],
)
def test_the_supervisors_own_lines_are_believed(prefix, log, expected):
    found = explain(log.replace("supervise: ", prefix + "supervise: "))
    assert {key: found.get(key) for key in expected} == expected


@pytest.mark.parametrize("fault", ["kill", "segv", "throw"])
def test_a_runs_own_log_gives_the_diagnosis_that_it_recorded(box, fault):
    job = box.supervise("-n", 2, "--max-restarts", 0, "--", TOY, f"at=step:15:1:{fault}:99").ends(None)
    recorded, found = box.status()["failures"][-1], explain(job.out + job.err)
    assert (found["cause"], found["rank"], found["step"]) == (recorded["cause"], 1, 15)


def test_the_advice_for_a_crash_covers_cpp_too():
    assert "C++" in explain("", "--signal", "SEGV")["advice"]
