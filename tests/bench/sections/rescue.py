"""what one oversized batch and one stray kill cost two ranks of Python DDP, at the time and afterwards"""

import itertools
import statistics
from pathlib import Path

from ddp_runs import ddp_run
from report import Report
from side_by_side import speed_ratio, steady_malloc

SECONDS = 60
OVERSIZED = 30
# The passes take most of a step, as they do in real training, so that doing one again shows.
TRAINER = {"sampled": True, "batch": 256}


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    with ddp_run(scratch, "worker", oversized=OVERSIZED, **TRAINER) as run:
        run.wait_for(lambda: len(run.steps()) > OVERSIZED + 10)
        times = {step: end - begun for (_, begun), (step, end) in itertools.pairwise(run.steps())}
        usual = statistics.median(times.values())
        report.at_most("one oversized batch, in steps' time lost", (times[OVERSIZED] - usual) / usual, 3)
        report.note("rescues, and restarts", f"{len(run.events('rescued'))}, {len(run.events('failure'))}")
        with ddp_run(scratch, "worker", **TRAINER) as calm:
            report.at_least("speed afterwards / an undisturbed run's", speed_ratio(run, calm, SECONDS), 0.98, "x")

    with ddp_run(scratch, "worker", **TRAINER) as run, ddp_run(scratch, "worker", **TRAINER) as calm:
        run.kill_a_rank()
        resumed = run.steps()[-1][1]
        run.wait_for(lambda: run.events("lifted"))
        report.note("after a stray kill, the smaller batch is lifted after", f"{run.steps()[-1][1] - resumed:.0f} s")
        report.at_least("speed from then on / an undisturbed run's", speed_ratio(run, calm, SECONDS), 0.98, "x")
