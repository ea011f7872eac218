"""A mirror in a bucket: credentials, outages, and kills in the middle of a transfer."""

import os
import signal
import sys
from pathlib import Path

import pytest
from harness import TOY, wait_for, weights
from s3_server import ACCESS_KEY, BUCKET, SECRET_KEY

WAITS_AT_35 = "--checkpoint-every", 10, "--", TOY, "at=step:35:0:wait:9"
LARGE_TRAINER = """
import random, sys, supervise
worker, state = supervise.Worker(), {"data": b""}
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
first = worker.restore()
assert first == 0 or state["data"] == random.Random(first).randbytes(12 << 20)
for step in range(first + 1, int(sys.argv[1]) + 1):
    state["data"] = random.Random(step).randbytes(12 << 20)
    worker.step()
worker.finish()
"""


def large(box, url, steps):
    """Each of its checkpoints is 12 MB that do not compress."""
    return box.supervise("--mirror", url, "--", sys.executable, "-c", LARGE_TRAINER, steps)


def everything_written(box):
    return b"".join(path.read_bytes() for path in box.path.rglob("*") if path.is_file()).decode(errors="replace")


@pytest.mark.parametrize("form", ["url", "profile", "configured remote", "connection string"])
def test_each_way_to_give_credentials_works_and_none_is_written_down(machine, link, path, tmp_path, form):
    endpoint, location, env = f"http://127.0.0.1:{link.port}", f"s3://{BUCKET}/{path}", {}
    keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    settings = tmp_path / "settings"
    if form == "profile":
        settings.write_text("[training]\n" + "".join(f"aws_{name} = {value}\n" for name, value in keys.items()))
        env = {"AWS_SHARED_CREDENTIALS_FILE": str(settings), "AWS_PROFILE": "training"}
    elif form == "configured remote":
        lines = {"type": "s3", "provider": "SeaweedFS", "endpoint": endpoint} | keys
        settings.write_text("[store]\n" + "".join(f"{name} = {value}\n" for name, value in lines.items()))
        location, env = f"store:{BUCKET}/{path}", {"RCLONE_CONFIG": str(settings)}
    elif form == "connection string":
        given = ",".join(f"{name}={value}" for name, value in keys.items())
        location = f":s3,provider=Other,endpoint='{endpoint}',{given}:{BUCKET}/{path}"
    for first_step in (0, 100):
        box = machine()
        if form != "url":
            del box.env["AWS_ACCESS_KEY_ID"], box.env["AWS_SECRET_ACCESS_KEY"]
        job = box.supervise("--mirror", location, "--", TOY, env=env | {"RCLONE_PROGRESS": "true"}).ends()
        assert f"begins at {first_step} " in job.out
        assert "step 100 is safe in the mirror" in job.err
        box.tool("report", "run", "report.html")
        assert SECRET_KEY not in everything_written(box)


def test_a_remote_with_real_folders_gets_its_last_one_made(machine, tmp_path):
    assert (
        "no such bucket or folder" in machine().supervise("--mirror", f":local:{tmp_path}/a/b", "--", TOY).ends(125).err
    )
    for first_step in (0, 100):
        assert (
            f"begins at {first_step} " in machine().supervise("--mirror", f":local:{tmp_path}/a", "--", TOY).ends().out
        )


@pytest.mark.parametrize(
    ("location", "env", "complaint"),
    [
        ("s3://mistyped/run", {}, "there is no such bucket"),
        (f"s3://{BUCKET}/run", {"AWS_SECRET_ACCESS_KEY": SECRET_KEY + "-wrong"}, "SignatureDoesNotMatch"),
        ("unknown:run", {}, "didn't find section in config file"),
        (f":no_such_backend,key='{SECRET_KEY}':run", {}, "didn't find backend"),
    ],
)
def test_a_wrong_bucket_or_key_is_told_at_the_start(machine, server, location, env, complaint):
    box = machine()
    job = box.supervise("--mirror", location, "--", TOY, env=env).ends(125)
    assert complaint in job.err
    assert job.out == ""
    assert SECRET_KEY not in everything_written(box)
    assert server.rclone("lsf", ":s3:").stdout.decode() == f"{BUCKET}/\n"


def test_a_store_that_cannot_be_reached_is_not_taken_for_an_empty_one(machine, link, url):
    link.cut()
    box = machine()
    assert (box.supervise("--mirror", url, "--", TOY).ends(125).out, box.events()) == ("", [])


def test_training_goes_on_through_an_outage_and_the_mirror_catches_up(machine, link, url):
    old, new = machine(), machine(go=True)
    job = old.supervise("--mirror", url, *WAITS_AT_35, "steps=1000000")
    old.until_mirrored(job)
    link.cut()
    old.go()
    job.until_printed("is falling behind")
    step = old.saved_step() + 100
    job.until(lambda: old.saved_step() > step)
    link.mend()
    old.until_mirrored(job, step)
    old.vanish(job)

    steps = f"steps={old.saved_step() + 100}"
    job = new.supervise("--mirror", url, *WAITS_AT_35, steps).ends()
    assert new.resumed_from() >= step
    assert (weights(job.out), new.causes()) == (new.undisturbed(steps), [])


@pytest.mark.parametrize("outage", ["cut", "silent"])
def test_a_finish_during_an_outage_says_that_its_last_checkpoint_is_not_safe(machine, link, url, outage):
    box = machine()
    job = box.supervise("--mirror", url, "--stop-timeout", "5s", *WAITS_AT_35)
    box.until_mirrored(job)
    link.cut() if outage == "cut" else link.hold_after("up", 0)
    box.go()
    assert "is NOT up to date" in job.ends().err
    assert box.status()["mirrored_step"] < box.status()["durable_step"] == 100
    link.mend()
    assert "step 100 is safe" in box.supervise("--mirror", url, *WAITS_AT_35).ends().err


def in_mid_upload(box, link, url):
    large(box, url, 1).ends()
    link.hold_after("up", 7 << 20)
    job = large(box, url, 2)
    job.until(lambda: link.is_holding)
    return job


def test_a_kill_in_mid_upload_leaves_the_last_checkpoint_and_no_rclone(machine, link, server, url, path):
    old, new = machine(), machine(go=True)
    job = in_mid_upload(old, link, url)
    niceness = [os.getpriority(os.PRIO_PROCESS, pid) for pid in (job.pid, old.mirror_process(job))]
    assert niceness[0] < niceness[1] or niceness[0] == 19
    assert old.pids_of("rclone")
    old.vanish(job)
    wait_for(lambda: not old.processes())
    left = {name for name in server.objects(path) if ".data-000002-" in name}
    link.mend()

    large(new, url, 2).ends()
    assert (new.resumed_from(), new.causes()) == (1, [])
    assert not left & set(server.objects(path))


def test_an_upload_whose_rclone_is_killed_is_made_again(machine, link, url):
    old, new = machine(), machine()
    job = in_mid_upload(old, link, url)
    (uploading,) = (pid for pid in old.pids_of("rclone") if b".h5" in Path(f"/proc/{pid}/cmdline").read_bytes())
    os.kill(uploading, signal.SIGKILL)
    link.mend()
    assert "step 2 is safe" in job.ends().err
    large(new, url, 2).ends()
    assert new.resumed_from() == 2


@pytest.mark.parametrize(("end", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130), ("cut", 125)])
def test_a_download_that_is_cut_short_is_taken_up_again_and_is_no_damage(machine, link, url, end, code):
    large(machine(), url, 2).ends()
    box = machine()
    link.hold_after("down", 5 << 20)
    job = large(box, url, 2)
    job.until(lambda: link.is_holding)
    link.cut() if end == "cut" else job.send(end)
    job.ends(code)
    assert box.events() == []
    link.mend()
    assert "passing over" not in large(box, url, 2).ends().err
    assert box.resumed_from() == 2


def test_a_damaged_object_is_found_out(machine, server, url, path):
    for steps in (1, 2):
        large(machine(), url, steps).ends()
    newest = f":s3:{BUCKET}/{path}/" + max(name for name in server.objects(path) if name.endswith(".h5"))
    data = bytearray(server.rclone("cat", newest).stdout)
    data[len(data) // 2] ^= 1
    server.rclone("rcat", newest, input=bytes(data))
    box = machine(go=True)
    assert "passing over step" in large(box, url, 2).ends().err
    assert box.resumed_from() == 1


def test_a_file_that_is_overwritten_faster_than_it_uploads_still_arrives_whole(machine, url):
    program = """
import itertools, pickle, sys, time
if "--resume" in sys.argv:
    sys.exit(len(set(pickle.load(open(sys.argv[-1], "rb")))) != 1)
for step in itertools.count():
    with open("last.pkl", "wb") as file:
        pickle.dump(bytes([step % 256]) * (30 << 20), file)
    time.sleep(0.5)
"""
    command = "--mirror", url, "--knob", "resume=--resume", "--", sys.executable, "train.py"
    old, new = machine(), machine()
    for box in (old, new):
        (box.path / "train.py").write_text(program)
    job = old.supervise(*command, env={"RCLONE_BWLIMIT": "10M"})
    job.until(lambda: old.mirror_status().get("checkpoint"))
    old.vanish(job)
    new.supervise(*command).ends()
    assert (new.events("attempt")[-1]["resume"]["path"], new.causes()) == ("last.pkl", [])


def test_an_old_owner_that_is_still_training_cannot_harm_the_new_one(machine, url):
    old, new, last = machine(go=True), machine(go=True), machine(go=True)
    endless = old.supervise("--mirror", url, *WAITS_AT_35, "steps=1000000", "pace=20000")
    old.until_mirrored(endless, 50)
    job = new.supervise("--mirror", url, *WAITS_AT_35, "steps=100000", "pace=0").ends()
    assert "passing over" not in job.err
    endless.until_printed("another supervisor has taken it over")
    old.stop(endless).ends(75)

    again = last.supervise("--mirror", url, *WAITS_AT_35, "steps=100000").ends()
    assert (last.resumed_from(), weights(again.out)) == (100000, weights(job.out))
    last.tool("verify", "run")
