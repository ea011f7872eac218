"""a report on a million steps"""

import subprocess
from pathlib import Path

from engine import BUILD
from report import Report, best_of, timed


def measure(report: Report, scratch: Path) -> None:
    supervise = BUILD / "bin/supervise"
    run_dir, page = scratch / "run", scratch / "report.html"
    trainer = [BUILD / "tests/bin/toy_trainer", "steps=1000000", "pace=0", "at=step:600000:0:kill"]
    command = [supervise, "--run-dir", run_dir, "--checkpoint-every", "1000", "--", *trainer]
    subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    write = [supervise, "report", run_dir, page]
    seconds = best_of(3, {"report": lambda: timed(lambda: subprocess.run(write, check=True, capture_output=True))})
    report.at_most("supervise report", seconds["report"], 1, " s")
    report.at_most("the page", page.stat().st_size / 1024, 400, " KiB")
    report.note("its samples", f"{sum(path.stat().st_size for path in run_dir.glob('*/*/samples.jsonl')) >> 10} KiB")
