"""A trainer on one thread with 1 GiB of state. It prints as JSON how long each of its snapshots kept it waiting."""

import json
import sys

import torch
from report import timed

import supervise

SNAPSHOTS = 5


class State:
    def __init__(self):
        self.tensors = {f"layers.{i}.weight": torch.randn(1 << 20) * 0.02 for i in range(256)}
        self.saves = 0

    def state_dict(self):
        self.saves += 1
        return self.tensors

    def load_state_dict(self, _):
        raise AssertionError("the timed run was restarted")


def compute():
    for weight in state.tensors.values():
        batch @ weight.view(1024, 1024)


def update():
    for weight in state.tensors.values():
        weight.mul_(0.999)


torch.set_num_threads(1)
worker, state, batch = supervise.Worker(), State(), torch.randn(128, 1024)
worker.track("state", state, supervise.Layout.DATA_PARALLEL)
worker.restore()
worker.step()
times = {"step": [], "fence": [], "compute": []}
in_step = None
while len(times["step"]) < SNAPSHOTS:
    rest = [timed(compute), timed(worker.fence)]
    update()
    if in_step is not None:
        for name, seconds in zip(["step", "compute", "fence"], [in_step, *rest], strict=True):
            times[name].append(seconds)
    saves, in_step = state.saves, timed(worker.step)
    in_step = in_step if state.saves > saves else None
print(json.dumps(times))
sys.exit(worker.finish())
