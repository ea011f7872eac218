"""what --mirror costs a trainer with 100 MB of state and a checkpoint every 2 s, given a core for the mirror"""

import contextlib
import json
import os
import shutil
import signal
import statistics
import time
from pathlib import Path

from ddp_runs import Run, ddp_run
from report import Report
from side_by_side import steady_malloc, steps_at, threads_under

CHECKPOINT_EVERY = "2s"
STRETCH, ROUNDS = 4, 12
COUNTED_CHECKPOINTS = 10


def mirrored_run(scratch: Path, location: str) -> Run:
    return ddp_run(scratch, "worker", "--mirror", location, "--checkpoint-every", CHECKPOINT_EVERY)


def mirror_process(run: Run) -> int:
    children = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children").read_text().split()
    return next(int(pid) for pid in children if Path(f"/proc/{pid}/comm").read_text().startswith("supervise-mirr"))


def cpu_seconds(pid: int) -> float:
    """With that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def give_mirror_a_core(run: Run) -> None:
    training, spare = sorted(os.sched_getaffinity(0))[:2]
    mirror = set(threads_under(mirror_process(run)))
    for thread in threads_under(run.process.pid):
        with contextlib.suppress(OSError):
            os.sched_setaffinity(thread, {spare if thread in mirror else training})


def steps_in_a_stretch(run: Run, *, mirroring: bool) -> float:
    for thread in threads_under(mirror_process(run)):
        with contextlib.suppress(OSError):
            os.kill(thread, signal.SIGCONT if mirroring else signal.SIGSTOP)
    start = time.monotonic()
    time.sleep(STRETCH)
    run.wait_for(lambda: run.steps()[-1][1] > start + STRETCH)
    return steps_at(run, start + STRETCH) - steps_at(run, start)


def measure_slowdown(report: Report, scratch: Path, name: str, location: str) -> None:
    """Two runs side by side would leave the mirror no core, so one run's mirror is paused for half of the time. It then
    catches up, which makes it work harder while it is measured than it otherwise would."""
    with mirrored_run(scratch, location) as run:
        run.wait_for(lambda: run.events("checkpoint"))
        give_mirror_a_core(run)
        cpu_before, slowdowns = cpu_seconds(mirror_process(run)), []
        for _ in range(ROUNDS):
            # This order cancels a steady drift in the machine's speed.
            steps = [steps_in_a_stretch(run, mirroring=on) for on in (True, False, False, True)]
            slowdowns.append(100 * ((steps[1] + steps[2]) / (steps[0] + steps[3]) - 1))
        share = (cpu_seconds(mirror_process(run)) - cpu_before) / (2 * ROUNDS * STRETCH)
    error = statistics.stdev(slowdowns) / ROUNDS**0.5
    report.at_most(f"slowdown from a mirror {name} (± {error:.2f})", statistics.mean(slowdowns), 1, "%")
    report.note("the mirror's use of its core meanwhile", f"{share:.0%}")


def measure_bytes(report: Report, scratch: Path) -> None:
    with mirrored_run(scratch, str(scratch / "counted")) as run:
        run.wait_for(lambda: len(run.events("checkpoint")) >= COUNTED_CHECKPOINTS)
        while True:
            checkpoints = run.events("checkpoint")
            step = json.loads((run.folder / "run/supervise-mirror.json").read_text())["step"]
            # All that its process has written, so indexes, pieces of the journal and failed tries count too.
            written = int(Path(f"/proc/{mirror_process(run)}/io").read_text().split()[3])
            if step == checkpoints[-1]["snapshot"]["step"] and checkpoints == run.events("checkpoint"):
                break
            time.sleep(0.05)
    stored = sum(checkpoint["stored_bytes"] for checkpoint in checkpoints)
    report.at_most("bytes uploaded, over bytes newly stored", written / stored, 1.02)
    report.note(f"the difference, in {len(checkpoints)} checkpoints of {stored >> 20} MiB", f"{written - stored} B")


@steady_malloc()
def measure(report: Report, scratch: Path) -> None:
    measure_bytes(report, scratch)
    measure_slowdown(report, scratch, "in a folder", str(scratch / "folder"))
    if shutil.which("rclone"):
        measure_slowdown(report, scratch, "through rclone", f":local:{scratch}/remote")
    else:
        report.note("slowdown from a mirror through rclone", "rclone is not on PATH")
