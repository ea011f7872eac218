"""a Python trainer with 1 GiB in 256 tensors and a core to spare, the best of several snapshots"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import torch
from engine import BUILD
from report import Report, rate
from sections.speed import ELEMENTS, SIZE, TENSORS, async_save_stall


def measure(report: Report, scratch: Path) -> None:
    trainer = [sys.executable, Path(__file__).parent.parent / "overlap_trainer.py"]
    # Far enough apart that the writer has left the spare core.
    options = ["--run-dir", scratch / "run", "--max-restarts", "0", "--checkpoint-every", "7s"]
    command = [BUILD / "bin/supervise", *options, "--", *trainer]
    times = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    step, fence = min(zip(times["step"], times["fence"], strict=True), key=sum)

    state = {f"layers.{i}.weight": torch.randn(ELEMENTS) * 0.02 for i in range(TENSORS)}
    baseline = min(async_save_stall(state, scratch / "dcp") for _ in range(3))
    report.note("the compute beside the copy", f"{statistics.median(times['compute']) * 1e3:.0f} ms")
    report.note("blocked in step(), and at the fence", f"{step * 1e3:.1f} ms, {fence * 1e3:.1f} ms")
    report.note("dcp.async_save, while it blocks", rate(SIZE, baseline))
    report.at_most("an overlapped snapshot / dcp.async_save", (step + fence) / baseline, 0.1, "x")
