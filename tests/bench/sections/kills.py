"""how often SIGKILL to either of two ranks, at a random moment, loses no finished step"""

import itertools
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from ddp_runs import TRAINER, Run, supervised
from engine import BUILD
from report import Report

# A periodic snapshot must not happen to hold the step.
OPTIONS = "-n", "2", "--no-adapt", "--standby", "--max-restarts", "1000", "--checkpoint-every", "1h"
ENDLESS = 10**8


def rank_process(run: Run, rank: int) -> int:
    tasks = Path(f"/proc/{run.process.pid}/task").glob("*/children")
    for pid in (pid for task in tasks for pid in task.read_text().split()):
        is_rank = f"RANK={rank}" in Path(f"/proc/{pid}/environ").read_text().split("\0")
        if is_rank and "supervise-heartbeat" in Path(f"/proc/{pid}/maps").read_text():
            return int(pid)
    raise RuntimeError(f"rank {rank} is not running")


def is_training(run: Run, attempt: int) -> bool:
    """Past its first steps, which are slower than the rest."""
    path = run.folder / "run/live.json"
    live = json.loads(path.read_text() or "{}") if path.exists() else {}
    restored = [0, *(event["step"] for event in run.events("restored"))] if live else [0]
    return live.get("attempt") == attempt and (live.get("step") or 0) >= restored[-1] + 3


def final_weights(folder: Path, trainer: Callable[[Path, int], list], steps: int) -> str:
    folder.mkdir(exist_ok=True)
    ended = subprocess.run([*supervised(folder, *OPTIONS), *trainer(folder, steps)], check=True, capture_output=True)
    return re.findall(r"weights (\w+)", ended.stdout.decode())[-1]


def strike(report: Report, scratch: Path, name: str, trainer: Callable[[Path, int], list], kills: int) -> None:
    chance = random.Random(1)
    run = Run(scratch, lambda folder: [*supervised(folder, *OPTIONS), *trainer(folder, ENDLESS)])
    try:
        for attempt in range(1, kills + 2):
            run.wait_for(lambda attempt=attempt: is_training(run, attempt))
            if attempt <= kills:
                time.sleep(chance.random())
                os.kill(rank_process(run, chance.randrange(2)), signal.SIGKILL)
    finally:
        run.__exit__()
    reached = [event["diagnosis"]["step"] for event in run.events("failure")]
    resumed = ([0] * kills + [event["step"] for event in run.events("restored")])[-kills:]
    lost = [max(0, step - back) for step, back in zip(reached, resumed, strict=True)]
    report.at_least(f"{name}: of {kills} kills, lose no step", 100 * lost.count(0) / kills, 90, "%")
    report.note("steps lost in the mean", f"{sum(lost) / kills:.2f}")
    if (updates := run.folder / "updates").exists():
        update = statistics.median(map(float, updates.read_text().split()))
        step = statistics.median(end - begun for (_, begun), (_, end) in itertools.pairwise(run.steps()))
        report.note("the optimizer's update, as a share of a step", f"{100 * update / step:.0f}%")
    steps = run.events("checkpoint")[-1]["snapshot"]["step"] + 3
    same = final_weights(run.folder, trainer, steps) == final_weights(scratch / name, trainer, steps)
    report.at_least("end on an undisturbed run's weights", 100 * same, 100, "%")


def measure(report: Report, scratch: Path) -> None:
    def char_lm(_: Path, steps: int) -> list:
        return [BUILD / "bin/char_lm", "--width", "192", "--eval-every", str(ENDLESS), "--steps", str(steps)]

    def perceptron(batch: int) -> Callable[[Path, int], list]:
        return lambda folder, steps: [
            sys.executable,
            TRAINER,
            folder,
            "worker",
            json.dumps({"steps": steps, "batch": batch}),
        ]

    strike(report, scratch, "char_lm", char_lm, 100)
    strike(report, scratch, "DDP, batch 512", perceptron(512), 40)
    strike(report, scratch, "DDP, batch 32", perceptron(32), 40)
