"""A plain PyTorch loop, whose defaults cannot be read from its text. Each update prints its samples and its rate.

FAULT and QUIRK in the environment say what goes wrong, and what the script does otherwise than its flags suggest.
"""

import argparse
import hashlib
import os
import signal
import time
from pathlib import Path

import torch

DEFAULTS = {"batch": 16, "accumulation": 1}
FAULT, QUIRK, FAULT_AT = os.environ.get("FAULT"), os.environ.get("QUIRK"), int(os.environ.get("FAULT_AT", 7))

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=DEFAULTS["batch"])
parser.add_argument("--grad-accum", type=int, default=DEFAULTS["accumulation"])
parser.add_argument("--resume")
parser.add_argument("--token")
parser.add_argument("--name", default="")
args = parser.parse_args()
passes = args.grad_accum
rows = {"divides": args.batch_size // passes, "ignores": DEFAULTS["batch"]}.get(QUIRK, args.batch_size)


def once():
    first = not Path("faulted").exists()
    Path("faulted").touch()
    return first


class Model(torch.nn.Linear):
    def forward(self, inputs):
        inputs = inputs.transpose(0, 1) if QUIRK == "time first" else inputs
        if step >= FAULT_AT and ("memory" if self.training else "memory in eval") == FAULT and len(inputs) > 8:
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
        return super().forward(inputs.mean(1))


torch.set_num_threads(1)
torch.manual_seed(0)
data, model = torch.randn(1024, 5, 4), Model(4, 1)
optimizer = (torch.optim.SGD if QUIRK == "sgd" else torch.optim.Adam)(model.parameters(), 0.1)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
step = position = 0
if args.resume:
    state = torch.load(args.resume)
    for name, part in {"model": model, "optimizer": optimizer, "schedule": schedule}.items():
        part.load_state_dict(state[name])
    step, position = state["step"], state["position"]
print(f"token {args.token}, name {args.name}, from step {step}")

while step < 12:
    if step == FAULT_AT and FAULT == "kill" and once():
        os.kill(os.getpid(), signal.SIGKILL)
    while step == FAULT_AT and FAULT == "hang" and not Path("go").exists():
        print("still waiting for the data server")
        time.sleep(0.02)
    model.train()
    optimizer.zero_grad()
    first = position
    for _ in range(args.grad_accum):
        batch, position = data[position : position + rows], position + rows
        outputs = model(batch.transpose(0, 1) if QUIRK == "time first" else batch)
        (outputs.square().mean() / args.grad_accum).backward()
    optimizer.step()
    step += 1
    if QUIRK == "silent":
        time.sleep(0.25)
    else:
        print(f"update {step}: samples {first} to {position}, rate {optimizer.param_groups[0]['lr']:.6f}")
    for _ in range(args.grad_accum if QUIRK == "schedules each pass" else 1):
        schedule.step()
    if step % 4 == 0:
        # The file with the usual name holds only the weights, and is written last.
        state = {"model": model, "optimizer": optimizer, "schedule": schedule}
        Path("kept").mkdir(exist_ok=True)
        torch.save({"step": step, "position": position, **{k: v.state_dict() for k, v in state.items()}}, "kept/a.dat")
        torch.save(model.state_dict(), "kept/checkpoint.pt")
        model.eval()
        with torch.no_grad():
            model(data[:32].transpose(0, 1) if QUIRK == "time first" else data[:32])
print("weights", hashlib.sha256(model.weight.detach().numpy().tobytes()).hexdigest()[:16])
