"""Snapshots that are copied beside training hold the state of their step, whatever the trainer does meanwhile."""

import ctypes
import os
import platform
import re
import signal
import sys
from pathlib import Path

import pytest
from harness import python

supervise = pytest.importorskip("supervise")
torch = pytest.importorskip("torch")
from hazards import digest  # noqa: E402


def kernel_watches_writes():
    call = {"x86_64": 323, "aarch64": 282}.get(platform.machine())
    descriptor = ctypes.CDLL(None).syscall(call, 1) if call else -1
    if descriptor >= 0:
        os.close(descriptor)
    return descriptor >= 0 and tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (6, 7)


pytestmark = pytest.mark.skipif(not kernel_watches_writes(), reason="this kernel cannot watch for writes")
HERE = Path(__file__).parent
DROPPED = "dropping the snapshot"


def start(box, *hazards):
    options = ["--no-adapt", "--checkpoint-every", 2, "--keep-last", 1000]
    return box.supervise(*options, "--", sys.executable, HERE / "hazards.py", *hazards)


def overlapped(job):
    return {int(step) for step in re.findall(r"^overlapped (\d+)", job.out, re.MULTILINE)}


def saved(box):
    return {event["snapshot"]["step"] for event in box.events("checkpoint")}


def assert_all_exact(job, box):
    printed = set(re.findall(r"^state (\d+) (\w+)", job.out, re.MULTILINE))
    # The last is of finish() or a stop, which come after the hazard.
    for step in sorted(saved(box))[:-1]:
        state = supervise.load(box.run_dir, step=step)
        found = digest(state["model"], [state["optimizer-0"], state["optimizer-1"]], state["extra"])
        assert (str(step), found) in printed


@pytest.mark.parametrize("habits", [["skip", "replace", "fork", "backward_hook"], ["closure", "evaluate"]])
def test_what_leaves_the_state_alone_until_the_update_spoils_nothing(box, habits):
    job = start(box, *habits)
    job.until(lambda: len(overlapped(job) & saved(box)) >= 3)
    job.send(signal.SIGTERM)
    job.ends(75)
    assert DROPPED not in job.err
    assert box.saved_step() == int(re.findall(r"^state (\d+)", job.out, re.MULTILINE)[-1])
    assert_all_exact(job, box)


@pytest.mark.parametrize("hazards", [["clamp", "ema", "free"], ["swap", "max_norm", "load"]])
def test_a_change_before_the_fence_is_noticed_and_never_saved(box, hazards):
    job = start(box, *hazards)
    step = int(job.until_printed(rf"{DROPPED} of step (\d+).* changed before the fence"))
    job.until(lambda: sum(later > step for later in saved(box)) >= 4)
    box.go()
    job.ends()
    assert step not in saved(box)
    assert box.causes() == []
    assert_all_exact(job, box)


@pytest.mark.parametrize("death", ["kill", "raise"])
def test_a_death_in_mid_copy_resumes_exactly(box, death):
    job = start(box, death)
    job.until(lambda: box.events("restored"))
    died = int((box.path / "died").read_text())
    job.until_printed(rf"^state {died + 2} ")
    box.go()
    job.ends()
    # An exception gives the copy time to end.
    assert box.events("restored")[0]["step"] in ([died] if death == "raise" else range(1, died + 1))
    states = set(re.findall(r"^state (\d+) (\w+)", job.out, re.MULTILINE))
    assert len(states) == len(dict(states))
    assert_all_exact(job, box)


def test_the_fences_hooks_do_not_keep_a_forgotten_worker_alive(tmp_path):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    for _ in range(2):
        worker = supervise.Worker(run_dir=tmp_path)
        worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
        assert worker.restore() == 0
        worker._interrupt.remove()
        del worker
        optimizer.step()


def test_a_loop_with_no_fence_never_overlaps_and_one_of_its_own_does(box):
    source = """
import itertools, os, sys, time, numpy, supervise
worker, state = supervise.Worker(), numpy.zeros(1 << 22)
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
for done in itertools.count(worker.restore()):
    time.sleep(0.02)
    if os.path.exists("go"):
        worker.fence()
    state[::256] += 1
    worker.step()
    if any("userfaultfd" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")):
        print("overlapped", done + 1)
    if worker.stopping():
        sys.exit(worker.finish())
"""
    job = box.supervise("-n", 2, "--checkpoint-every", 2, "--keep-last", 1000, "--", *python(source))
    job.until(lambda: len(saved(box)) >= 3)
    assert not overlapped(job)
    box.go()
    step = min(job.until(lambda: overlapped(job) & saved(box)))
    job.send(signal.SIGTERM)
    job.ends(75)
    assert set(supervise.load(box.run_dir, step=step)["state"][::256]) == {step}
