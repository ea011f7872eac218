"""what the default settings cost a trainer with 100 MB of state that never fails, side by side with no supervisor"""

import sys
from collections.abc import Callable
from pathlib import Path

from ddp_runs import Run, ddp_run, supervised
from report import Report
from side_by_side import mean_speed_ratio, steady_malloc

# The first 1,000 steps of an attempt get a record whatever that costs. Empty steps use up most of them.
EMPTY_STEPS, REAL_STEPS = 940, 65
HF_TRAINER = Path(__file__).parent.parent / "hf_trainer.py"


def hf_run(scratch: Path, *, attached: bool) -> Run:
    return Run(scratch, lambda folder: [*(supervised(folder) if attached else ()), sys.executable, HF_TRAINER, folder])


def slowdown(start: Callable[[], Run], start_baseline: Callable[[], Run], after_step: int = 0) -> tuple[float, str]:
    """In percent: the mean of the pairs, and its standard error as text."""
    ratio, error = mean_speed_ratio(start, start_baseline, lambda run: run.wait_for_steps(after_step))
    return 100 * (1 / ratio - 1), f"± {100 * error:.2f}"


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    def bare() -> Run:
        return ddp_run(scratch, "bare")

    mean, error = slowdown(bare, bare)
    report.note(f"the method's noise: torchrun against torchrun ({error})", f"{mean:.2f}%")
    mean, error = slowdown(lambda: ddp_run(scratch, "worker"), bare)
    report.at_most(f"linked: two ranks of DDP, in their first steps ({error})", mean, 1, "%")
    mean, error = slowdown(lambda: ddp_run(scratch, "worker", empty_steps=EMPTY_STEPS), bare, REAL_STEPS)
    report.at_most(f"the same from step 1,000 on ({error})", mean, 1, "%")
    mean, error = slowdown(lambda: hf_run(scratch, attached=True), lambda: hf_run(scratch, attached=False))
    report.at_most(f"attached: transformers' Trainer ({error})", mean, 1, "%")
