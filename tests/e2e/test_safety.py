"""Checkpoints under damage, short memory, a full disk and a dying writer."""

import os
import resource
import signal

import pytest
from harness import TOY, weights

MIB = 1 << 20
# 32 MiB of state on each of two ranks, and the memory limits at which that leaves room for two slots, one and none.
LARGE = f"weights={8 * MIB}"
MODES = {2: "1G", 1: "170M", 0: "100M"}


def slots_held(job):
    """The slots that a rank maps."""
    with open(f"/proc/{job.rank(0)}/maps") as maps:
        return maps.read().count("supervise-slot")


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) * 3 // 4] ^= 1
    path.write_bytes(data)


def train_in_stages(box, *stages):
    for steps in stages:
        box.supervise("-n", 2, "--checkpoint-every", "1h", "--", TOY, f"steps={steps}").ends()


@pytest.mark.parametrize("slots", MODES)
def test_the_memory_mode_follows_the_headroom_and_survives_a_death_mid_copy(box, slots):
    trainer = [TOY, LARGE, "trap=1", "steps=60", "eval_every=20", "at=step:25:0:wait", "at=copy:40:1:segv"]
    saving = ["--checkpoint-every", "1h", "--keep-lowest", "error"]
    job = box.supervise("-n", 2, "--no-adapt", "--memory-limit", MODES[slots], *saving, "--", *trainer)
    job.until_printed("fault wait")
    job.until(lambda: box.saved_step() == 20 and slots_held(job) == slots)
    box.go()
    job.ends()
    assert box.causes() == ["native-crash"]
    [restored] = box.events("restored")
    assert (restored["step"], restored["from_memory"]) == (20, slots == 2)
    assert weights(job.out) == box.undisturbed(LARGE, "steps=60")
    box.tool("verify", "run")


def test_a_job_that_fits_without_slots_is_not_killed_for_them(box):
    trainer = [TOY, LARGE, "eval_every=10", "at=step:25:0:wait", "at=step:26:0:hog", "hog_mib=230", "steps=10000000"]
    job = box.supervise("-n", 2, "--memory-limit", "320M", "--", *trainer)
    job.until(lambda: "fault wait" in job.out and slots_held(job) == 2)
    box.go()
    job.until(lambda: slots_held(job) == 0 and box.saved_step() > 30)
    job.send(signal.SIGTERM)
    job.ends(75)
    assert box.causes() == []


def test_a_limit_on_file_size_only_costs_the_slots(box):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 * MIB, 4 * MIB))

    job = box.supervise("-n", 2, "--", TOY, LARGE, "steps=30", preexec_fn=limit).ends()
    assert "keeping no more snapshots in memory" in job.err
    assert box.checkpoints()[-1]["step"] == 30


def test_no_other_process_can_write_to_a_slot(box):
    job = box.supervise("-n", 2, "--", TOY, "eval_every=20", "at=step:22:0:wait")
    job.until(lambda: "fault wait" in job.out and box.saved_step() > 0)
    held = [f"/proc/{job.pid}/fd/{fd}" for fd in os.listdir(f"/proc/{job.pid}/fd")]
    slots = [path for path in held if "supervise-slot" in os.path.realpath(path)]
    assert slots
    for path in slots:
        with pytest.raises(PermissionError), open(path, "r+b", buffering=0) as slot:
            slot.write(b"scribble")
    os.kill(job.rank(1), signal.SIGKILL)
    assert weights(job.ends().out) == box.undisturbed()


def test_a_killed_writer_is_replaced(box):
    job = box.supervise("-n", 2, "--checkpoint-every", 10, "--", TOY, "at=step:25:0:wait")
    job.until_printed("fault wait")
    writer = job.writer()
    os.kill(writer, signal.SIGSTOP)
    box.go()
    # Training goes on while the writer stands still, but the run cannot end.
    job.until_printed("leaves at 100", 2)
    assert box.status()["state"] == "running"
    os.kill(writer, signal.SIGKILL)
    job.ends()
    assert (box.checkpoints()[-1]["step"], box.causes()) == (100, [])
    box.tool("verify", "run")


def test_all_ranks_fall_back_together_and_the_damaged_checkpoint_never_returns(box):
    train_in_stages(box, 20, 40)
    damaged = next(name for name in box.checkpoints()[-1]["files"] if name.endswith(".h5"))
    (box.run_dir / damaged).write_bytes(b"")
    assert damaged in box.tool("verify", "run", code=1).out
    job = box.supervise("-n", 2, "--", TOY, "steps=30").ends()
    assert "passing over a damaged checkpoint" in job.err
    assert job.out.count("begins at 20 ") == 2
    assert weights(job.out) == box.undisturbed("steps=30")
    assert box.checkpoints()[-1]["step"] == 30
    box.tool("verify", "run")


@pytest.mark.parametrize("damage", ["flip", "delete"])
def test_no_single_damaged_file_costs_the_run(box, damage):
    train_in_stages(box, 10, 20, 30, 40)
    expected = box.undisturbed("steps=50")
    original = box.run_dir.rename(box.path / "original")
    for name in sorted(os.listdir(original / "checkpoints")):
        box.start("sh", "-c", "rm -rf run; cp -r original run").ends()
        target = box.run_dir / "checkpoints" / name
        flip_a_byte(target) if damage == "flip" else target.unlink()
        box.tool("verify", "run", code=1)
        job = box.supervise("-n", 2, "--", TOY, "steps=50", "pace=0").ends()
        assert "begins at 0 " not in job.out, name
        assert weights(job.out) == expected, name


@pytest.mark.parametrize("damage", ["truncate", "delete"])
def test_a_run_whose_checkpoints_are_all_bad_stops_rather_than_start_from_zero(box, damage):
    train_in_stages(box, 20, 40)
    for path in (box.run_dir / "checkpoints").iterdir():
        path.write_bytes(b"") if damage == "truncate" else path.unlink()
    job = box.supervise("-n", 2, "--", TOY).ends(125)
    assert "no checkpoint in run can be loaded" in job.err
    assert "begins" not in job.out
    box.tool("verify", "run", code=1)


def test_a_torn_last_line_of_the_journal_is_passed_over(box):
    train_in_stages(box, 20)
    with (box.run_dir / "events.jsonl").open("a") as journal:
        journal.write('{"time": "2026-01-01T00:00:00.000Z", "event": "atte')
    train_in_stages(box, 30)
    assert [event["attempt"] for event in box.events("attempt")] == [1, 2]
    box.tool("verify", "run")


def test_training_goes_on_while_the_disk_is_full_and_saving_resumes(box):
    trainer = [TOY, "steps=1000000", "eval_every=25", "at=step:25:0:wait"]
    job = box.supervise("--checkpoint-every", 10, "--keep-lowest", "error", "--", *trainer)
    job.until(lambda: "fault wait" in job.out and box.saved_step() > 0)
    unlimited = resource.prlimit(job.writer(), resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    box.go()
    job.until_printed("NOT SAVED, the disk is full")
    box.tool("verify", "run")
    resource.prlimit(job.writer(), resource.RLIMIT_FSIZE, unlimited)
    job.until_printed("saving works again")
    job.send(signal.SIGTERM)
    job.ends(75)
    assert box.causes() == []


def test_exit_0_needs_the_last_step_on_disk(box):
    job = box.supervise("--max-restarts", 0, "--", TOY, "at=finish:0:0:wait")
    job.until_printed("fault wait")
    resource.prlimit(job.writer(), resource.RLIMIT_FSIZE, (100, resource.RLIM_INFINITY))
    box.go()
    job.ends(1)
    assert box.causes() == ["disk-full"]


def test_retention_keeps_the_last_the_periodic_and_the_best(box):
    keep = ["--keep-last", 1, "--keep-every", 150, "--keep-lowest", "error", "--checkpoint-every", "1h"]
    for steps in range(20, 401, 20):
        box.supervise(*keep, "--", TOY, f"steps={steps}", "eval_every=20", "best=60", "pace=0").ends()
    steps = [checkpoint["step"] for checkpoint in box.checkpoints()]
    assert {60, 160, 300, 400} <= set(steps)
    assert len(steps) < 15
    box.tool("verify", "run")


def test_unchanged_chunks_are_not_written_again(box):
    for steps in (10, 20, 30, 40):
        box.supervise("--checkpoint-every", "1h", "--", TOY, f"steps={steps}", f"frozen={2 * MIB}").ends()
    checkpoints = box.checkpoints()
    assert checkpoints[-1]["stored_bytes"] < checkpoints[0]["stored_bytes"] / 50


def test_export_runs_beside_retention(box):
    job = box.supervise("--checkpoint-every", 2, "--keep-last", 1, "--", TOY, "steps=100000000")
    job.until(box.saved_step)
    for _ in range(10):
        box.tool("export", "run", "out.h5")
        box.tool("verify", "run")
        assert box.checkpoints()
    job.send(signal.SIGTERM)
    job.ends(75)
    assert "it has steps" in box.tool("export", "run", "out.h5", "--step", 1, code=125).err
