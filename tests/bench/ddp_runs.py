"""Runs a trainer under some launcher, and reads off its progress."""

import itertools
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from engine import BUILD

TRAINER = Path(__file__).with_name("ddp_trainer.py")
TWO_RANKS = "--standalone", "--nproc-per-node=2", "--max-restarts=9", "--monitor-interval=0.1"
TORCHRUN = sys.executable, "-m", "torch.distributed.run", *TWO_RANKS
NVRX = "ft_launcher", "--ignore-missing-fault-tol-cfg", *TWO_RANKS
WARM_STEPS = 5


def supervised(folder: Path, *options: str) -> list:
    return [BUILD / "bin/supervise", "--run-dir", folder / "run", *options, "--"]


def ddp_run(scratch: Path, mode: str, *options: str, peer: tuple = TORCHRUN, **settings: object) -> "Run":
    """`mode` is the trainer's. With "worker" it runs under supervise with `options`, and otherwise under `peer`."""

    def command(folder: Path) -> list:
        launcher = [*supervised(folder, "-n", "2", *options), sys.executable] if mode == "worker" else peer
        return [*launcher, TRAINER, folder, mode, json.dumps(settings)]

    return Run(scratch, command)


class Run:
    """`command` is given the run's own folder, in which the trainer must log its steps."""

    def __init__(self, scratch: Path, command: Callable[[Path], list]) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=scratch))
        # With its shared store, torchrun's restarts often hang.
        environment = os.environ | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(command(self.folder), env=environment, stdout=log, stderr=log)

    def __enter__(self) -> "Run":
        try:
            self.wait_for_steps(WARM_STEPS)
        except BaseException:
            self.__exit__()
            raise
        self.start = self.steps()[-1]
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.wait()

    def wait_for(self, condition) -> None:
        deadline = time.monotonic() + 300
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"the trainer stopped making steps:\n{(self.folder / 'log').read_text()[-3000:]}")
            time.sleep(0.2)

    def wait_for_steps(self, count: int) -> None:
        self.wait_for(lambda: len(self.steps()) >= count)

    def steps(self) -> list[tuple[int, float]]:
        log = self.folder / "steps"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [(int(step), float(end)) for step, end in map(str.split, lines)]

    def events(self, kind: str) -> list[dict]:
        lines = (self.folder / "run/events.jsonl").read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def sleep_until(self, seconds: float) -> None:
        time.sleep(max(0, self.start[1] + seconds - time.monotonic()))

    def start_after(self, seconds: float) -> None:
        self.sleep_until(seconds)
        self.start = self.steps()[-1]

    def kill_a_rank(self) -> None:
        killed = time.monotonic()
        os.kill(int((self.folder / "pid-1").read_text()), signal.SIGKILL)
        self.wait_for(lambda: sum(end > killed for _, end in self.steps()) > 1)

    def seconds_for_a_step(self) -> float:
        """The wall time for each step gained since the start."""
        step, end = self.steps()[-1]
        return (end - self.start[1]) / (step - self.start[0])

    def median_step(self) -> float:
        ends = [end for _, end in self.steps() if end >= self.start[1]]
        return statistics.median(after - before for before, after in itertools.pairwise(ends))
