"""`ddp_trainer.py FOLDER worker|bare|SECONDS [JSON]` trains a perceptron of 12.6 MB of state for each layer.

It saves through the Worker, not at all, or with torch.save every so many seconds. Rank 0 appends each step's number and
the time of its end to FOLDER/steps, and the seconds of its update to FOLDER/updates. Each rank writes its process id.
With `sampled`, a Sampler deals the batches and accumulate() runs them; in the step `oversized`, rank 0 is then refused
the memory for over half of its batch.
So many `empty_steps`, which do no work and are not logged, follow the first.
"""

import hashlib
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

folder, mode = Path(sys.argv[1]), sys.argv[2]
options = {"layers": 8, "batch": 32, "steps": 10**9, "sampled": False, "oversized": 0, **json.loads(sys.argv[3])}
dist.init_process_group("gloo")
rank, batch = dist.get_rank(), options["batch"]
(folder / f"pid-{rank}").write_text(str(os.getpid()))
torch.manual_seed(rank)
layers = [layer for _ in range(options["layers"]) for layer in (torch.nn.Linear(1024, 1024), torch.nn.LayerNorm(1024))]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer, done = torch.optim.AdamW(model.parameters()), 0

if mode == "worker":
    import supervise

    worker = supervise.Worker()
    worker.track("model", model, supervise.Layout.DATA_PARALLEL)
    worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
    if options["sampled"]:
        sampler = supervise.Sampler(worker, samples=10**6, global_batch=batch * worker.ranks)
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


def mean_loss(samples):
    output = model(torch.randn(len(samples), 1024))
    if (step, rank) == (options["oversized"], 0) and len(samples) > batch // 2:
        torch.empty(1 << 60)  # As late as it can be, so that the whole forward pass is in vain.
    return torch.nn.functional.mse_loss(output, torch.randn(len(samples), 1024))


with (folder / "steps").open("a", buffering=1) as log, (folder / "updates").open("a", buffering=1) as updates:
    last_save = time.monotonic()
    for step in range(done + 1, options["steps"] + 1):
        optimizer.zero_grad()
        if options["sampled"]:
            loss = worker.accumulate(sampler.next(), mean_loss)
        else:
            (loss := mean_loss(range(batch))).backward()
        update_began = time.monotonic()
        optimizer.step()
        if rank == 0:
            print(time.monotonic() - update_began, file=updates)
            print(step, time.monotonic(), file=log)
        if mode == "worker":
            worker.step(loss)
            for _ in range(options.pop("empty_steps", 0)):
                worker.fence()
                worker.step(loss)
            if worker.stopping():
                os._exit(worker.finish())
        elif mode != "bare" and rank == 0 and time.monotonic() - last_save > float(mode):
            save(step)
            last_save = time.monotonic()

if rank == 0:
    print("weights", hashlib.sha256(b"".join(one.detach().numpy().tobytes() for one in model.parameters())).hexdigest())
os._exit(worker.finish() if mode == "worker" else 0)
