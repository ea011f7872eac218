"""what the start-up hook costs programs that are no trainers, and what observing costs a trainer"""

import json
import subprocess
import sys
from pathlib import Path

from engine import BUILD
from report import Report

# It runs under the supervisor, and starts each program in turn with and without the variables of the hook.
STARTS = """
import json, os, statistics, subprocess, sys, time
plain = {name: value for name, value in os.environ.items() if not name.startswith(("SUPERVISE_", "PYTHONPATH"))}
def seconds(program, variables):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)
    return time.perf_counter() - start
delays = [[seconds(one, os.environ) - seconds(one, plain) for _ in range(400)] for one in ("pass", "import argparse")]
print(json.dumps([statistics.median(delay) for delay in delays]))
"""
# Between its measured updates the observer works only in optimizer.step(), so an empty one shows all of its cost.
STEPS = """
import json, timeit, torch
torch.set_num_threads(1)
model = torch.nn.TransformerEncoderLayer(128, 4, 512, batch_first=True)
optimizer, batch = torch.optim.AdamW(model.parameters()), torch.randn(8, 32, 128)
def step():
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
whole = min(timeit.repeat(step, number=10, repeat=10)) / 10
print(json.dumps([whole, min(timeit.repeat(optimizer.step, number=1000, repeat=20)) / 1000]))
"""


def figures(program, launcher=()):
    done = subprocess.run([*launcher, sys.executable, "-c", program], check=True, capture_output=True)
    return json.loads(done.stdout)


def measure(report: Report, scratch: Path) -> None:
    supervise = [BUILD / "bin/supervise", "--fresh", "--run-dir", scratch / "run", "--"]
    for name, delay in zip(("a Python program", "one that imports argparse"), figures(STARTS, supervise), strict=True):
        report.at_most(f"later start of {name}", 1e3 * delay, 5, " ms")

    (step, alone), (_, observed) = figures(STEPS), figures(STEPS, supervise)
    report.note("observing a step", f"{1e6 * (observed - alone):.1f} µs, of a step of {1e3 * step:.1f} ms")
    report.at_most("its share of that step", 100 * (observed - alone) / step, 0.5, "%")
