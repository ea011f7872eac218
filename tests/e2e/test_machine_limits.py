"""The machine's limits on open files and memory, its GPUs' leftovers, and its buffering of output."""

import resource
import shutil
import subprocess

import pytest
from harness import BUILD, SUPERVISE, TOY, python

UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def open_files(count):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (count, count))}


@pytest.mark.parametrize("ranks", [1, 8])
def test_a_short_limit_on_open_files_is_named_wherever_it_strikes(box, ranks):
    for limit in range(16, 100 + 10 * ranks, 3):
        shutil.rmtree(box.run_dir, ignore_errors=True)
        job = box.supervise("-n", ranks, "--", TOY, "steps=20", "pace=0", **open_files(limit)).ends(None)
        assert box.events("failure") == [], job
        if job.process.returncode == 0:
            break
        assert job.process.returncode == 125, job
        assert "open files" in job.err, job
    assert limit > 16
    assert box.checkpoints()[-1]["step"] == 20


def test_many_loader_workers_do_not_use_up_the_supervisors_descriptors(box):
    script = "for _ in $(seq 150); do sleep 1000 & done; echo ready; until [ -e go ]; do sleep 0.01; done"
    job = box.supervise("--", "sh", "-c", script, **open_files(128))
    job.until_printed("^ready")
    box.watched_for(job, 1)
    box.go()
    job.ends()


# It holds most of a small machine, and has that machine's free memory fall to almost nothing.
FILLS_THE_MACHINE = """
import json, time
held = b"x" * (100 << 20)
def seen():
    try: return json.load(open("run/live.json"))["memory"] > len(held)
    except (OSError, ValueError): return False
while not seen(): time.sleep(0.01)
for left in (30000 >> shift for shift in range(14)):
    with open("meminfo", "r+") as file: file.write(f"MemTotal: 150000 kB\\nMemAvailable: {left:8} kB\\n")
    time.sleep(0.1)
"""


@pytest.mark.skipif(subprocess.run([*UNSHARE, "true"], capture_output=True).returncode, reason="it needs namespaces")
@pytest.mark.parametrize(("flags", "causes"), [([], ["host-memory"]), (["--no-memory-guard"], [])])
def test_ending_the_pool_ahead_of_the_kernel_can_be_turned_off(box, flags, causes):
    (box.path / "meminfo").write_text("MemTotal: 150000 kB\nMemAvailable:    40000 kB\n")
    pretend = [*UNSHARE, "sh", "-ec", 'mount --bind meminfo /proc/meminfo; exec "$@"', "sh"]
    command = [SUPERVISE, "--run-dir", "run", "--max-restarts", 0, *flags, "--", *python(FILLS_THE_MACHINE)]
    box.start(*pretend, *command).ends(137 if causes else 0)
    assert box.causes() == causes


def test_the_memory_limit_holds_without_the_guard(box):
    script = "import time; held = b'x' * (200 << 20); time.sleep(1000)"
    box.supervise("--no-memory-guard", "--memory-limit", "100M", "--max-restarts", 0, "--", *python(script)).ends(137)
    assert box.causes() == ["host-memory"]


@pytest.mark.parametrize("ours", [True, False])
def test_a_restart_waits_only_for_the_gpu_memory_of_its_own_processes(box, ours):
    # The stand-in for NVML shows the process in `gpu-holder` as holding memory, until that file is gone.
    holder = "$$" if ours else 2**31 - 2
    script = f"[ -e seen ] && exit; touch seen; echo {holder} > gpu-holder; kill -9 $$"
    job = box.supervise("--", "sh", "-c", script, env={"LD_LIBRARY_PATH": str(BUILD / "tests/lib")})
    if ours:
        looks = box.path / "gpu-looks"
        job.until(lambda: looks.exists() and looks.stat().st_size > 120)
        # The wait lies between the attempts, where the summary counts it as the restart's.
        assert len(box.events("attempt")) == 1
        (box.path / "gpu-holder").unlink()
    assert "GPU memory" not in job.ends().err
    assert ours or (box.path / "gpu-looks").stat().st_size < 120


def test_a_compiled_trainers_lines_appear_as_it_prints_them(box):
    # Like a trainer that calls printf, `sed` writes through the C library and does not flush.
    shutil.copy(shutil.which("sed"), box.path / "train")
    job = box.supervise("--", "./train", "s/^/step /", stdin=subprocess.PIPE)
    with job.process.stdin as lines:
        lines.write(b"1\n")
        lines.flush()
        job.until_printed("^step 1$")
    assert job.ends().out == "step 1\n"


def test_python_and_shells_see_no_terminal_where_there_is_none(box):
    box.supervise("--", *python("import os; assert not os.isatty(1)")).ends()
    box.supervise("--", "/bin/sh", "-c", "test ! -t 1").ends()
