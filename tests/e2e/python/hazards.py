"""`hazards.py HAZARD...` trains a model that is large enough to overlap, and changes it behind the optimizer's back.

Run it with --checkpoint-every 2.
It prints a digest of the state at each step, and ends when the file `go` exists. A hazard strikes after step(), and
only if a copy is under way, unless it is part of the model or of the update.
"""

import copy
import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn

import supervise


def digest(model, optimizers, extra):
    moments = [value for state in optimizers for one in state["state"].values() for value in one.values()]
    hasher = hashlib.sha1()
    for tensor in [*model.values(), *moments, *extra.values()]:
        hasher.update(tensor.clone().numpy())  # Its own storage must stay resizable.
    return hasher.hexdigest()


def copying():
    """Whether a late copy has its descriptor open."""
    return any("userfaultfd" in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())


def main(*hazards):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    worker = supervise.Worker()
    embedding = nn.Embedding(2048, 512, max_norm=1.0 if "max_norm" in hazards else None)
    model = nn.Sequential(embedding, nn.BatchNorm1d(512), nn.Dropout(), nn.Linear(512, 256))
    optimizers = [torch.optim.SGD(part.parameters(), 0.01, momentum=0.9) for part in (model[:1], model[1:])]
    extra = {"average": embedding.weight.detach().clone()}
    worker.track("model", model, supervise.Layout.DATA_PARALLEL)
    worker.track("extra", extra, supervise.Layout.DATA_PARALLEL)
    for index, optimizer in enumerate(optimizers):
        worker.track(f"optimizer-{index}", optimizer, supervise.Layout.DATA_PARALLEL)
    weight = embedding.weight

    def free_and_regrow():
        momentum = optimizers[0].state[weight]["momentum_buffer"]
        size = momentum.untyped_storage().nbytes()
        momentum.untyped_storage().resize_(0)
        momentum.untyped_storage().resize_(size)
        momentum.zero_()

    def fork():
        if (child := os.fork()) == 0:
            worker.fence()
            weight.data.zero_()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0

    def die(how):
        if done > 5 and not os.path.exists("died") and any(Path("run/checkpoints").glob("*.manifest")):
            Path("died").write_text(str(done))
            how()

    def replace():
        optimizers[0].load_state_dict(copy.deepcopy(optimizers[0].state_dict()))
        weight.data = weight.data.clone()

    strikes = {
        "clamp": lambda: weight.data[-9].clamp_(-0.1, 0.1),
        "ema": lambda: extra["average"].numpy()[-9:].__imul__(0.5),
        "swap": lambda: [weight.data.neg_(), time.sleep(0.02), weight.data.neg_()],
        "load": lambda: model.load_state_dict({name: value * 1 for name, value in model.state_dict().items()}),
        "free": free_and_regrow,
        "replace": replace,
        "fork": fork,
        "evaluate": lambda: worker.evaluate(lambda: weight.data.neg_().neg_()),
        "raise": lambda: die(lambda: 1 / 0),
        "kill": lambda: die(lambda: signal.raise_signal(signal.SIGKILL)),
    }

    def learn():
        loss = model(torch.randint(1900, 2048, (16,))).square().mean()
        time.sleep(0.02)  # So the rank has a core to spare, however few there are.
        loss.backward()
        return loss

    if "backward_hook" in hazards:
        weight.register_post_accumulate_grad_hook(lambda _: optimizers[0].step())
    done = worker.restore()
    while not worker.stopping() and not os.path.exists("go"):
        model.zero_grad()
        if "closure" in hazards:
            loss = optimizers[0].step(learn)
            optimizers[1].step()
        else:
            loss = learn()
            # As when a GradScaler finds an overflow.
            for optimizer in [] if "skip" in hazards and done % 3 == 2 else optimizers["backward_hook" in hazards :]:
                optimizer.step()
        done += 1
        print("state", done, digest(model.state_dict(), [one.state_dict() for one in optimizers], extra))
        worker.step(loss)
        if done % 2 == 0 and copying():
            for hazard in hazards:
                strikes.get(hazard, int)()
            print("overlapped", done)
    return worker.finish()


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
