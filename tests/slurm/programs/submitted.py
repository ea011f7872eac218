"""Functions as a user of submitit writes them."""

import os
import time
from pathlib import Path

import submitit


def fails_once():
    place = submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False)
    if place.rank == 1 and not Path("failed").exists():
        Path("failed").touch()
        raise ConnectionResetError(104, "Connection reset by peer")
    print("waiting", flush=True)
    while not Path("go").exists():
        time.sleep(0.01)
    return place.rank, place.world_size, place.local_rank


def has_a_bug():
    return len(None)


class Counter:
    """It keeps its state in submitit's own way, and finishes only in a requeued job."""

    count = 0

    def __call__(self):
        first = self.count
        while "SLURM_RESTART_COUNT" not in os.environ:
            self.count += 1
            print("counted", self.count, flush=True)
            time.sleep(0.05)
        return first

    def checkpoint(self):
        return submitit.helpers.DelayedSubmission(self)


def returns_when_stopped():
    import supervise

    with supervise.Worker() as worker:
        step = worker.restore()
        while step < 500 and not worker.stopping():
            step += 1
            worker.step()
            print("counted", step, flush=True)
            time.sleep(0 if "SLURM_RESTART_COUNT" in os.environ else 0.2)
        worker.finish()
    return step
