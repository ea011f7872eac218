"""what the default settings cost a trainer with 100 MB of state that never fails, side by side with no supervisor"""

import sys
from pathlib import Path

from ddp_runs import Run, ddp_run, supervised
from report import Report
from side_by_side import speed_ratio, steady_malloc

SECONDS = 90
# So many steps of an attempt get a record whatever that costs.
FREE_RECORDS = 1000
HF_TRAINER = Path(__file__).parent.parent / "hf_trainer.py"


def hf_run(scratch: Path, *, attached: bool) -> Run:
    return Run(scratch, lambda folder: [*(supervised(folder) if attached else ()), sys.executable, HF_TRAINER, folder])


def slowdown(run: Run, baseline: Run) -> float:
    return 100 * (1 / speed_ratio(run, baseline, SECONDS) - 1)


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    with ddp_run(scratch, "bare") as one, ddp_run(scratch, "bare") as other:
        report.note("the method's noise: torchrun against torchrun", f"{slowdown(one, other):.2f}%")
    with ddp_run(scratch, "worker") as run, ddp_run(scratch, "bare") as baseline:
        report.at_most(f"linked: two ranks of DDP, in the first {SECONDS} s", slowdown(run, baseline), 1, "%")
        while len(run.steps()) < FREE_RECORDS:
            speed_ratio(run, baseline, 1)
        report.at_most(f"the same from step {FREE_RECORDS:,} on", slowdown(run, baseline), 1, "%")
    with hf_run(scratch, attached=True) as run, hf_run(scratch, attached=False) as baseline:
        report.at_most("attached: transformers' Trainer", slowdown(run, baseline), 1, "%")
