"""Forks the ranks of a program, so that its imports are paid for only once."""

import os
import signal
import socket
import sys
import warnings

import torch
import torch.distributed as dist

DEVICE = os.environ.get("SHARDED_DEVICE", "cpu")


def _run(rank, main):
    sys.stdout.reconfigure(write_through=False, line_buffering=True)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank))
    if DEVICE == "cuda":
        if torch.cuda.device_count() < int(os.environ["WORLD_SIZE"]):  # As in tests/gpu/share-gpu.
            os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo", LOCAL_RANK="0")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    code = main()
    sys.stdout.flush()
    os._exit(code or 0)  # gloo's threads may abort a process whose peers have left first.


def fork(ranks, main):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(probe.getsockname()[1]))
    os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
    torch.multiprocessing.start_processes(_run, (main,), nprocs=ranks, start_method="fork")


def once(name):
    """True for the first process of a test that asks."""
    try:
        os.close(os.open(name, os.O_CREAT | os.O_EXCL))
    except FileExistsError:
        return False
    return True


def die_once(name):
    if once(name):
        os.kill(os.getpid(), signal.SIGKILL)
