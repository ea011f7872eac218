"""from the SIGKILL of one of two ranks, the median of several kills"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch  # noqa: F401
import transformers  # noqa: F401
from engine import BUILD
from report import Report

TRAINER = Path(__file__).parents[1] / "restart_trainer.py"
KILLS = 3
PATIENCE = 300


class Launcher:
    def __init__(self, command: list[object], **variables: str) -> None:
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()

    def until(self, text: str) -> list[str]:
        """The words of the next line that starts so, or whose message does."""
        passed = []
        for line in self.process.stdout:
            if line.rpartition("supervise: ")[2].startswith(text):
                return line.split()
            passed.append(line)
        raise RuntimeError(f"{self.process.args} ended without printing '{text}':\n{''.join(passed[-30:])}")

    def children(self, file: str, text: bytes) -> Iterator[int]:
        """Those whose file in /proc holds the text."""
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                parent = int((folder / "stat").read_text().rpartition(")")[2].split()[1])
                if parent == self.process.pid and text in b"\0" + (folder / file).read_bytes():
                    yield int(folder.name)

    def until_standbys_are_ready(self) -> None:
        deadline = time.monotonic() + PATIENCE
        while any(len(list(self.children("comm", name))) < 2 for name in (b"standby (ready)", b"standby (next)")):
            if time.monotonic() > deadline:
                raise RuntimeError("the standbys never became ready")
            time.sleep(0.25)


def kill(pid: int) -> float:
    now = time.monotonic()
    os.kill(pid, signal.SIGKILL)
    return now


def supervise(run_dir: Path, *options: object) -> list[object]:
    return [BUILD / "bin/supervise", "--run-dir", run_dir, "--no-adapt", *options, "--"]


def python_restarts(launcher: Launcher, standby: bool) -> tuple[float, float]:
    """Seconds until every rank has begun the script, and until the next finished step."""
    begun, stepped = [], []
    with contextlib.closing(launcher):
        for _ in range(KILLS):
            victim = int(launcher.until("waiting")[1])
            if standby:
                launcher.until_standbys_are_ready()
            time.sleep(0.2)  # For the other rank to reach its collective.
            killed = kill(victim)
            begun.append(max(float(launcher.until("began")[2]) for _ in range(2)) - killed)
            stepped.append(float(launcher.until("stepped")[2]) - killed)
    return median(begun), median(stepped)


def measure_python(report: Report, scratch: Path, imports: str, target: float) -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", 2]
    # With its default shared store, restarted ranks read stale addresses and may hang.
    theirs = Launcher(
        [*torchrun, "--max-restarts", KILLS, TRAINER, scratch / f"{imports}-torchrun.pt", imports],
        TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1",
    )
    baseline = python_restarts(theirs, standby=False)[1]
    command = [sys.executable, TRAINER, scratch / f"{imports}.pt", imports]
    ours = Launcher([*supervise(scratch / imports, "-n", 2, "--standby"), *command])
    begun, step = python_restarts(ours, standby=True)
    report.note(f"with {imports}: to the next step under torchrun", f"{baseline:.2f} s")
    report.note(f"with {imports}: to the next step with --standby", f"{step:.2f} s")
    report.at_least(f"with {imports}: torchrun / --standby", baseline / step, target, "x")
    report.at_most(f"with {imports}: to the script's first line", begun * 1e3, 115, " ms")


def measure_char_lm(report: Report, scratch: Path) -> None:
    command = [BUILD / "bin/char_lm", "--steps", 100_000, "--log-every", 1, "--eval-every", 100_000]
    starts, restarts = [], []
    for number in range(2 * KILLS + 1):
        launcher = Launcher([*supervise(scratch / f"char_lm-{number}", "-n", 2, "--checkpoint-every", 20), *command])
        with contextlib.closing(launcher):
            launcher.until("step 1 ")
            starts.append(time.monotonic() - launcher.started)
            launcher.until(f"step {45 + 2 * number} ")
            killed = kill(next(launcher.children("environ", b"\0RANK=1\0")))
            launcher.until("restarting from step")
            launcher.until("step ")
            restarts.append(time.monotonic() - killed)
    report.note("char_lm: cold start to the first step", f"{median(starts):.3f} s")
    report.note("char_lm: to the next step", f"{median(restarts):.3f} s")
    report.at_most("char_lm: to the next step / cold start", median(restarts) / median(starts), 1.2, "x")


def measure(report: Report, scratch: Path) -> None:
    measure_python(report, scratch, "torch", 5.2)
    measure_python(report, scratch, "transformers", 8.7)
    measure_char_lm(report, scratch)
