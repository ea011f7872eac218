"""Compares the speed of two runs finely enough to show 1%, on a machine whose own speed drifts by more than that.

The runs train at the same time, each with all its processes on one core, so what a supervisor and its writer use is
taken from their own trainer. They swap cores twice a second, so both meet the same disturbances.
"""

import bisect
import contextlib
import os
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

from ddp_runs import Run

STRETCH = 0.5
# A process may be a percent faster or slower than its twin for as long as it lives, so several pairs are started.
PAIRS, SECONDS = 6, 20


@contextlib.contextmanager
def steady_malloc() -> Iterator[None]:
    """For the runs started inside. Otherwise chance decides how often glibc returns a process's memory to the kernel,
    and two runs of one program differ by several percent for as long as they live."""
    with mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="4000000000", MALLOC_TRIM_THRESHOLD_="4000000000"):
        yield


def threads_under(pid: int) -> list[int]:
    found = []
    for task in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            children = (task / "children").read_text().split()
            found += [int(task.name), *(one for child in children for one in threads_under(int(child)))]
    return found


def pin(run: Run, core: int) -> None:
    for thread in threads_under(run.process.pid):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, {core})


def steps_at(run: Run, moment: float) -> float:
    """With the fraction of the step that was under way."""
    steps = run.steps()
    later = bisect.bisect([end for _, end in steps], moment)
    (step, begun), (_, ended) = steps[later - 1 : later + 1]
    return step + (moment - begun) / (ended - begun)


def speed_ratio(run: Run, baseline: Run) -> float:
    cores = sorted(os.sched_getaffinity(0))[:2]
    start = time.monotonic() + 2 * STRETCH
    while min(one.steps()[-1][1] for one in (run, baseline)) < start + SECONDS:
        cores.reverse()
        for one, core in zip((run, baseline), cores, strict=True):
            pin(one, core)
        time.sleep(STRETCH)
    ours, theirs = (steps_at(one, start + SECONDS) - steps_at(one, start) for one in (run, baseline))
    return ours / theirs


def mean_speed_ratio(
    start: Callable[[], Run], start_baseline: Callable[[], Run], prepare: Callable[[Run], object] = lambda _: None
) -> tuple[float, float]:
    """With its standard error. `prepare` is given each run of `start`, and returns when it is time to measure."""
    ratios = []
    for pair in range(PAIRS):
        with contextlib.ExitStack() as stack:
            # They take turns to go first, since the second starts up on a busy machine.
            if pair % 2:
                baseline, run = stack.enter_context(start_baseline()), stack.enter_context(start())
            else:
                run, baseline = stack.enter_context(start()), stack.enter_context(start_baseline())
            prepare(run)
            ratios.append(speed_ratio(run, baseline))
    return statistics.mean(ratios), statistics.stdev(ratios) / PAIRS**0.5
