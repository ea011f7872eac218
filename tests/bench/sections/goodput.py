"""the useful share of wall time: two ranks of Python DDP and a kill every 30 s"""

import math
import shutil
import statistics
from pathlib import Path

from ddp_runs import NVRX, TORCHRUN, Run, ddp_run
from report import Report

PERIOD = 30
# Once in a run, the standbys make their imports.
START_UP = 15


def pace(run: Run, kills: int) -> float:
    """The steps gained, at the run's own median time for one, over the wall time. So the machine's drift cancels."""
    run.start_after(START_UP)
    for kill in range(kills):
        run.sleep_until((kill + 0.5) * PERIOD)
        run.kill_a_rank()
    run.sleep_until(max(kills, 1) * PERIOD)
    return run.median_step() / run.seconds_for_a_step()


def measure(report: Report, scratch: Path) -> None:
    for size, layers, target in (("100 MB", 8, 97), ("1 GiB", 85, 95)):
        with ddp_run(scratch, "bare", layers=layers) as run:
            undisturbed = min(pace(run, 0), 1)
            report.note(f"{size}: a step, with no kill and no saving", f"{run.median_step() * 1e3:.0f} ms")
        with ddp_run(scratch, "0", layers=layers) as run:
            save = statistics.median(map(float, (run.folder / "saves").read_text().split()))
        # Young's formula: it balances the time spent saving against the time lost with each kill.
        interval = math.sqrt(2 * save * PERIOD)
        report.note("the best interval for the script's own saves", f"{interval:.1f} s, of {save:.2f} s each")
        for name, peer in (("torchrun", TORCHRUN), ("NVRx's ft_launcher", NVRX)):
            if not shutil.which(peer[0]):
                report.note(name, "not on PATH")
                continue
            with ddp_run(scratch, str(interval), peer=peer, layers=layers) as run:
                report.note(name, f"{100 * pace(run, 3) / undisturbed:.1f}%")
        with ddp_run(scratch, "worker", "--standby", "--no-adapt", layers=layers) as run:
            report.at_least("supervise --standby", 100 * pace(run, 6) / undisturbed, target, "%")
