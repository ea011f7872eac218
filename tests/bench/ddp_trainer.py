"""`ddp_trainer.py FOLDER worker|bare|SECONDS` trains until it is killed, with 100 MB of state.

It saves through the Worker, not at all, or with torch.save every so many seconds. Rank 0 appends each step's number and
the time of its end to FOLDER/steps, and each rank writes its process id.
"""

import itertools
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder, mode = Path(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo")
rank = dist.get_rank()
(folder / f"pid-{rank}").write_text(str(os.getpid()))
layers = [layer for _ in range(8) for layer in (torch.nn.Linear(1024, 1024), torch.nn.LayerNorm(1024))]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, done = torch.optim.AdamW(model.parameters()), 0

if mode == "worker":
    import supervise

    worker = supervise.Worker()
    worker.track("model", model, supervise.Layout.DATA_PARALLEL)
    worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
    done = worker.restore()
elif (folder / "last.pt").exists():
    saved = torch.load(folder / "last.pt")
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    done = saved["step"]


def save(step):
    start = time.monotonic()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, folder / "next.pt")
    (folder / "next.pt").replace(folder / "last.pt")
    with (folder / "saves").open("a") as saves:
        print(time.monotonic() - start, file=saves)


with (folder / "steps").open("a", buffering=1) as log:
    last_save = time.monotonic()
    for step in itertools.count(done + 1):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(torch.randn(32, 1024)), torch.randn(32, 1024))
        loss.backward()
        optimizer.step()
        if rank == 0:
            print(step, time.monotonic(), file=log)
        if mode == "worker":
            worker.step(loss)
            if worker.stopping():
                os._exit(worker.finish())
        elif mode != "bare" and rank == 0 and time.monotonic() - last_save > float(mode):
            save(step)
            last_save = time.monotonic()
