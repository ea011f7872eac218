"""`fsdp_trainer.py save|load DCP_FOLDER` times one round with 1 GiB of weights and moments under FSDP2.

Rank 0 prints a line of JSON, with the greatest figure of any rank.
"""

import json
import os
import re
import shutil
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from engine import evict
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import supervise

ACTION, FOLDER = sys.argv[1], Path(sys.argv[2])
WIDTH, HIDDEN, LAYERS = 1024, 2730, 16
figures: dict[str, float] = {}


def counter(file: str, field: str, pid: int | str = "self") -> int:
    return int(re.findall(rf"^{field}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)[0])


def greatest(value: float) -> float:
    dist.all_reduce(tensor := torch.tensor(value, dtype=torch.float64), dist.ReduceOp.MAX)
    return tensor.item()


def measure(name: str, action: Callable[[], object]) -> object:
    """Keeps the least time of any call with this name, and the memory and reads of the last."""
    dist.barrier()
    Path("/proc/self/clear_refs").write_text("5")
    resident, read, start = counter("status", "VmRSS"), counter("io", "rchar"), time.perf_counter()
    result = action()
    seconds, read = time.perf_counter() - start, counter("io", "rchar") - read
    figures[f"{name} memory"] = (counter("status", "VmHWM") - resident) * 1024
    figures[f"{name} read"] = read / own_bytes()
    figures[name] = min(figures.get(name, 1e9), greatest(seconds))
    return result


def own_bytes() -> int:
    return 3 * sum(weight.to_local().nbytes for weight in model.parameters())


def update() -> None:
    for weight in model.parameters():
        weight.grad = torch.empty_like(weight)
        weight.grad.to_local().normal_(std=1e-3)
    optimizer.step()
    optimizer.zero_grad()


def dcp_state() -> dict[str, object]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def save() -> None:
    worker.restore()
    planner = dcp.DefaultSavePlanner(enable_plan_caching=True)
    for _ in range(4):
        update()
        worker.step()
        measure("snapshot", lambda: worker.evaluate(lambda: None))
        state = dcp_state()
        measure("async_save", lambda: dcp.async_save(state, checkpoint_id=FOLDER, planner=planner)).result()  # noqa: B023
        if dist.get_rank() == 0:
            shutil.rmtree(FOLDER)
    update()
    worker.step()
    state = dcp_state()
    os.sync()
    measure("dcp.save", lambda: dcp.save(state, checkpoint_id=FOLDER, planner=planner))
    os.sync()
    measure("durable", worker.finish)
    siblings = Path(f"/proc/{os.getppid()}/task/{os.getppid()}/children").read_text().split()
    (writer,) = (pid for pid in siblings if Path(f"/proc/{pid}/comm").read_text().startswith("supervise-write"))
    figures["writer memory"] = counter("status", "VmHWM", writer) * 1024


def load() -> None:
    update()  # Both load into moments that exist.
    state = dcp_state()
    evict(*FOLDER.iterdir(), *Path("run/checkpoints").iterdir())
    measure("dcp.load", lambda: dcp.load(state, checkpoint_id=FOLDER))
    measure("restore", worker.restore)
    worker.finish()


warnings.simplefilter("ignore")
torch.set_num_threads(1)
dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (dist.get_world_size(),))
model = nn.Sequential(*(nn.Sequential(nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)) for _ in range(LAYERS)))
for module in (*model, model):
    fully_shard(module, mesh=mesh)
torch.manual_seed(dist.get_rank())
for parameter in model.parameters():
    parameter.detach().to_local().normal_(std=0.02)
optimizer = torch.optim.AdamW(model.parameters())
worker = supervise.Worker()
worker.track("model", model, supervise.Layout.DATA_PARALLEL)
worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
{"save": save, "load": load}[ACTION]()
result = {name: greatest(value) for name, value in figures.items()}
if dist.get_rank() == 0:
    print(json.dumps(result), flush=True)
dist.barrier()
os._exit(0)
