"""A small data-parallel transformer language model, in a plain PyTorch loop.

    supervise -n 2 -- python examples/python/char_lm.py --steps 2000

Kill a rank at any moment: the run goes on from its last good step, and every step sees the samples that it would have
seen anyway. With --no-adapt the final weights are the same to the bit. Across nodes whose own names resolve to a
loopback address, Gloo needs GLOO_SOCKET_IFNAME.
"""

import argparse
import hashlib
import random
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import supervise

CONTEXT, ALPHABET, HEADS = 48, 128, 4
HELD_OUT = 64  # Windows of text kept for evaluation.
WORDS = [
    ["the ", "a ", "every ", "one "],
    ["quiet ", "hungry ", "old ", "clever ", "", ""],
    ["fox ", "miller ", "heron ", "sailor ", "child "],
    ["watches ", "follows ", "paints ", "forgets "],
    ["the river. ", "the moon. ", "a lantern. ", "the road. "],
]


def load_windows(path: Path | None) -> torch.Tensor:
    """The text in rows of one context and the character after it."""
    chance = random.Random(1)
    text = path.read_bytes() if path else "".join(chance.choice(words) for words in WORDS * 6000).encode()
    if len(text) < 2 * HELD_OUT * CONTEXT:
        sys.exit(f"{path} is too short to train on")
    characters = torch.frombuffer(bytearray(text), dtype=torch.uint8).long().clamp_max(ALPHABET - 1)
    return characters.unfold(0, CONTEXT + 1, CONTEXT)


class CharLm(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Embedding(ALPHABET, width)
        self.places = nn.Parameter(0.1 * torch.randn(CONTEXT, width))
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(CONTEXT))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(width, HEADS, 4 * width, dropout, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.head = nn.Linear(width, ALPHABET)

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """The mean loss of predicting each next character."""
        x = self.embed(windows[:, :-1]) + self.places
        for block in self.blocks:
            x = block(x, self.mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(x).flatten(0, 1), windows[:, 1:].flatten())


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="A small data-parallel transformer language model.")
    parser.add_argument("--steps", type=int, default=500, help="updates to train for")
    parser.add_argument("--global-batch", type=int, default=16, help="windows of text in one update")
    parser.add_argument("--micro-batch", type=int, default=8, help="windows that a rank works on at once")
    parser.add_argument("--loader-workers", type=int, default=0, help="processes that load batches")
    parser.add_argument("--eval-every", type=int, default=100, help="steps between evaluations")
    parser.add_argument("--log-every", type=int, default=20, help="steps between lines of output")
    parser.add_argument("--width", type=int, default=64, help="the model's width, a multiple of 4")
    parser.add_argument("--dropout", type=float, default=0.1, help="the dropout rate")
    parser.add_argument("--log-samples", action="store_true", help="print the samples of each micro-batch")
    parser.add_argument("--text", type=Path, help="a file to learn, rather than generated sentences")
    args = parser.parse_args()
    if min(args.eval_every, args.log_every, args.width) < 1 or args.width % HEADS:
        parser.error("--eval-every and --log-every must be positive, and --width a multiple of 4")
    return args


def main() -> int:
    args = parse_arguments()
    worker = supervise.Worker()
    torch.set_num_threads(1)  # The order of sums, and so the last bits, would depend on the machine's core count.

    windows = load_windows(args.text)
    training = list(enumerate(windows[:-HELD_OUT]))
    sampler = supervise.Sampler(
        worker, samples=len(training), global_batch=args.global_batch, micro_batch=args.micro_batch, seed=1
    )
    updates = sampler.loader(training, num_workers=args.loader_workers)

    torch.manual_seed(0)  # The same initial weights on every rank,
    model = parallel = CharLm(args.width, args.dropout)
    torch.manual_seed(1 + worker.rank)  # but each its own dropout.
    if worker.ranks > 1:
        dist.init_process_group("gloo")
        # Otherwise DDP regroups its buckets after each start's first step, and sums three ranks in another order.
        parallel = nn.parallel.DistributedDataParallel(model, find_unused_parameters=worker.ranks > 2)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    worker.track("model", parallel, supervise.Layout.DATA_PARALLEL)
    worker.track("optimizer", optimizer, supervise.Layout.DATA_PARALLEL)
    worker.total_steps(args.steps)

    def train_step(step: int) -> float:
        optimizer.zero_grad()
        update = next(updates)
        for (samples, _), weight in update:
            if args.log_samples and weight > 0:
                print(f"samples of step {step}: {' '.join(map(str, samples.tolist()))}\n", end="")
        total = worker.accumulate(update, lambda batch: parallel(batch[1]))
        optimizer.step()
        if worker.rank == 0 and step % args.log_every == 0:
            print(f"step {step} loss {total:.4f}")
        return float(total)

    def evaluate() -> float:
        with torch.no_grad():
            loss = model.eval()(windows[-HELD_OUT:])
        model.train()
        return float(loss)

    done = worker.restore()
    while not worker.stopping():
        if done > 0 and (done % args.eval_every == 0 or done == args.steps):
            worker.metric("eval_loss", loss := worker.evaluate(evaluate))
            if worker.rank == 0:
                print(f"eval after step {done}: loss {loss:.4f}")
        if done >= args.steps:
            break
        done += 1
        worker.step(train_step(done))

    code = worker.finish()
    if code == 0 and worker.rank == 0:
        values = b"".join(bytes(one.flatten().view(torch.uint8).tolist()) for one in model.state_dict().values())
        print("weights", hashlib.sha256(values).hexdigest()[:16])
    if worker.ranks > 1:
        dist.destroy_process_group()
    return code


if __name__ == "__main__":
    sys.exit(main())
