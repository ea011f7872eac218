"""from a death to the next step, with 1 GiB of state and all nodes on this machine; the median of several deaths"""

import contextlib
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from ddp_runs import TRAINER, Run, supervised
from engine import BUILD
from report import Report
from sections.nodes import free_port

DEATHS = 3


class Cluster:
    """A perceptron under DDP, with warm standbys, since a cold start of Python would hide any difference."""

    def __init__(self, scratch: Path, size: str, ranks: int) -> None:
        self.options = "--no-adapt", "-n", str(ranks), "--nnodes", size, "--master-port", str(free_port())
        self.head = Run(scratch, lambda folder: self.command(folder, 0))
        self.followers: dict[int, subprocess.Popen] = {}
        self.attempt = 1
        for node in range(1, int(size[-1])):
            self.start(node)

    def command(self, folder: Path, node: int) -> list:
        launcher = supervised(folder, *self.options, "--node-rank", str(node), "--standby", "--checkpoint-every", "3")
        settings = {"layers": 85, "batch": 8, "sampled": True}
        return [*launcher, sys.executable, TRAINER, folder, "worker", json.dumps(settings)]

    def rank_process(self) -> int:
        return int((self.head.folder / "pid-0").read_text())

    def next_step_ended(self, restored: dict) -> float:
        def ends() -> list[float]:
            offset = time.time() - time.monotonic()
            return [end + offset for _, end in self.head.steps() if end + offset > time_of(restored)]

        self.head.wait_for(ends)
        return ends()[0]

    def start(self, node: int) -> None:
        command = self.command(self.head.folder, node)
        self.followers[node] = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def close(self) -> None:
        self.head.__exit__()
        for follower in self.followers.values():
            follower.wait()

    def has_saved(self) -> bool:
        exists = (self.head.folder / "run/events.jsonl").exists()
        return exists and any(one["snapshot"]["attempt"] == self.attempt for one in self.head.events("checkpoint"))

    def time_to_next_step(self, pid: Callable[[], int]) -> float:
        """It kills once the attempt has a checkpoint of its own, by when any standby is ready too."""
        self.head.wait_for(self.has_saved)
        restores = len(self.head.events("restored"))
        killed = time.time()
        os.kill(pid(), signal.SIGKILL)
        self.head.wait_for(lambda: len(self.head.events("restored")) > restores)
        self.attempt += 1
        return self.next_step_ended(self.head.events("restored")[-1]) - killed

    def rank_deaths(self) -> float:
        return statistics.median(self.time_to_next_step(self.rank_process) for _ in range(DEATHS))

    def node_losses(self) -> Iterator[float]:
        node = max(self.followers)
        for death in range(DEATHS):
            if death > 0:
                self.start(node)
                self.attempt += 1
            yield self.time_to_next_step(lambda: self.followers[node].pid)
            self.followers[node].wait()


class BareCluster(Cluster):
    """A trainer that only fills its state and loads it. Its steps do no work, so the restore's end is the step's."""

    def command(self, folder: Path, node: int) -> list:
        launcher = supervised(folder, *self.options, "--node-rank", str(node), "--checkpoint-every", "200")
        sizes = f"weights={1 << 27}", f"frozen={1 << 27}"
        return [*launcher, "env", "-C", folder, BUILD / "tests/bin/toy_trainer", "steps=1000000", "pace=20000", *sizes]

    def rank_process(self) -> int:
        return int(re.findall(r"rank 0 pid (\d+)", (self.head.folder / "log").read_text())[-1])

    def next_step_ended(self, restored: dict) -> float:
        return time_of(restored)


def time_of(event: dict) -> float:
    return datetime.fromisoformat(event["time"]).timestamp()


def measure(report: Report, scratch: Path) -> None:
    for name, kind in (("DDP", Cluster), ("bare", BareCluster)):
        with contextlib.closing(kind(scratch, "1", ranks=2)) as cluster:
            one = cluster.rank_deaths()
        with contextlib.closing(kind(scratch, "2", ranks=1)) as cluster:
            two = cluster.rank_deaths()
            from_disk = sum(not event["from_memory"] for event in cluster.head.events("restored"))
        report.note(f"{name}: a rank's death, with two ranks on one node; on two", f"{one:.2f} s; {two:.2f} s")
        report.at_most(f"{name}: two nodes / one", two / one, 1.5, "x")
        report.at_most(f"{name}: restarts on two nodes that read the disk", from_disk, 0)

        with contextlib.closing(kind(scratch, "2:3", ranks=1)) as cluster:
            rank, node = cluster.rank_deaths(), statistics.median(cluster.node_losses())
        report.note(f"{name}: on three nodes, a rank's death; a node's", f"{rank:.2f} s; {node:.2f} s")
        report.at_most(f"{name}: a node's closed connection / a rank's death", node / rank, 2, "x")
