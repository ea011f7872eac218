"""An ordinary DDP script that knows nothing of supervise: 8M parameters, AdamW, and torch.save to resume from.

After a few steps its last rank waits to be killed, while the others wait for it in a collective.
"""

import os
import sys
import time


def note(what: str) -> None:
    os.write(1, f"{what} {os.getpid()} {time.monotonic()}\n".encode())


def main(checkpoint: str, imports: str) -> None:
    note("began")
    import torch
    from torch import distributed, nn

    if imports == "transformers":
        from transformers import GPT2LMHeadModel, Trainer  # noqa: F401

    distributed.init_process_group("gloo")
    layers = nn.Sequential(*(layer for _ in range(4) for layer in (nn.Linear(512, 2048), nn.Linear(2048, 512))))
    model = nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.AdamW(model.parameters())
    if resumed := os.path.exists(checkpoint):
        for part, state in zip((model, optimizer), torch.load(checkpoint), strict=True):
            part.load_state_dict(state)
    for step in range(4):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(batch := torch.randn(8, 512)), batch).backward()
        optimizer.step()
        if distributed.get_rank() == 0:
            note("stepped")
            if step == 1 and not resumed:
                torch.save((model.state_dict(), optimizer.state_dict()), checkpoint)
    if distributed.get_rank() == distributed.get_world_size() - 1:
        note("waiting")
        time.sleep(3600)
    distributed.barrier()


if __name__ == "__main__":
    main(*sys.argv[1:])
