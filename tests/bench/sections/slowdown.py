"""what the default settings cost two ranks of Python DDP that never fail, the best of three alternating runs"""

from pathlib import Path

from ddp_runs import Run
from report import Report, best_of

SECONDS = 25


def seconds_for_a_step(scratch: Path, mode: str) -> float:
    with Run(scratch, mode) as run:
        run.sleep_until(SECONDS)
        return run.seconds_for_a_step()


def measure(report: Report, scratch: Path) -> None:
    best = best_of(3, {mode: lambda mode=mode: seconds_for_a_step(scratch, mode) for mode in ("bare", "worker")})
    report.note("a step under torchrun, saving nothing", f"{best['bare'] * 1e3:.1f} ms")
    report.note("a step under supervise, with the Worker", f"{best['worker'] * 1e3:.1f} ms")
    report.at_most("slowdown", 100 * (best["worker"] / best["bare"] - 1), 2, "%")
