"""what one oversized batch and one stray kill cost two ranks of Python DDP, at the time and afterwards"""

import itertools
import statistics
from pathlib import Path

from ddp_runs import Run, ddp_run
from report import Report
from side_by_side import mean_speed_ratio, steady_malloc

OVERSIZED = 30
# The passes take most of a step, as they do in real training, so that doing one again shows.
TRAINER = {"sampled": True, "batch": 256}


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    def calm() -> Run:
        return ddp_run(scratch, "worker", **TRAINER)

    def oversized() -> Run:
        return ddp_run(scratch, "worker", oversized=OVERSIZED, **TRAINER)

    def kill_and_wait_for_lift(run: Run) -> None:
        run.kill_a_rank()
        run.wait_for(lambda: run.events("lifted"))

    with oversized() as run:
        run.wait_for_steps(OVERSIZED + 10)
        times = {step: end - begun for (_, begun), (step, end) in itertools.pairwise(run.steps())}
        usual = statistics.median(times.values())
        report.at_most("one oversized batch, in steps' time lost", (times[OVERSIZED] - usual) / usual, 3)
        report.note("rescues, and restarts", f"{len(run.events('rescued'))}, {len(run.events('failure'))}")
    ratio, error = mean_speed_ratio(oversized, calm, lambda run: run.wait_for_steps(OVERSIZED))
    report.at_least(f"speed afterwards / an undisturbed run's (± {error:.3f})", ratio, 0.98, "x")
    ratio, error = mean_speed_ratio(calm, calm, kill_and_wait_for_lift)
    report.at_least(f"the same after a stray kill and its lift (± {error:.3f})", ratio, 0.98, "x")
