"""`long_samples.py JSON` is a plain loop, alone or with DDP, in which the allocator really refuses some passes.

`refuse` lists [step, rank, place, most rows that fit], and `faults` lists [step, rank, what happens once]. The weights
go to the file that `out` names.
"""

import contextlib
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import supervise

SAME = supervise.Layout.DATA_PARALLEL
ROOM = 16 << 30


def limit_address_space():
    limit = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + ROOM
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def allocate(rows, fitting):
    torch.empty(int(rows * ROOM / (fitting + 0.5)), dtype=torch.uint8)


def main(out="weights.pt", steps=12, refuse=(), faults=(), width=16, dropout=0.0, quirk="", unused=False):
    worker, step = supervise.Worker(), 0
    torch.set_num_threads(1)
    torch.manual_seed(0)
    data = torch.randn(64, 8)

    def need(place, rows):
        for at, rank, where, fitting in refuse:
            if (at, rank, where) == (step, worker.rank, place):
                allocate(rows, fitting)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.table = nn.Linear(8, width), nn.Embedding(64, width, max_norm=quirk == "renorm" or None)
            self.last = nn.Sequential(nn.Dropout(dropout), nn.Linear(width, width), nn.Linear(width, 1))
            self.register_buffer("scale", torch.ones(()))

        def forward(self, rows, indices):
            hidden = self.first(rows) + self.table(indices)
            if hidden.requires_grad:
                hidden.register_hook(lambda _: need("late in backward", len(rows)))
            need("forward", len(rows))
            return self.last(hidden.tanh()) * self.scale

    model = parallel = Model()
    torch.manual_seed(1 + worker.rank)
    if worker.ranks > 1:
        dist.init_process_group("gloo")
        # Older releases of DDP do not hide from the version counter that they broadcast the buffers.
        torch.autograd._unsafe_preserve_version_counter = lambda _: contextlib.nullcontext()
        parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=unused)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.9)
    sampler = supervise.Sampler(worker, samples=64, global_batch=8 * worker.ranks, micro_batch=4)
    for name, part in {"model": parallel, "optimizer": optimizer, "scheduler": scheduler}.items():
        worker.track(name, part, SAME)
    updates = sampler.loader([{"rows": row, "indices": index} for index, row in enumerate(data)])

    def forward(batch):
        if quirk == "scales its batch":
            batch["rows"] *= 0.5
        predicted = parallel(batch["rows"], batch.pop("indices"))
        need("loss", len(predicted))
        if quirk == "gathers":
            dist.all_reduce(torch.zeros(1))
        errors = (predicted - batch["rows"][:, :1]).square()
        loss = errors[batch["rows"][:, 1] > -0.5].mean() if quirk == "masks" else errors.mean()
        loss.register_hook(lambda _: need("early in backward", len(predicted)))
        return loss

    def strike():
        for at, rank, what in faults:
            if (at, rank) != (step, worker.rank) or Path(f"struck-{at}").exists():
                continue
            Path(f"struck-{at}").touch()
            if what == "swap":  # As for an evaluation with averaged weights.
                for weight in model.parameters():
                    weight.data.mul_(0.5)
            if what == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            while what == "hang":
                time.sleep(1)
            raise ValueError("the label is out of range")

    limit_address_space()
    for step in range(worker.restore() + 1, steps + 1):  # noqa: B007
        optimizer.zero_grad()
        update = next(updates)
        model.table(update[0][0]["indices"])
        strike()
        loss = worker.accumulate(update, forward)
        optimizer.step()
        scheduler.step()
        worker.step(loss)

    def evaluate():
        def error(batch):
            need("evaluation", len(batch[0]))
            return model(*batch).square().sum().item()

        with torch.no_grad():
            return sum(worker.in_pieces((data, torch.arange(64)), error))

    error = worker.evaluate(evaluate)
    worker.finish()
    if worker.rank == 0:
        torch.save({**model.state_dict(), "error": torch.tensor(error)}, out)
    if worker.ranks > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
