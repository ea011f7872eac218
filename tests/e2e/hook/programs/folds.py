"""Trains three models in turn under mp.spawn. Its --resume knows the fold, unless QUIRK says otherwise."""

import argparse
import os

import torch


def train(_, args):
    saved = torch.load(args.resume) if args.resume else None
    for fold in range(3):
        model, done = torch.nn.Linear(4, 1), 0
        optimizer = torch.optim.Adam(model.parameters())
        if saved and (saved["fold"] == fold or os.environ.get("QUIRK") == "forgets the fold"):
            optimizer.load_state_dict(saved["optimizer"])
            done = saved["step"]
        for step in range(done, 0 if saved and saved["fold"] > fold else 8):
            if (fold, step) >= (1, 6) and args.batch_size > 4:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB.")
            for _ in range(args.grad_accum):
                model(torch.ones(args.batch_size, 4)).sum().backward()
            optimizer.step()
            if step % 4 == 3:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({"fold": fold, "step": step + 1, **state}, "last.pt")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--grad-accum", type=int, default=1)
    parser.add_argument("--resume")
    torch.multiprocessing.spawn(train, (parser.parse_args(),))
