"""what the default settings cost a trainer with 100 MB of state that never fails, side by side with no supervisor"""

import sys
from pathlib import Path

from ddp_runs import Run, ddp_run, supervised
from report import Report
from side_by_side import speed_ratio, steady_malloc

SECONDS = 90
HF_TRAINER = Path(__file__).parent.parent / "hf_trainer.py"


def hf_run(scratch: Path, *, attached: bool) -> Run:
    return Run(scratch, lambda folder: [*(supervised(folder) if attached else ()), sys.executable, HF_TRAINER, folder])


def slowdown(run: Run, baseline: Run) -> float:
    with run, baseline:
        return 100 * (1 / speed_ratio(run, baseline, SECONDS) - 1)


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    noise = slowdown(ddp_run(scratch, "bare"), ddp_run(scratch, "bare"))
    report.note("the method's noise: torchrun against torchrun", f"{noise:.2f}%")
    report.at_most("linked: two ranks of DDP", slowdown(ddp_run(scratch, "worker"), ddp_run(scratch, "bare")), 1, "%")
    attached = slowdown(hf_run(scratch, attached=True), hf_run(scratch, attached=False))
    report.at_most("attached: transformers' Trainer", attached, 1, "%")
