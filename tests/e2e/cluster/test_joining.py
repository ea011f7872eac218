"""Who may join a run, and what is said of those that do not."""

import signal
from pathlib import Path

import pytest
from harness import TOY, python, weights
from nodes import all_end

SECRET = {"SUPERVISE_SECRET": "a secret that is long enough"}

# It keeps every connection open, so that the real node has to get in past them.
STRANGERS = """
import os, signal, socket, sys
def call():
    while True:
        try:
            return socket.create_connection((sys.argv[1], 29500))
        except ConnectionRefusedError:
            os.sched_yield()
greeting = call().recv(48)
noise = [b"", b"GET / HTTP/1.1\\r\\n\\r\\n", os.urandom(100_000), greeting[:20], greeting + b"\\xff\\xff\\xff\\x7f",
         greeting + b"\\x40\\0\\0\\0" + os.urandom(64), greeting + b"\\0\\0\\0\\0"]
held = []
for text in noise + [b""] * 400:
    held.append(call())
    try:
        held[-1].sendall(text)
    except OSError:
        pass
print("sent", flush=True)
signal.pause()
"""

HOLDS_THE_PORT = """
import signal, socket
server = socket.create_server(("", 29500))
print("listening", flush=True)
connection = server.accept()
print("called", flush=True)
signal.pause()
"""


@pytest.mark.parametrize("late", [0, 1])
def test_a_late_node_is_waited_for(cluster, late):
    command = ["-n", 1, "--", TOY]
    early = cluster.start(1 - late, "--join-timeout", "10m", *command)
    # A third machine, which nobody answers, shows that the early node has been kept waiting.
    cluster.start(2, "--master-port", 1, "--join-timeout", "1s", *command, nodes=3).ends(75)
    assert early.running and not cluster.box.events("attempt")
    jobs = all_end([early, cluster.start(late, *command)])
    assert weights(jobs[0].out + jobs[1].out) == cluster.box.undisturbed()


def test_a_node_that_never_comes_is_named_on_all_that_did(cluster):
    first = cluster.start(2, "--", "true", nodes=3)
    for job in all_end([cluster.start(0, "--join-timeout", "4s", "--", "true", nodes=3), first], 75):
        assert "node 1 did not join within 4.0 s" in job.err


def test_a_node_without_node_0_says_so(cluster):
    job = cluster.start(1, "--join-timeout", "1s", "--", "true").ends(75)
    assert "could not join node 0 at 10.77.0.1:29500 within 1.0 s: Connection refused" in job.err


def test_a_waiting_node_can_be_stopped(cluster, box):
    master, other = (cluster.start(node, "--", "true", nodes=3) for node in (0, 1))
    master.until((box.run_dir / "secret").exists)
    other.until(
        lambda: sum("supervise-keeper" in Path(f"/proc/{pid}/cmdline").read_text() for pid in box.processes()) == 2
    )
    for job in (other, master):
        job.send(signal.SIGTERM)
        job.ends(None)
        assert job.process.returncode in (75, -signal.SIGTERM)
    assert box.events() == []


def test_strangers_and_garbage_do_no_harm(cluster, box):
    master = cluster.start(0, "-n", 1, "--", TOY)
    strangers = cluster.run_on(2, *python(STRANGERS), cluster.network.master)
    strangers.until_printed("sent")
    all_end([cluster.start(1, "-n", 1, "--", TOY), master])
    strangers.send(signal.SIGKILL)
    strangers.ends(None)
    assert box.causes() == []
    assert (box.run_dir / "secret").stat().st_mode & 0o077 == 0


def test_a_file_of_the_users_named_secret_is_not_overwritten(cluster, box):
    box.run_dir.mkdir()
    (box.run_dir / "secret").write_text("hunter2")
    assert "secret cannot be the nodes' secret" in cluster.start(0, "--", "true").ends(125).err
    assert (box.run_dir / "secret").read_text() == "hunter2"


def test_only_a_holder_of_the_secret_can_join(cluster):
    master = cluster.start(0, "--", "true")
    assert "has another secret" in cluster.start(1, "--", "echo", "in", env=SECRET).ends(125).err
    all_end([cluster.start(1, "--", "true"), master])


def test_an_unreadable_secret_is_still_named_after_node_0_has_left(cluster, box):
    (box.path / "elsewhere").mkdir()
    master = cluster.start(0, "--", "true")
    master.until((box.run_dir / "secret").exists)
    lost = cluster.start(1, "--join-timeout", "12s", "--", "true", cwd=box.path / "elsewhere")
    lost.until_printed("waiting to join")
    master.process.terminate()
    master.ends(75)
    assert "within 12 s: cannot read the run's secret" in lost.ends(75).err


def test_nodes_that_share_no_disk_can_share_a_secret(cluster, box):
    (box.path / "elsewhere").mkdir()
    command = ["-n", 1, "--", "echo", "in"]
    master = cluster.start(0, *command, env=SECRET)
    lost = cluster.start(1, "--join-timeout", "2s", *command, cwd=box.path / "elsewhere").ends(75)
    assert "cannot read the run's secret" in lost.err and "SUPERVISE_SECRET" in lost.err
    padded = {name: f" {value}\r\n" for name, value in SECRET.items()}
    for job in all_end([cluster.start(1, *command, cwd=box.path / "elsewhere", env=padded), master]):
        assert job.out == "in\n"
    assert not (box.run_dir / "secret").exists()


@pytest.mark.parametrize("node", [0, 1])
def test_a_short_secret_is_refused(cluster, node):
    job = cluster.start(node, "--", "true", env={"SUPERVISE_SECRET": "abc"}).ends(125)
    assert "SUPERVISE_SECRET must have at least 16 characters" in job.err


@pytest.mark.parametrize(
    ("options", "nodes", "code", "reason"),
    [
        ([], 3, 125, "its --nnodes is 2, not 3"),
        (["-n", 2], 2, 125, "only one of the two has -n"),
        (["--rdzv-id", "other", "--join-timeout", "3s"], 2, 75, "its --rdzv-id is '', not 'other'"),
    ],
)
def test_a_node_of_another_job_is_told_why_it_cannot_join(cluster, box, options, nodes, code, reason):
    master = cluster.start(0, "--", "true")
    master.until((box.run_dir / "secret").exists)
    assert reason in cluster.start(1, *options, "--", "true", nodes=nodes).ends(code).err
    all_end([cluster.start(1, "--", "true"), master])


def test_a_node_that_comes_back_early_waits_for_the_next_node_0(cluster, box):
    command = ["-n", 1, "--", TOY, "at=step:5:0:hang"]
    master, old = cluster.start_all(*command)
    master.until_printed("fault hang")
    new = cluster.run_on(2, *old.process.args[len(cluster.network.machines[1].enter) :], cwd=box.path)
    box.watched_for(master, 1)
    assert new.running and old.running
    old.send(signal.SIGKILL)
    master.ends(75)
    all_end([cluster.start(0, *command), new])


def test_a_node_takes_the_lead_once_the_last_run_has_let_go_of_the_port(cluster, box):
    holder = cluster.run_on(0, *python(HOLDS_THE_PORT))
    holder.until_printed("listening")
    jobs = [cluster.start(0, "--", "true", numbered=False)]
    holder.until_printed("called")
    holder.send(signal.SIGKILL)
    all_end([*jobs, cluster.start(1, "--", "true", numbered=False)])
    assert [member["host"] for member in box.events("attempt")[0]["members"]] == ["host0", "host1"]


def test_a_launcher_can_use_the_port_at_which_the_nodes_met(cluster, box):
    master = cluster.start(0, "--", *python("import socket; socket.create_server(('', 29500))"))
    all_end([cluster.start(1, "--", "true"), master])
    assert box.causes() == []
