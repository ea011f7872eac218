"""Nodes that die, are cut off, or lag behind on the shared disk."""

import fcntl
import os
import signal

import pytest
from harness import TOY, name_of, python, wait_for, weights
from nodes import all_end

EVERY_20 = ["-n", 1, "--checkpoint-every", "1h", "--keep-lowest", "error", "--", TOY, "steps=60", "eval_every=20"]


def held_after_step_20(cluster, *options, nodes=2):
    jobs = cluster.start_all(*options, *EVERY_20, "at=step:25:0:wait", nodes=nodes)
    jobs[0].until(lambda: "fault wait" in jobs[0].out and cluster.box.saved_step() == 20)
    return jobs


def resumes_from(cluster, step, nodes=2):
    wait_for(lambda: not cluster.box.processes(), "the last run's processes to end")
    jobs = cluster.finish(*EVERY_20, nodes=nodes)
    assert cluster.box.events("restored")[-1]["step"] == step
    assert weights(jobs[0].out) == cluster.box.undisturbed("steps=60")
    cluster.box.tool("verify", "run")


def test_when_a_node_is_lost_the_others_stop_and_name_it(cluster, box):
    jobs = held_after_step_20(cluster, nodes=3)
    jobs[1].send(signal.SIGKILL)
    for job in all_end([jobs[0], jobs[2]], 75):
        assert "node 1 (host1) closed its connection" in job.err
    status = box.status()
    assert (status["state"], status["knobs"], box.causes()) == ("stopped", {}, ["peer-lost"])
    resumes_from(cluster, 20, nodes=3)


def test_when_node_0_is_lost_the_others_stop_and_name_it(cluster):
    jobs = held_after_step_20(cluster, nodes=3)
    jobs[0].send(signal.SIGKILL)
    for job in all_end(jobs[1:], 75):
        assert "node 0 (host0) was lost" in job.err
    resumes_from(cluster, 20, nodes=3)


def test_both_sides_of_a_partition_stop(cluster, box):
    jobs = held_after_step_20(cluster, "--node-timeout", "5s")
    cluster.network.cut_off(1)
    box.go()
    all_end(jobs, 75)
    assert "node 1 (host1) has not answered for 5.0 s" in jobs[0].err
    assert "node 0 (host0) was lost: it has not answered for 5.0 s" in jobs[1].err
    cluster.network.reconnect(1)
    resumes_from(cluster, 20)


def test_a_suspended_job_has_lost_no_node(cluster, box):
    jobs = held_after_step_20(cluster, "--node-timeout", "5s")
    for job in jobs:
        job.send(signal.SIGSTOP)
    # Another job, which is left to time out, shows that more than the timeout has passed.
    cluster.start(2, "--master-port", 1, "--join-timeout", "6s", "--", "true", nodes=3).ends(75)
    for job in jobs:
        job.send(signal.SIGCONT)
    box.go()
    all_end(jobs)
    assert box.causes() == []


def test_a_wrapped_trainer_may_save_when_another_node_is_lost(cluster):
    script = "import signal, sys; signal.signal(15, lambda *_: sys.exit('saved')); print('ready'); signal.pause()"
    for lost in (0, 1):
        jobs = cluster.start_all("-n", 1, "--", *python(script))
        for job in jobs:
            job.until_printed("ready")
        jobs[lost].send(signal.SIGKILL)
        assert "saved" in jobs[1 - lost].ends(75).err
        wait_for(lambda: not cluster.box.processes())


SLOW_TO_SAVE = """
import os, signal, time
def save(*_):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    print("saving")
    while not os.path.exists("go"):
        time.sleep(0.01)
    raise SystemExit("saved")
signal.signal(signal.SIGTERM, save)
print("ready")
while True:
    time.sleep(0.01)
"""


@pytest.mark.parametrize("lost", [0, 1])
def test_a_node_that_is_lost_during_a_stop_is_named_and_the_others_go_on_saving(cluster, box, lost):
    jobs = cluster.start_all("-n", 1, "--", *python(SLOW_TO_SAVE))
    for job in jobs:
        job.until_printed("ready\n")
    jobs[0].send(signal.SIGTERM)
    for job in jobs:
        job.until_printed("^saving$")
    jobs[lost].send(signal.SIGKILL)
    jobs[1 - lost].until_printed(rf"node {lost} \(host{lost}\) was lost")
    box.go()
    assert "saved" in jobs[1 - lost].ends(75).err
    wait_for(lambda: not box.processes())


def test_a_node_that_dies_at_its_memory_limit_is_adapted_for(cluster, box):
    command = ["-n", 1, "--memory-limit", "400M", "--", TOY, "at=step:5:1:hog", "hog_mib=362", "at=step:6:1:hang"]
    jobs = cluster.start_all(*command)
    jobs[0].until(lambda: box.live().get("memory", 0) > 360 << 20)
    jobs[1].send(signal.SIGKILL)
    jobs[0].ends(75)
    assert box.causes() == ["host-memory"]
    assert all("micro-batch 4" in job.out for job in cluster.finish(*command))


def test_a_node_that_is_lost_at_every_start_ends_the_run(cluster, box):
    for code in (75, 75, 1):
        jobs = cluster.start_all("-n", 1, "--max-restarts", 2, "--", TOY, "at=step:0:1:hang:9")
        jobs[1].until_printed("fault hang")
        jobs[1].send(signal.SIGKILL)
        jobs[0].ends(code)
    assert box.causes()[:2] == ["peer-lost", "killed"]


def stalled_before_the_manifest(cluster):
    """Node 1's share of step 40 is durable, and node 0's writer is stopped."""
    box = cluster.box
    jobs = cluster.start_all(*EVERY_20, "at=step:25:0:wait", "at=step:45:0:hang")
    jobs[0].until(lambda: "fault wait" in jobs[0].out and box.saved_step() == 20)
    writer = jobs[0].writer()
    os.kill(writer, signal.SIGSTOP)
    box.go()
    shares = (box.run_dir / "checkpoints").glob
    [share] = jobs[0].until(lambda: [path for path in shares("*.rank1.share") if path.stat().st_size > 0])
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [20]
    return jobs, writer, share


@pytest.mark.parametrize(("killed", "step"), [(0, 20), (1, 40)])
def test_a_kill_between_a_share_and_the_manifest_leaves_a_whole_checkpoint(cluster, killed, step):
    jobs, writer, _ = stalled_before_the_manifest(cluster)
    jobs[killed].send(signal.SIGKILL)
    if killed == 1:
        jobs[0].until_printed("closed its connection")
        os.kill(writer, signal.SIGCONT)
    jobs[1 - killed].ends(75)
    resumes_from(cluster, step)
    assert not list((cluster.box.run_dir / "checkpoints").glob("*.share"))


def test_a_share_that_is_slow_to_appear_is_waited_for(cluster, box):
    jobs, writer, share = stalled_before_the_manifest(cluster)
    hidden = share.rename(box.path / "hidden")
    os.kill(writer, signal.SIGCONT)
    own = share.with_name(share.name.replace("rank1", "rank0"))
    jobs[0].until(lambda: own.exists() and own.stat().st_size > 0)
    box.watched_for(jobs[0], 1)
    assert box.saved_step() == 20
    hidden.rename(share)
    jobs[0].until(lambda: box.saved_step() == 40)
    for job in jobs:
        job.send(signal.SIGKILL)
    assert "NOT SAVED" not in jobs[0].err
    resumes_from(cluster, 40)


def test_the_writer_of_another_node_is_replaced(cluster, box):
    jobs = held_after_step_20(cluster)
    writer = jobs[1].writer()
    os.kill(writer, signal.SIGSTOP)
    box.go()
    jobs[0].until(lambda: list((box.run_dir / "checkpoints").glob("*.rank0.share")))
    box.watched_for(jobs[0], 0.2)  # By then node 1's writer has its job too.
    os.kill(writer, signal.SIGKILL)
    all_end(jobs)
    assert "writes checkpoints on node 1 (host1) was killed" in jobs[0].err
    assert [checkpoint["step"] for checkpoint in box.checkpoints()] == [20, 40, 60]


def test_a_lost_node_asks_for_a_new_job_even_if_no_restart_is_allowed(cluster):
    jobs = held_after_step_20(cluster, "--max-restarts", 0)
    jobs[1].send(signal.SIGKILL)
    jobs[0].ends(75)


def test_a_node_that_waits_for_its_disk_is_named_and_stays_in_touch(cluster, box):
    program = box.path / "train"
    program.write_text("#!/bin/sh\n[ -e go ] || exec sleep 1000\n")
    program.chmod(0o755)
    jobs = [
        cluster.start(node, "-n", 1, "--node-timeout", "3s", "--", word) for node, word in enumerate(["true", program])
    ]
    rank = jobs[1].rank(1)
    jobs[1].until(lambda: name_of(rank) == "sleep")
    box.go()
    with program.open() as held:
        # Whoever opens a leased file waits until the lease is given up. Its holder is told with this harmless signal.
        fcntl.fcntl(held, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(held, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        os.kill(rank, signal.SIGKILL)
        jobs[0].until_printed(r"node 1 \(host1\) has been waiting for its file system")
    all_end(jobs)
    assert box.causes() == ["killed"]


def test_a_node_that_has_finished_is_not_missed(cluster, box):
    script = 'test "$RANK" = 1 && echo "$$" >done && exit; until test -e go; do sleep 0.01; done'
    jobs = cluster.start_all("-n", 1, "--", "sh", "-c", script)
    done = box.path / "done"
    pid = jobs[0].until(lambda: done.exists() and done.read_text().strip())
    jobs[0].until(lambda: not os.path.exists(f"/proc/{pid}"))
    box.watched_for(jobs[0], 0.5)
    jobs[1].send(signal.SIGKILL)
    jobs[0].until_printed("was lost")
    box.go()
    jobs[0].ends()
