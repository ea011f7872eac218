"""A run directory that holds the user's files, is taken away, or lies on an unusual file system."""

import ctypes
import errno
import os
import platform
import shutil
import signal
import socket
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from harness import TOY, wait_for, weights

USERS_FILES = [
    "owners/alice/data.csv",
    "owners/0123456789abcdef/data.csv",
    "owners/list.txt",
    "checkpoints/pretrained.pt",
    "checkpoints/checkpoint-500/model.safetensors",
    "attempts/1/notes.txt",
    "attempts/best/rank-0.log",
    "previous/1/live.json",
    "previous/1/checkpoints/old.pt",
    "jobs/submit.sh",
    "wrap/notes.txt",
    "live.json",
    "lock",
    "secret",
    "secret.new",
]
WAITS = "echo ready; until [ -e go ]; do sleep 0.01; done"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder, names):
    return {name: (folder / name).read_text() for name in names}


@pytest.mark.parametrize("text", ["mine", ""])
def test_the_users_files_stay_as_they_are_under_every_name_that_a_run_uses(box, text):
    # An empty live.json cannot be told from one that we have only just created.
    files = dict.fromkeys(USERS_FILES, text) | {"live.json": "{}"}
    write(box.run_dir, files)
    box.supervise("--", TOY, "steps=30", "at=step:15:0:kill").ends()
    saved = box.checkpoints()
    assert "begins at 0 " in box.supervise("--fresh", "--", TOY, "steps=10").ends().out
    assert contents(box.run_dir, files) == files
    assert box.checkpoints(box.run_dir / "previous/2") == saved
    assert (box.run_dir / "previous/2/attempts/2/rank-0.log").exists()
    assert [event["attempt"] for event in box.events("attempt")] == [1]


def test_fresh_leaves_what_the_trainer_saved_in_the_run_directory(box):
    box.supervise("--", "sh", "-c", "mkdir run/checkpoints; echo weights > run/checkpoints/last.ckpt").ends()
    box.supervise("--fresh", "--", "true").ends()
    assert (box.run_dir / "checkpoints/last.ckpt").read_text() == "weights\n"
    assert (box.run_dir / "previous/1/events.jsonl").exists()


@pytest.mark.parametrize(
    "name",
    ["events.jsonl", "attempts/1/samples.jsonl", "attempts/2/rank-0.log", "checkpoints/000003-001500.h5"],
)
@pytest.mark.parametrize("flags", [[], ["--fresh"]])
def test_a_file_of_the_users_whose_very_name_is_needed_is_refused_and_kept(box, name, flags):
    files = {name: '{"event": "started"}\n{"event": "epoch"'}
    write(box.run_dir, files)
    for _ in range(2):
        assert f"run/{name} was not written by supervise" in box.supervise(*flags, "--", "true").ends(125).err
    assert [path for path in box.run_dir.rglob("*") if path.is_file()] == [box.run_dir / name]
    assert contents(box.run_dir, files) == files


def test_lines_that_the_trainer_appends_to_the_journal_are_not_overwritten(box):
    box.supervise("--", "sh", "-c", """echo '{"event": "epoch", "loss": 2}' >> run/events.jsonl""").ends()
    assert '{"event": "epoch", "loss": 2}\n' in (box.run_dir / "events.jsonl").read_text()
    assert box.status()["state"] == "finished"


def test_the_users_gitignore_beside_the_default_run_directory_is_kept(box):
    write(box.path, {".supervise/.gitignore": "*.h5\n"})
    box.tool("--", "true")
    assert (box.path / ".supervise/.gitignore").read_text() == "*.h5\n"


def test_a_lock_file_of_the_first_release_still_marks_a_run_directory(box):
    box.supervise("--", "true").ends()
    (box.run_dir / "lock").write_text(socket.gethostname())
    (box.run_dir / "events.jsonl").unlink()
    box.supervise("--", "true").ends()


def test_setting_aside_that_was_cut_short_is_completed(box):
    box.supervise("--checkpoint-every", 10, "--", TOY, "steps=30").ends()
    saved = box.checkpoints()
    write(box.run_dir, {"previous/1/.supervise-moving": ""})
    (box.run_dir / "previous/1/checkpoints").mkdir()
    moved = saved[-1]["files"][0]
    (box.run_dir / moved).rename(box.run_dir / "previous/1" / moved)
    assert "begins at 0 " in box.supervise("--", TOY, "steps=10").ends().out
    assert box.checkpoints(box.run_dir / "previous/1") == saved
    box.tool("verify", "run/previous/1")
    assert "begins at 10 " in box.supervise("--", TOY, "steps=10").ends().out


def test_fresh_keeps_a_link_to_checkpoints_on_another_disk(box):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as disk:
        box.run_dir.mkdir()
        (box.run_dir / "checkpoints").symlink_to(disk)
        box.supervise("--", TOY, "steps=30").ends()
        saved = box.checkpoints()
        assert "begins at 0 " in box.supervise("--fresh", "--", TOY, "steps=10").ends().out
        assert (box.run_dir / "checkpoints").readlink() == Path(disk)
        assert box.checkpoints(box.run_dir / "previous/1") == saved


def test_a_resume_without_keep_every_keeps_the_milestones(box):
    keep = ["--keep-last", 1, "--checkpoint-every", "1h"]
    for steps in range(20, 401, 20):
        every = ["--keep-every", 40] if steps <= 100 else []
        box.supervise(*keep, *every, "--", TOY, f"steps={steps}", "pace=0").ends()
    steps = {checkpoint["step"] for checkpoint in box.checkpoints()}
    assert {40, 80, 400} <= steps
    assert not {160, 200, 240} <= steps
    box.tool("verify", "run")


@pytest.mark.parametrize("removal", ["rm -rf run", "mv run moved", "rm -rf run; mkdir run"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_wrapped_trainer_outlives_its_run_directory(box, removal, fails):
    script = f"[ -e seen ] && exit; touch seen; {WAITS}; {'kill -9 $$' if fails else ''}"
    job = box.supervise("--", "sh", "-c", script)
    job.until_printed("^ready")
    job.send(signal.SIGSTOP)
    box.start("sh", "-c", removal).ends()
    job.send(signal.SIGCONT)
    box.go()
    assert "was deleted or moved" in job.ends().err
    assert "another supervisor" not in job.err
    assert (box.status()["state"], box.causes()) == ("finished", ["killed"] * fails)
    assert len(box.events("started")) == 1


def test_a_worker_saves_again_once_its_run_directory_is_back(box):
    saving = ["--checkpoint-every", "1h", "--keep-lowest", "error"]
    job = box.supervise(*saving, "--", TOY, "eval_every=20", "at=step:25:0:wait")
    job.until(lambda: "fault wait" in job.out and box.saved_step() == 20)
    shutil.rmtree(box.run_dir.rename(box.path / "moved"), ignore_errors=True)
    job.until_printed("was deleted or moved")
    assert "is locked" in box.supervise("--", "true").ends(125).err
    box.go()
    assert weights(job.ends().out) == box.undisturbed()
    assert (box.checkpoints()[-1]["step"], box.causes()) == (100, [])
    assert "begins at 100 " in box.supervise("--", TOY).ends().out


@pytest.mark.parametrize("exists", [False, True])
def test_the_run_directory_keeps_the_setgid_bit_of_a_project_space(box, exists):
    box.path.chmod(0o2775)
    if exists:
        box.run_dir.mkdir()
    box.supervise("--", TOY, "steps=10").ends()
    for folder in (box.run_dir, box.run_dir / "checkpoints", box.run_dir / "attempts/1"):
        assert stat.S_IMODE(folder.stat().st_mode) == 0o2700


def refuse_chmod():
    """A seccomp filter under which the calls fail as they do on CIFS or a bucket's mount."""
    load_number, skip_unless, answer = 0x20, 0x15, 0x06
    program = [(load_number, 0, 0, 0)]
    for call in (90, 91, 268):
        program += [(skip_unless, 0, 1, call), (answer, 0, 0, 0x50000 | errno.EPERM)]
    program.append((answer, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in program))
    prctl = ctypes.CDLL(None).prctl
    no_new_privileges, set_seccomp, as_filter = 38, 22, 2
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, as_filter, struct.pack("HP", len(program), ctypes.addressof(code)), 0, 0) == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it names system calls by number")
def test_a_start_after_a_crash_needs_no_chmod(box):
    box.start("chmod", "700", ".", preexec_fn=refuse_chmod).ends(1)
    command = ["--checkpoint-every", 10, "--", TOY, "at=step:25:0:wait"]
    job = box.supervise(*command, preexec_fn=refuse_chmod)
    job.until(lambda: "fault wait" in job.out and box.saved_step() > 0)
    os.kill(job.pid, signal.SIGKILL)
    job.ends(-9)
    wait_for(lambda: not box.processes())
    assert weights(box.supervise(*command, preexec_fn=refuse_chmod).ends().out) == box.undisturbed()
    assert box.events("restored")[0]["step"] > 0
