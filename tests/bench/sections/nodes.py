"""what coordinating a restart costs as nodes are added, with all of them on this machine"""

import json
import os
import signal
import socket
import statistics
import subprocess
import time
from pathlib import Path

from engine import BUILD
from report import Report

KILLS = 7
# Each rank says when it has started, on one pipe for all.
RANK = 'echo "$RANK $$" && exec sleep 1000'


def cpu_seconds(pid: int) -> float:
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def restarts(run_dir: Path, nodes: int) -> tuple[float, float]:
    """The median time from a kill on the last node until every rank runs again, and node 0's CPU time for it."""
    options = ["--run-dir", run_dir, "--no-adapt", "--max-restarts", KILLS, "-n", 1]
    options += ["--nnodes", nodes, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    near, far = os.pipe()
    jobs = [
        subprocess.Popen(
            [str(word) for word in (BUILD / "bin/supervise", *options, "--node-rank", node, "--", "sh", "-c", RANK)],
            stdout=far,
            stderr=subprocess.DEVNULL,
        )
        for node in range(nodes)
    ]
    os.close(far)
    walls, cpus = [], []
    with open(near) as lines:

        def pool() -> dict[str, str]:
            return dict(lines.readline().split()[-2:] for _ in range(nodes))

        try:
            pids = pool()
            for _ in range(KILLS):
                time.sleep(0.3)
                start, cpu = time.perf_counter(), cpu_seconds(jobs[0].pid)
                os.kill(int(pids[str(nodes - 1)]), signal.SIGKILL)
                pids = pool()
                walls.append(time.perf_counter() - start)
                cpus.append(cpu_seconds(jobs[0].pid) - cpu)
        finally:
            for job in jobs:
                job.terminate()
            for job in jobs:
                job.wait()
    events = [json.loads(line) for line in (run_dir / "events.jsonl").read_text().splitlines()]
    assert sum(event["event"] == "failure" for event in events) == KILLS
    return statistics.median(walls), statistics.median(cpus)


def measure(report: Report, scratch: Path) -> None:
    figures = {nodes: restarts(scratch / str(nodes), nodes) for nodes in (2, 4, 8, 16, 32, 64)}
    for nodes, (wall, cpu) in figures.items():
        report.note(
            f"{nodes} nodes: kill to all ranks running; node 0's CPU", f"{wall * 1e3:.0f} ms; {cpu * 1e3:.1f} ms"
        )
    for index, name in enumerate(("time", "node 0's CPU")):
        report.at_most(
            f"{name} for each node, at 64 nodes / at 8", figures[64][index] / 8 / figures[8][index], 1.5, "x"
        )
    slope, intercept = statistics.linear_regression(list(figures), [cpu for _, cpu in figures.values()])
    report.note("node 0's CPU at 1,024 nodes, by a straight line", f"{(intercept + slope * 1024) * 1e3:.0f} ms")
