"""`dcp_user.py RANKS save|load` uses torch.distributed.checkpoint as its tutorial does, but with our store."""

import sys

import ranks
import torch
import torch._dynamo
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import supervise.dcp


def main():
    torch.manual_seed(int(sys.argv[1]))
    model = nn.Sequential(nn.Linear(7, 110), nn.ReLU(), nn.Linear(110, 1))
    for module in (model[0], model):
        fully_shard(module, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters())

    def state(note=""):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "note": note, "count": torch.tensor(len(note))}

    if sys.argv[2] == "save":
        planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
        for step in range(10, 90, 10):
            model(torch.randn(4, 7)).square().mean().backward()
            optimizer.step()
            options = {
                "storage_writer": supervise.dcp.Writer("store", step=step, keep=supervise.Keep(last=1)),
                "planner": planner,
            }
            dcp.save(state(f"at {step}"), **options) if step % 20 else dcp.async_save(
                state(f"at {step}"), **options
            ).result()
        found = {"note": "at 80"}
    else:
        dcp.load(found := state(), storage_reader=(reader := supervise.dcp.Reader("store")))
        set_state_dict(model, optimizer, model_state_dict=found["model"], optim_state_dict=found["optimizer"])
        assert (reader.step, found["count"]) == (80, 5)
    weights, moments = get_state_dict(model, optimizer, options=StateDictOptions(full_state_dict=True))
    if dist.get_rank() == 0:
        torch.save({"model": weights, "optimizer": moments, "note": found["note"]}, f"{sys.argv[2]}.pt")


ranks.fork(int(sys.argv[1]), main)
