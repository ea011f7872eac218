"""Watches an unmodified trainer from inside, and causes its faults. It knows nothing of supervise.

Each update becomes a line of observed.jsonl, with the samples that reached the model's first layer, the learning rates
and the weights. An update's number is Adam's own count, so it goes back with the checkpoint that a restart loads.
The settings come from observe.json in the folder that OBSERVED names.
"""

import functools
import hashlib
import json
import os
import re
import resource
import signal
import traceback
from pathlib import Path

import torch

FOLDER = Path(os.environ["OBSERVED"])
SETTINGS = json.loads((FOLDER / "observe.json").read_text())
RANK = int(os.environ.get("RANK", 0))
PADDING = 1  # In the tiny language model, and in fairseq.
BYTES_PER_ROW = 256 << 20

optimizers = []
pending = {"samples": [], "rows": 0}


def digest(data):
    return hashlib.sha1(data).hexdigest()[:12]


def updates_done(optimizer):
    return max((int(state["step"]) for state in optimizer.state.values() if "step" in state), default=0)


def weights_of(optimizer):
    groups = optimizer.param_groups
    return torch.cat([one.detach().float().flatten() for group in groups for one in group["params"]]).numpy()


def excerpt(weights):
    return weights[:: len(weights) // 500 + 1].tolist()


def identify(row):
    if not row.is_floating_point():
        row = row[row != PADDING][: SETTINGS["prompt_tokens"]]
    return digest(row.detach().numpy().tobytes())


def note_checkpoints():
    """Before the first fault, writes down what the trainer has saved. Returns whether this is the first."""
    marker = FOLDER / "saved-before-fault.json"
    if RANK != 0 or marker.exists():
        return False
    found = max(FOLDER.glob(SETTINGS["checkpoints"]), key=lambda path: path.stat().st_mtime_ns, default=None)
    files = [path for path in [found, *found.rglob("*")] if path.is_file()] if found else []
    marker.write_text(json.dumps({str(path): digest(path.read_bytes()) for path in files}))
    return True


def need_memory_for(rows):
    """As a long sample would, asks PyTorch's allocator for memory in proportion to the batch. The kernel refuses it
    under RLIMIT_DATA, which leaves room for three quarters of the user's batch. The pages are never touched."""
    if resource.getrlimit(resource.RLIMIT_DATA)[0] == resource.RLIM_INFINITY:
        used = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        limit = used + SETTINGS["rows"] * BYTES_PER_ROW * 3 // 4
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    try:
        torch.empty(rows, BYTES_PER_ROW, dtype=torch.uint8)
    except RuntimeError:
        if SETTINGS["fault"] != "fatal memory":
            raise
        traceback.print_exc()
        os._exit(1)  # As a native library might, so that nothing in this process can try again.


def before_forward(module, arguments):
    if type(module).__name__ != SETTINGS["first_layer"] or not module.training or not torch.is_grad_enabled():
        return
    batch = arguments[0]
    # A later layer of the same type gets activations or positions, and YOLO measures its strides on zeros.
    if batch.requires_grad or batch.dim() < 2 or not batch.any():
        return
    if SETTINGS["fault"] and max(map(updates_done, optimizers), default=0) >= SETTINGS["fault_after"]:
        first = note_checkpoints()
        if SETTINGS["fault"] != "kill":
            need_memory_for(len(batch))
        elif first:
            os.kill(os.getpid(), signal.SIGKILL)
    pending["samples"] += map(identify, batch)
    pending["rows"] = max(pending["rows"], len(batch))


def before_update(optimizer, *_):
    pending["rates"] = [float(group["lr"]) for group in optimizer.param_groups]
    if updates_done(optimizer) == 0:
        pending["initial"] = excerpt(weights_of(optimizer))


def after_update(optimizer, *_):
    weights = weights_of(optimizer)
    update = {"update": updates_done(optimizer), "rank": RANK, "pid": os.getpid(), **pending}
    update.update(weights=digest(weights.tobytes()), excerpt=excerpt(weights))
    with (FOLDER / "observed.jsonl").open("ab", buffering=0) as file:
        file.write(json.dumps(update).encode() + b"\n")
    pending.clear()
    pending.update(samples=[], rows=0)


def remember(optimizer, *arguments, construct=torch.optim.Optimizer.__init__, **options):
    construct(optimizer, *arguments, **options)
    optimizers.append(optimizer)


def with_hooks(step):
    @functools.wraps(step)
    def hooked(optimizer, closure=None):
        # Lightning's closure makes the passes.
        loss = closure and closure()
        before_update(optimizer)
        step(optimizer)
        after_update(optimizer)
        return loss

    return hooked


torch.optim.Optimizer.__init__ = remember
torch.nn.modules.module.register_module_forward_pre_hook(before_forward)
if torch.__version__.startswith("1."):
    torch.optim.AdamW.step = with_hooks(torch.optim.AdamW.step)
else:
    from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

    register_optimizer_step_pre_hook(before_update)
    register_optimizer_step_post_hook(after_update)
