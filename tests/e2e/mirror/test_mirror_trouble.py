"""A mirror that is wrong, absent or stuck."""

import os
import re
import shutil
import signal

import pytest
from harness import TOY
from mirror_files import mirrored_steps

WAITS_AT_35 = "--checkpoint-every", 10, "--", TOY, "at=step:35:0:wait:9"
SECRET = "wJalrXUtnFEMI"


@pytest.mark.parametrize(
    ("location", "complaint"),
    [
        ("not-mounted/mirror", "there is no folder"),
        ("run/mirror", "inside the run directory"),
        ("/dev/null", "Not a directory"),
        ("s3://bucket/run", "rclone is not on PATH"),
        (f":sftp,pass={SECRET}:run", "the mirror :sftp,[redacted]:run: rclone is not on PATH"),
        (f"s3://me:{SECRET}@bucket/run", "with no keys or options in it"),
        (f"https://127.0.0.1/run?x={SECRET}", "does not know https://"),
        (f":s3,endpoint=http://127.0.0.1,x={SECRET}:run", "needs quotes"),
    ],
)
def test_a_bad_location_is_refused_at_the_start(machine, location, complaint):
    box = machine()
    job = box.supervise("--mirror", location, "--", TOY, env={"PATH": "/nonexistent"}).ends(125)
    assert complaint in job.err
    assert SECRET not in job.err
    assert (job.out, box.events()) == ("", [])


def test_training_goes_on_while_the_mount_is_away_and_the_mirror_catches_up(machine, mirror):
    box = machine()
    job = box.supervise("--mirror", mirror, *WAITS_AT_35, "steps=1000000")
    box.until_mirrored(job)
    away = mirror.rename(mirror.with_name("away"))
    mirror.mkdir()  # An unmounted disk leaves its empty mount point.
    box.go()
    job.until_printed("is falling behind")
    under_way, step = set(mirror.iterdir()), box.saved_step() + 400
    job.until(lambda: box.saved_step() > step)
    assert set(mirror.iterdir()) == under_way
    shutil.rmtree(mirror)
    away.rename(mirror)
    box.until_mirrored(job, step)
    assert "works again" in box.stop(job).ends(75).err
    assert mirrored_steps(mirror)[-1] == box.saved_step()


def test_a_run_that_is_on_the_disk_starts_during_an_outage_but_an_empty_disk_does_not(machine, mirror):
    old = machine()
    old.supervise("--mirror", mirror, *WAITS_AT_35, "steps=20").ends()
    away = mirror.parent.rename(mirror.parent.with_name("away"))
    assert machine().supervise("--mirror", mirror, *WAITS_AT_35).ends(125).out == ""
    mirror.parent.mkdir()
    job = old.supervise("--mirror", mirror, *WAITS_AT_35)
    job.until_printed("fault wait")
    away.replace(mirror.parent)  # This fails if anything was written into the empty mount point.
    old.go()
    assert "step 100 is safe" in job.ends().err


def test_objects_that_someone_has_deleted_are_uploaded_again(machine, mirror):
    old, new = machine(), machine(go=True)
    old.supervise("--mirror", mirror, *WAITS_AT_35, "steps=30").ends()
    for path in mirror.glob("*.data-0*"):
        path.unlink()
    old.supervise("--mirror", mirror, *WAITS_AT_35, "steps=30").ends()
    new.supervise("--mirror", mirror, *WAITS_AT_35).ends()
    assert new.resumed_from() == 30


def stuck(box, mirror, *options):
    """A run whose mirror process stands still after its first checkpoint, as it would in a mount that hangs."""
    job = box.supervise("--mirror", mirror, *options)
    box.until_mirrored(job)
    os.kill(box.mirror_process(job), signal.SIGSTOP)
    return job


def test_a_stuck_mirror_holds_up_neither_training_nor_a_stop(machine, mirror):
    box = machine()
    job = stuck(box, mirror, "--stop-timeout", "2s", *WAITS_AT_35, "steps=1000000")
    box.go()
    job.until(lambda: box.saved_step() > 100)
    box.stop(job).ends(75)
    assert "is NOT up to date: --stop-timeout ran out" in job.err
    assert box.status()["mirror_problem"] == "--stop-timeout ran out"
    assert int(re.findall(r"step (\d+) is the last that reached it", job.err)[0]) <= mirrored_steps(mirror)[-1] <= 35


def test_ctrl_c_ends_the_wait_for_the_last_upload(machine, mirror):
    box = machine()
    job = stuck(box, mirror, "--stop-timeout", "1h", *WAITS_AT_35, "steps=1000000")
    box.stop(job, signal.SIGINT).until_printed("waiting for the upload")
    job.send(signal.SIGINT)
    assert "is NOT up to date: the upload was interrupted" in job.ends(130).err


def test_the_death_of_its_process_is_told_and_costs_no_training(machine, mirror):
    box = machine()
    job = stuck(box, mirror, *WAITS_AT_35)
    os.kill(box.mirror_process(job), signal.SIGKILL)
    box.go()
    assert "is NOT up to date: its process has died" in job.ends().err
    assert box.saved_step() == 100
