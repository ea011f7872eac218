"""`two_ranks.py MODULE SCRIPT ARGUMENT...` runs a script on two forked ranks, so that MODULE is imported only once."""

import importlib
import os
import runpy
import socket
import sys
import time

import torch.multiprocessing


def hold_in(number):
    """That step does not end until the file `go` exists."""
    worker_class = importlib.import_module("supervise").Worker
    restore, step, done = worker_class.restore, worker_class.step, 0

    def counting_restore(worker):
        nonlocal done
        done = restore(worker)
        return done

    def holding_step(worker, loss=None):
        nonlocal done
        done += 1
        if done == number and not os.path.exists("go"):
            print("held")
            while not os.path.exists("go"):
                time.sleep(0.01)
        step(worker, loss)

    worker_class.restore, worker_class.step = counting_restore, holding_step


def run(rank):
    if "HELD_AT" in os.environ:
        hold_in(int(os.environ["HELD_AT"]))
    # The ranks share one pipe, so each line must be one write.
    sys.stdout.reconfigure(write_through=False, line_buffering=True)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    os.write(1, f"rank {rank} is process {os.getpid()}\n".encode())
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    importlib.import_module(sys.argv[1])
    del sys.argv[:2]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", GROUP_RANK="0", TORCHELASTIC_RUN_ID="test")
    torch.multiprocessing.start_processes(run, nprocs=2, start_method="fork")
