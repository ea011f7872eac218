"""`zoo.py RANKS STEPS [plain] [kill=STEP] [raise=STEP]` trains one small model in each way of sharding it.

It saves the whole state, as PyTorch's own gathering gives it, into begin-STEP.pt and end-STEP.pt.
"""

import functools
import sys

import ranks
import torch
import torch._dynamo
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel as Fsdp1
from torch.distributed.fsdp import ShardingStrategy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import supervise

WORLD, STEPS = map(int, sys.argv[1:3])
OPTIONS = dict(word.partition("=")[::2] for word in sys.argv[3:])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(7, 12), nn.Linear(12, 7)

    def forward(self, x):
        return x + self.down(self.up(x).relu())


class Net(nn.Module):
    """Its rows divide among no number of ranks, and the head has fewer rows than there are ranks."""

    def __init__(self):
        super().__init__()
        self.first, self.block, self.tied = nn.Linear(7, 7), Block(), nn.Linear(7, 7)
        self.head, self.tied.weight = nn.Linear(7, 1), self.first.weight
        self.register_buffer("scale", torch.full((7,), 0.5))

    def forward(self, x):
        return self.head(self.tied(self.block(self.first(x * self.scale))))


def fsdp2(net, mesh):
    fully_shard(net.block, mesh=mesh)
    return fully_shard(net, mesh=mesh)


def tensor_parallel(net, mesh):
    parallelize_module(net.block, mesh, {"up": ColwiseParallel(), "down": RowwiseParallel()})
    return net


def fsdp1(net, **options):
    return Fsdp1(net, device_id=net.scale.device, auto_wrap_policy=ModuleWrapPolicy({Block}), **options)


def setups():
    """By name: the model, its optimizer, and the mesh whose ranks get different samples."""
    inner = 2 if WORLD % 2 == 0 else 1
    line = init_device_mesh(ranks.DEVICE, (WORLD,))
    grid = init_device_mesh(ranks.DEVICE, (WORLD // inner, inner), mesh_dim_names=("outer", "inner"))
    adam = functools.partial(torch.optim.AdamW, lr=0.01, foreach=False)
    zero = functools.partial(ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW, lr=0.01)
    # With shards of one rank, FSDP1 would forget to average over its replicas.
    hybrid = {
        "device_mesh": grid
        if inner > 1
        else init_device_mesh(ranks.DEVICE, (1, WORLD), mesh_dim_names=("outer", "inner")),
        "sharding_strategy": ShardingStrategy.HYBRID_SHARD,
    }
    kinds = {
        "fsdp2": (lambda net: fsdp2(net, line), adam, line),
        "hsdp": (lambda net: fsdp2(net, grid), adam, line),
        "tp": (lambda net: tensor_parallel(net, line), adam, None),
        "twin tp": (lambda net: tensor_parallel(net, grid["inner"]), adam, None),
        "fsdp2 and tp": (lambda net: fsdp2(tensor_parallel(net, grid["inner"]), grid["outer"]), adam, grid["outer"]),
        "fsdp1": (fsdp1, adam, line),
        "fsdp1 with its parameters": (functools.partial(fsdp1, use_orig_params=True), adam, line),
        "hybrid fsdp1": (functools.partial(fsdp1, use_orig_params=True, **hybrid), adam, line),
        "zero": (functools.partial(nn.parallel.DistributedDataParallel, find_unused_parameters=True), zero, line),
    }
    made = {}
    for name, (shard, optimize, mesh) in kinds.items():
        torch.manual_seed(0)
        model = shard(Net().to(ranks.DEVICE))
        made[name] = model, optimize(model.parameters()), mesh
    return made


def gathered(model, optimizer):
    if isinstance(model, Fsdp1):
        weights, states = model.state_dict(), Fsdp1.optim_state_dict(model, optimizer).get("state", {})
        if model._use_orig_params:  # On a CPU, it gathers the second moments over the first.
            states = {key: {"step": one["step"], "exp_avg_sq": one["exp_avg_sq"]} for key, one in states.items()}
    elif isinstance(optimizer, ZeroRedundancyOptimizer):
        optimizer.consolidate_state_dict()
        weights, states = model.module.state_dict(), optimizer.state_dict()["state"] if dist.get_rank() == 0 else {}
    else:
        weights, states = model.state_dict(), optimizer.state_dict()["state"]
    found = {**weights, **{f"state.{key}.{name}": one for key in states for name, one in states[key].items()}}
    return {name: (one.full_tensor() if isinstance(one, DTensor) else one).cpu().clone() for name, one in found.items()}


def show(made, file):
    whole = {name: gathered(model, optimizer) for name, (model, optimizer, _) in made.items()}
    if dist.get_rank() == 0:
        torch.save(whole, file)


@torch.no_grad()
def evaluate(made):
    """This leaves the outermost parameters gathered."""
    for model, *_ in made.values():
        model(torch.ones(2, 7, device=ranks.DEVICE))


def main():
    made, done = setups(), 0
    worker = None if "plain" in OPTIONS else supervise.Worker()
    if worker:
        for name, (model, optimizer, _) in made.items():
            worker.track(name, model, supervise.Layout.DATA_PARALLEL)
            worker.track(f"{name}: optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
        evaluate(made)
        if (done := worker.restore()) and "kill" not in OPTIONS:  # Gathering would mend parameters left stale.
            show(made, f"begin-{done}.pt")
    for step in range(done + 1, STEPS + 1):
        batch = torch.randn(12, 7, generator=torch.Generator().manual_seed(step)).to(ranks.DEVICE)
        if OPTIONS.get("raise") == str(step) and dist.get_rank() == 0 and ranks.once("raised"):
            worker.close()
            raise torch.OutOfMemoryError("CUDA out of memory")
        for model, optimizer, mesh in made.values():
            optimizer.zero_grad()
            own = batch.chunk(mesh.size())[mesh.get_local_rank()] if mesh else batch
            (model(own) - own.sum(1, keepdim=True)).square().mean().backward()
            optimizer.step()
        evaluate(made)
        if worker:
            worker.step()
        if OPTIONS.get("kill") == str(step) and worker:
            worker.evaluate(dist.barrier)
            if dist.get_rank() == WORLD - 1:
                ranks.die_once("killed")
    code = worker.finish() if worker else 0
    show(made, f"end-{STEPS}.pt")
    return code


ranks.fork(WORLD, main)
