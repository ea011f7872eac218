"""Losing no step and returning to full speed, with a C++ Worker."""

import os
import re
import signal

import pytest
from harness import BUILD, TOY, python, weights

RARELY = "--checkpoint-every", "1h"
LARGE = "weights=1000000", "fence=1"  # Too much state to copy in each step.


def restored(box):
    return [(event["step"], event["from_memory"]) for event in box.events("restored")]


@pytest.mark.parametrize("state", [(), LARGE])
@pytest.mark.parametrize("fault", ["0:kill", "2:segv", "1:throw"])
def test_the_last_finished_step_is_saved_from_ranks_that_are_stuck(box, state, fault):
    job = box.supervise("-n", 3, "--no-adapt", *RARELY, "--", TOY, *state, f"at=step:37:{fault}").ends()
    assert restored(box) == [(37, True)]
    assert weights(job.out) == box.undisturbed(*state)


@pytest.mark.parametrize("uncaught", [0, 1])
def test_a_lone_rank_that_throws_saves_its_own_last_step(box, uncaught):
    job = box.supervise(*RARELY, "--no-adapt", "--", TOY, *LARGE, f"uncaught={uncaught}", "at=step:37:0:throw").ends()
    assert restored(box) == [(37, True)]
    assert weights(job.out) == box.undisturbed(*LARGE)


def test_a_state_that_was_being_updated_is_not_used(box):
    faults = "at=update:37:1:kill", "at=update:37:0:hang"
    job = box.supervise("-n", 2, "--no-adapt", *RARELY, "--", TOY, *LARGE, "eval_every=20", "meet=1", *faults).ends()
    assert restored(box) == [(20, True)]
    assert "the next update had begun" in job.err
    assert weights(job.out) == box.undisturbed(*LARGE)


def test_with_no_memory_for_slots_the_step_goes_to_the_disk(box):
    trainer = TOY, "weights=10000000", "fence=1", "steps=60"
    box.supervise("-n", 2, "--no-adapt", "--memory-limit", "130M", *RARELY, "--", *trainer, "at=step:37:1:kill").ends()
    assert restored(box) == [(37, False)]


def test_a_refused_allocation_is_met_within_the_step_and_the_next_batch_runs_whole(box):
    job = box.supervise("-n", 2, "--", TOY, "accumulate=1", "at=step:30:1:long", "fits=2").ends()
    assert [(event["step"], event["rank"], event["pieces"]) for event in box.events("rescued")] == [(30, 1, 4)]
    assert set(re.findall(r"^step (\d+) in (\d+) passes", job.out, re.MULTILINE)) == {("31", "8")}
    status = box.status()
    assert (status["restarts"], status["rescues"], status["changes_results"]) == (0, 1, False)
    assert "rescues   1 within a step" in box.tool("status", "run").out
    box.tool("report", "run", "report.html")
    assert "ran out of memory in step 31" in (box.path / "report.html").read_text()


def test_batches_that_never_fit_stay_cut_for_ever_longer_stretches(box):
    box.supervise("--", TOY, "accumulate=1", "long_from=0", "fits=4").ends()
    assert [event["step"] for event in box.events("rescued")] == [0, 1, 2, 19, 52]


def test_nothing_is_cut_without_adaptation(box):
    box.supervise("--no-adapt", "--max-restarts", 1, "--", TOY, "accumulate=1", "long_from=30", "fits=4").ends(1)
    assert box.events("rescued") == []


@pytest.mark.parametrize(("fault", "cause"), [("long_sample", "host-memory"), ("nan_sample", "diverged")])
def test_a_bad_sample_is_named_and_is_skipped_only_if_that_is_allowed(box, fault, cause):
    trainer = TOY, "accumulate=1", "steps=40", f"{fault}=5"
    job = box.supervise("-n", 2, "--", *trainer).ends(1)
    failure = box.status()["failures"][0]
    assert failure["cause"] == cause
    assert "5" in re.findall(r"\d+", failure["batch"])
    assert failure["batch"] in job.err
    assert box.events("skipped") == []

    box.supervise("--fresh", "-n", 2, "--skip-batches", 1, "--", *trainer).ends()
    (skipped,) = box.events("skipped")
    status = box.status()
    assert "5" in re.findall(r"\d+", skipped["batch"])
    assert (status["skipped_steps"], status["changes_results"], status["knobs"]) == ([skipped["step"]], True, {})


def test_skipping_is_refused_together_with_keeping_the_recipe(box):
    assert "--keep-recipe" in box.supervise("--keep-recipe", "--skip-batches", 1, "--", TOY).ends(125).err


@pytest.mark.parametrize("in_place", [True, False])
def test_reset_takes_a_live_run_back_to_its_own_settings_with_no_step_lost(box, in_place):
    trainer = TOY, f"names_micro_batch={int(not in_place)}", "at=step:5:1:kill"
    job = box.supervise("-n", 2, *RARELY, "--", *trainer, "steps=100000000", "says_passes=1")
    job.until_printed("in 3 passes")
    assert "dropping micro_batch=4" in box.tool("reset", "run").err
    (lifted,) = job.until(lambda: box.events("lifted"))
    job.until_printed(rf"^step {lifted['step'] + 1} in 2 passes", 2)
    job.send(signal.SIGTERM)
    job.ends(75)
    assert job.out.count(f"step {lifted['step']} in 3 passes") == 2
    assert (lifted["in_place"], box.status()["attempt"]) == (in_place, 2 if in_place else 3)
    assert (box.status()["knobs"], box.status()["restarts"], box.causes()) == ({}, 1, ["killed"])


def test_a_remedy_is_lifted_after_a_good_stretch_and_returns_with_the_failure(box):
    job = box.supervise("--", TOY, "long_from=5", "fits=2", "names_micro_batch=0", "steps=100000000")
    job.until(lambda: len(box.events("failure")) == 3 and len(box.events("restored")) == 3)
    job.until(lambda: box.status()["steps_per_second"])
    job.send(signal.SIGTERM)
    job.ends(75)
    (lifted,) = box.events("lifted")
    assert [event["adapted"] for event in box.events("failure")] == [{"micro_batch": size} for size in (4, 2, 2)]
    assert restored(box)[-1] == (lifted["step"], True)
    box.tool("report", "run", "report.html")
    assert "lifted micro_batch=2, in place" in (box.path / "report.html").read_text()


FRAGMENTED = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 79.15 GiB "
    "of which 1.10 GiB is free. Including non-PyTorch memory, this process has 78.04 GiB memory in use. Of the "
    "allocated memory 60.00 GiB is allocated by PyTorch, and 17.50 GiB is reserved by PyTorch but unallocated."
)


def test_fragmented_memory_gets_expandable_segments_beside_the_users_own_settings(box):
    script = f"""
import os, sys
print(settings := os.environ['PYTORCH_CUDA_ALLOC_CONF'])
sys.exit(0 if 'expandable' in settings else {FRAGMENTED!r})"""
    environment = {"PYTORCH_CUDA_ALLOC_CONF": "garbage_collection_threshold:0.8"}
    job = box.supervise("--", *python(script), "--batch-size", 8, env=environment).ends()
    assert "garbage_collection_threshold:0.8,expandable_segments:True" in job.out
    assert (box.status()["knobs"], box.status()["changes_results"]) == ({"expandable_segments": 1}, False)


def test_a_stop_ends_the_wait_for_a_gpu_that_others_hold(box):
    crowded = FRAGMENTED.replace("78.04", "8.04").replace("60.00", "7.00").replace("17.50", "0.50")
    job = box.supervise("--", *python(f"raise SystemExit({crowded!r})"), "--batch-size", 8)
    job.until_printed("waiting .* before the restart")
    os.kill(job.pid, signal.SIGTERM)
    job.ends(75)
    assert box.events("failure")[0]["decision"]["wait"] == 5
    assert box.status()["knobs"] == {}


def test_status_and_the_report_show_the_memory_of_the_pools_gpu(box):
    job = box.supervise("--", TOY, "at=step:5:0:wait", env={"LD_LIBRARY_PATH": str(BUILD / "tests/lib")})
    (box.path / "gpu-holder").write_text(str(job.until_printed(r"pid (\d+)")))
    job.until(lambda: box.live().get("gpu"))
    assert (box.status()["gpu_memory"], box.status()["gpu_memory_total"]) == (60 << 30, 80 << 30)
    box.go()
    job.ends()
    box.tool("report", "run", "report.html")
    assert "GPU memory" in (box.path / "report.html").read_text()
