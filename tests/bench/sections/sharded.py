"""FSDP2 with 1 GiB on two ranks beside torch.distributed.checkpoint, the best of three; and one rank among many"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch  # noqa: F401 (without it, the section is skipped)
from engine import BUILD, MIB, evict
from report import Report

ROUNDS, FEW, MANY = 3, 8, 1024
SUPERVISE = BUILD / "bin/supervise"
Figures = dict[str, float]


def least(rounds: list[Figures]) -> Figures:
    return {name: min(each[name] for each in rounds) for name in rounds[0]}


def train(scratch: Path, ranks: int, action: str) -> Figures:
    trainer = [sys.executable, Path(__file__).parents[1] / "fsdp_trainer.py", action, "dcp"]
    command = [SUPERVISE, "--run-dir", "run", "-n", str(ranks), "--checkpoint-every", "1h", "--", *trainer]
    ended = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if ended.returncode != 0:
        raise RuntimeError(ended.stderr)
    return json.loads(ended.stdout.splitlines()[-1])


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def one_round(scratch: Path) -> Figures:
    for name in ("run", "dcp"):
        shutil.rmtree(scratch / name, ignore_errors=True)
    figures = train(scratch, 2, "save")
    figures["size"] = size_of(scratch / "run/checkpoints") / size_of(scratch / "dcp")
    for ranks in (2, 3):  # The last one adds a checkpoint of its own.
        figures |= {f"{name} on {ranks}": value for name, value in train(scratch, ranks, "load").items()}
    return figures


def measure_beside_dcp(report: Report, scratch: Path) -> None:
    rounds = [one_round(scratch) for _ in range(ROUNDS)]
    best = least(rounds)
    pairs = [
        ("training blocked / dcp.async_save", "snapshot", "async_save", 0.5),
        ("snapshot to durable / dcp.save", "durable", "dcp.save", 1),
        *(
            (f"cold load on {ranks} ranks / dcp.load", f"restore on {ranks}", f"dcp.load on {ranks}", 1)
            for ranks in (2, 3)
        ),
    ]
    for name, ours, theirs, target in pairs:
        report.note(f"{ours}, and {theirs}", f"{best[ours] * 1e3:.0f} ms, {best[theirs] * 1e3:.0f} ms")
        report.at_most(name, best[ours] / best[theirs], target, "x")
    report.at_most("size / DCP's", best["size"], 0.85, "x")
    for ranks in (2, 3):
        report.at_most(
            f"bytes that a rank reads / needs, on {ranks} ranks", best[f"restore read on {ranks}"], 1.25, "x"
        )
    names = ("snapshot memory", "writer memory", "restore memory on 2", "restore memory on 3")
    peaks = {name: max(each[name] for each in rounds) / MIB for name in names}
    report.note(
        ", ".join(name.replace(" memory", "") for name in names),
        ", ".join(f"{one:.0f}" for one in peaks.values()) + " MiB",
    )
    report.at_most("memory beyond the slots", max(peaks.values()), 128, " MiB")


def measure_many_ranks(report: Report, scratch: Path) -> None:
    def run(ranks: int, action: str) -> bytes:
        folder = scratch / str(ranks)
        if action == "load":
            evict(*folder.glob("checkpoints/*.manifest"), *folder.glob("checkpoints/*.rank5.*"))
        return subprocess.check_output([BUILD / "tests/bin/shards_bench", folder, str(ranks), action])

    for ranks in (FEW, MANY):
        run(ranks, "prepare")
    os.sync()
    for action in ("save", "load"):
        rounds = [{ranks: json.loads(run(ranks, action)) for ranks in (FEW, MANY)} for _ in range(9)]
        few, many = (least([each[ranks] for each in rounds]) for ranks in (FEW, MANY))
        for name, unit, scale in (("time", " ms", 1e3), ("memory", " MiB", 1 / MIB), ("descriptors", "", 1)):
            report.note(
                f"{action} 16 MiB: {name} among {FEW} and {MANY:,} ranks",
                f"{few[name] * scale:.3g}, {many[name] * scale:.3g}{unit}",
            )
            report.at_most(f"{action}: {name} among {MANY:,} / among {FEW}", many[name] / few[name], 2, "x")


def measure(report: Report, scratch: Path) -> None:
    measure_beside_dcp(report, scratch)
    measure_many_ranks(report, scratch)
