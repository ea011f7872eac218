"""As a container's PID 1. Each start has its own pids, host name and /dev/termination-log."""

import contextlib
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from harness import SUPERVISE, TOY, wait_for, weights

UNSHARE = ["unshare", *(["--map-root-user"] if os.geteuid() else []), "--pid", "--fork", "--mount-proc", "--uts"]
ENTER = """\
echo "$0" > /proc/sys/kernel/hostname 2>/dev/null || hostname "$0"
mkdir -p $0
for name in null urandom; do : > $0/$name; mount --bind /dev/$name $0/$name; done
ln -sfn /proc/self/fd $0/fd
: > $0/termination-log
mount --rbind $0 /dev
exec "$@"
"""
# It is slow enough to be killed in time only where PACE says so, and the weights do not depend on that.
PACED = ["--checkpoint-every", 5, "--", "sh", "-c", 'exec "$0" steps=1000 pace=${PACE:-0}', TOY]

pytestmark = pytest.mark.skipif(
    subprocess.run([*UNSHARE, "true"], capture_output=True).returncode != 0, reason="it needs namespaces"
)


def pod(box, *arguments, host="train-0", **env):
    command = [SUPERVISE, "--run-dir", "run", *arguments]
    return box.start(*UNSHARE, "sh", "-ec", ENTER, host, *command, env={"JOB_COMPLETION_INDEX": "0"} | env)


def children(parent):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return found


def init_of(job):
    [pid] = job.until(lambda: children(job.pid))
    return pid


def message(box, host="train-0"):
    return (box.path / host / "termination-log").read_text()


def test_sigterm_saves_and_the_next_pod_finishes(box):
    command = ["-n", 2, "--", TOY, "at=step:30:0:wait"]
    job = pod(box, *command)
    job.until_printed("fault wait")
    os.kill(init_of(job), signal.SIGTERM)
    job.until_printed("saving and stopping")
    box.watched_for(job, 0.2)  # By then the ranks have been told where to stop.
    box.go()
    job.ends(75)
    assert message(box) == f"stopped by SIGTERM with step {box.saved_step()} saved"
    assert weights(pod(box, *command).ends().out) == box.undisturbed()
    assert message(box) == "finished at step 100"


def test_sigterm_is_heeded_while_it_waits_for_the_last_pods_lock(box):
    old = pod(box, "--", TOY, "at=step:5:0:wait")
    old.until_printed("fault wait")
    new = pod(box, "--", TOY, host="another")
    new.until_printed("waiting for train-0")
    os.kill(init_of(new), signal.SIGTERM)
    new.ends(75)
    box.go()
    old.ends()


def test_orphans_are_reaped_while_the_trainer_runs(box):
    script = """
        for _ in 1 2 3 4 5; do sh -c 'true & echo $!' >> orphans; done
        for pid in $(cat orphans); do while [ -e /proc/$pid ]; do sleep 0.01; done; done
        echo "the parent is $PPID"
    """
    assert pod(box, "--", "sh", "-c", script).ends().out == "the parent is 1\n"


def test_a_killed_container_resumes_and_adapts_where_pids_repeat(box):
    command = ["-n", 2, "--fresh", "--rdzv-id", "../uid", *PACED]
    first = pod(box, *command, PACE="50000")
    first.until(lambda: box.saved_step() and box.live().get("step"))
    os.kill(init_of(first), signal.SIGKILL)
    first.ends(None)
    wait_for(lambda: not box.processes())
    second = pod(box, *command, host="train-0-again").ends()
    assert re.search(r"rank 0 pid \d\d? begins at [1-9]\d* with micro-batch 4", second.out), second
    assert weights(second.out) == weights(box.start(*PACED[3:]).ends().out)
    assert box.causes() == ["killed"]
    assert "after 1 restart, with" in message(box, "train-0-again")
    # Another Job is another wish to start over.
    assert "begins at 0 " in pod(box, "--fresh", "--rdzv-id", "other", "--", TOY, "steps=1").ends().out


def test_the_pods_of_an_indexed_job_go_on_after_one_is_killed(box):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        placement = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
    command = [*placement, "-n", 1, *PACED]

    def pods(**env):
        return [pod(box, *command, host=f"train-{index}", JOB_COMPLETION_INDEX=str(index), **env) for index in range(2)]

    first, second = pods(PACE="50000")
    first.until(box.saved_step)
    os.kill(init_of(second), signal.SIGKILL)
    first.ends(75)
    assert "node 1 (train-1)" in message(box)
    first, second = (job.ends() for job in pods())
    assert re.search(r"rank 1 pid \d+ begins at [1-9]", second.out), second
    assert weights(first.out) == weights(box.start(*PACED[3:]).ends().out)
    assert message(box, "train-1") == "finished at step 1000 after 1 restart"


def test_the_message_says_why_it_gave_up_and_keeps_secrets(box):
    script = 'echo "ValueError: the key $WANDB_API_KEY is wrong" >&2; exit 3'
    pod(box, "--", "sh", "-c", script, WANDB_API_KEY="never-shown").ends(3)
    assert re.search(r"ValueError: the key .*giving up", message(box), re.DOTALL)
    assert "never-shown" not in message(box)


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [(["--", "no-such-trainer"], 127, "no-such-trainer"), (["--fresh", "--", "true"], 125, "--rdzv-id")],
)
def test_the_message_says_why_it_could_not_start(box, arguments, code, said):
    pod(box, *arguments).ends(code)
    assert said in message(box)


def test_a_long_message_is_cut_between_characters(box):
    pod(box, "--", "x" + "é" * 3000).ends(127)
    assert message(box).startswith("cannot run xé")
    assert 4090 < len(message(box).encode()) <= 4096
