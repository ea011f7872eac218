"""what the supervisor itself costs, beside torchrun"""

import contextlib
import os
import resource
import shutil
import signal
import statistics
import struct
import subprocess
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from engine import BUILD
from report import Report

MIB = 1 << 20
PAGE = resource.getpagesize()
# Ten steps a second, of which rank 0 prints every tenth.
WORKER = [BUILD / "tests/bin/toy_trainer", "steps=1000000", "pace=100000", "lockstep=0"]
# Every rank prints a line a second.
WRAPPED = ["bash", "-c", "exec 3<> <(:); echo begins at 0; while :; do read -t 1 -u 3; echo step; done"]
TRAINERS = {"wrapped ranks": WRAPPED, "Workers": WORKER}


def supervise(scratch, ranks):
    return [BUILD / "bin/supervise", "--run-dir", scratch / uuid.uuid4().hex, "-n", str(ranks), "--"]


def torchrun(scratch, ranks):
    return ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", str(ranks), "--no-python"]


def seconds_to_start(launcher):
    """Until the last rank's `date` has read the clock."""
    start = time.time()
    output = subprocess.run([*launcher, "date", "+%s.%N"], check=True, capture_output=True).stdout
    return max(map(float, output.split())) - start


def own_processes(pid):
    """The launcher and its helpers: all of its children but the ranks."""
    children = [
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    helpers = [
        child for child in children if b"\0LOCAL_RANK=" not in b"\0" + Path(f"/proc/{child}/environ").read_bytes()
    ]
    return [pid, *helpers]


def cpu_seconds(pids):
    # This is how Linux names a process's CPU clock.
    return sum(time.clock_gettime((~int(pid) << 3) | 2) for pid in pids)


def anonymous_bytes(pid):
    """Pages that a fork shares are divided between the two."""
    return 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss_Anon:")[1].split()[0])


def file_pages(pid):
    """Those of its program and libraries that it has resident."""
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, _, offset, device, inode = line.split()[:5]
            begin, end = (int(address, 16) // PAGE for address in span.split("-"))
            entries = b"" if inode == "0" else os.pread(pagemap.fileno(), 8 * (end - begin), 8 * begin)
            for index, (entry,) in enumerate(struct.iter_unpack("Q", entries)):
                if entry >> 61 == 0b101:  # Present, and not a private copy.
                    yield device, inode, int(offset, 16) // PAGE + index


class Cost(NamedTuple):
    cpu: float  # Percent of a core.
    memory: float  # MiB. Every resident page counts once and in full, even if ranks or others share it.
    anonymous: float  # The part that the kernel cannot reclaim.

    def __str__(self):
        return f"{self.cpu:.2f}%, {self.memory:.1f} MiB"


@contextlib.contextmanager
def training(launcher, trainer, ranks, scratch):
    log = scratch / "output"
    with log.open("w") as output:
        job = subprocess.Popen([*launcher(scratch, ranks), *trainer], cwd=scratch, stdout=output, stderr=output)
    try:
        while log.read_text().count("begins at") < ranks:
            assert job.poll() is None, log.read_text()
            time.sleep(0.1)
        time.sleep(11)  # Past the closer watch that a new pool gets.
        yield own_processes(job.pid)
    finally:
        job.send_signal(signal.SIGTERM)
        job.wait()


def steady_cost(launcher, trainer, ranks, scratch, seconds=8):
    with training(launcher, trainer, ranks, scratch) as pids:
        before = cpu_seconds(pids)
        time.sleep(seconds)
        cpu = 100 * (cpu_seconds(pids) - before) / seconds
        anonymous = sum(map(anonymous_bytes, pids))
        of_files = PAGE * len({page for pid in pids for page in file_pages(pid)})
        return Cost(cpu, (anonymous + of_files) / MIB, anonymous / MIB)


def median_start(launcher, rounds):
    return 1e3 * statistics.median(seconds_to_start(launcher()) for _ in range(rounds))


def measure(report: Report, scratch: Path) -> None:
    alone = median_start(list, 21)
    report.at_most("start a command", median_start(lambda: supervise(scratch, 1), 21) - alone, 30, " ms")
    for name, trainer in TRAINERS.items():
        cost = steady_cost(supervise, trainer, 8, scratch, seconds=20)
        report.at_most(f"CPU with 8 {name}, helpers included", cost.cpu, 0.5, "%")
        report.at_most(f"memory with 8 {name}, helpers included", cost.memory, 32, " MiB")
        report.note("the part of it that cannot be reclaimed", f"{cost.anonymous:.1f} MiB")

    if shutil.which("torchrun"):
        report.note("torchrun: start a command", f"{median_start(lambda: torchrun(scratch, 1), 3) - alone:.0f} ms")
        report.note("torchrun: with 8 wrapped ranks", str(steady_cost(torchrun, WRAPPED, 8, scratch)))

    starts = {ranks: median_start(lambda ranks=ranks: supervise(scratch, ranks), 3) for ranks in (32, 256)}
    report.note("start 32 ranks, and 256", f"{starts[32]:.0f} ms, {starts[256]:.0f} ms")
    report.at_most("time to start, for each rank: 256 ranks / 32", starts[256] / starts[32] / 8, 1.5, "x")
    for name, trainer in TRAINERS.items():
        few, many = (steady_cost(supervise, trainer, ranks, scratch) for ranks in (32, 256))
        report.note(f"32 {name}", str(few))
        report.note(f"256 {name}", str(many))
        report.at_most("CPU for each rank: 256 / 32", many.cpu / few.cpu / 8, 1.5, "x")
        report.at_most("memory for each rank: 256 / 32", many.memory / few.memory / 8, 1.5, "x")
