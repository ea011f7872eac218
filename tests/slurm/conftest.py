"""A Slurm with two nodes on loopback, in the foreground and from a scratch folder."""

import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import Sandbox, wait_for

pytest.register_assert_rewrite("batch")

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort=16817
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={home}/state
SlurmdSpoolDir={home}/spool-%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
MessageTimeout=60
ReturnToService=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
GresTypes=gpu
SlurmdParameters=config_overrides
NodeName=node1 NodeHostname={host} NodeAddr=127.0.0.1 Port=16818 CPUs=2 Gres=gpu:2
NodeName=node2 NodeHostname={host} NodeAddr=127.0.0.1 Port=16819 CPUs=2 Gres=gpu:2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
PartitionName=all Nodes=node[1-2] Default=YES MaxTime=INFINITE State=UP GraceTime=600
PartitionName=abrupt Nodes=node[1-2] MaxTime=INFINITE State=UP
PartitionName=urgent Nodes=node[1-2] PriorityTier=2 MaxTime=INFINITE State=UP
"""


class Slurm:
    def __init__(self, home):
        self.home = home
        self.env = {"SLURM_CONF": str(home / "slurm.conf")}
        self.daemons = []

    def daemon(self, program, *arguments):
        with (self.home / f"{program}-{len(self.daemons)}.log").open("wb") as log:
            command = [f"/usr/sbin/{program}", *arguments]
            self.daemons.append(subprocess.Popen(command, env=os.environ | self.env, stdout=log, stderr=log))

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-2000:]}" for log in sorted(self.home.glob("*.log")))

    def start(self):
        home = self.home
        (home / "slurm.conf").write_text(CONFIG.format(home=home, host=socket.gethostname().partition(".")[0]))
        # Slurm hands out any device as a GPU, and sets CUDA_VISIBLE_DEVICES for it.
        (home / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        (home / "state").mkdir()
        (home / "munge.key").touch(0o600)
        (home / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        self.daemon("munged", "--foreground", "--force", f"--socket={home}/munge.socket", *files)
        wait_for((home / "munge.socket").exists, self.logs)
        self.daemon("slurmctld", "-D")
        for node in ("node1", "node2"):
            self.daemon("slurmd", "-D", "-N", node)
        states = ["sinfo", "-h", "-N", "-p", "all", "-o", "%t"]
        wait_for(lambda: self.call(*states, check=False).split() == ["idle"] * 2, self.logs)

    def stop(self):
        for daemon in reversed(self.daemons):
            daemon.kill()
            daemon.wait()

    def call(self, *command, check=True, env=None, cwd=None):
        words = [str(word) for word in command]
        done = subprocess.run(words, env=(env or os.environ) | self.env, cwd=cwd, capture_output=True, text=True)
        assert done.returncode == 0 or not check, done
        return done.stdout

    def show(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job)))


@pytest.fixture(scope="session")
def slurm():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en"))] == [], "use tests/slurm/run"
    # pytest's own folders are too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="slurm-") as home:
        cluster = Slurm(Path(home))
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


@pytest.fixture
def box(slurm, tmp_path):
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
        slurm.call("scancel", "--user=root")
        wait_for(lambda: not slurm.call("squeue", "-h") and not sandbox.processes(), slurm.logs)
