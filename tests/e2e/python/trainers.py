"""Small trainers for the adapters' tests. Each returns its model, and calls `seen(step, samples)` on each batch.

As a program, `trainers.py FRAMEWORK JSON` is one rank. It also runs in Python 3.8, with the oldest frameworks.
"""

import collections
import gc
import hashlib
import importlib.util
import json
import os
import random
import sys
import time
from functools import partial

import gatherers
import numpy as np
import torch
from torch import nn

SAMPLES = 45  # The last update of an epoch is short.


class Tokens(torch.utils.data.Dataset):
    def __init__(self, noisy=False):
        self.rows, self.noisy = torch.randint(64, (SAMPLES, 8), generator=torch.Generator().manual_seed(0)), noisy
        self.rows[:, 0] = torch.arange(SAMPLES)
        self.own = random.Random(0)

    def __len__(self):
        return SAMPLES

    def __getitem__(self, index):
        row = self.rows[index].clone()
        row[1] = torch.randint(64, ()) if self.noisy else 0
        if self.noisy == "from every generator":
            row[2], row[3], row[4] = random.randrange(64), np.random.randint(64), self.own.randrange(64)
        return {"input_ids": row, "labels": row.masked_fill(torch.arange(8) > 3 + index % 5, -100)}


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, noisy=False):
        self.noisy = noisy

    def __iter__(self):
        return map(Tokens(self.noisy).__getitem__, torch.randperm(40).tolist() if self.noisy else range(40))


class Reshuffled(torch.utils.data.Sampler):
    """Each epoch's order follows from the one before, as in many samplers that people write."""

    def __init__(self):
        self.order, self.epochs = list(range(SAMPLES)), 0

    def __len__(self):
        return SAMPLES

    def __iter__(self):
        self.epochs += 1
        random.Random(self.epochs).shuffle(self.order)
        return iter(self.order)


def huggingface(attach, seen, dropout=0.1, noisy=False, stream=False, mean_loss=False, resume=None, **options):
    import transformers

    class Model(transformers.GPT2LMHeadModel):
        # With "undeclared" it ignores the update's tokens, as BERT does. With "rescaled" it makes a sum of its mean.
        accepts_loss_kwargs = mean_loss is not True

        def forward(self, input_ids, labels, **rest):
            seen(trainer.state.global_step + 1 if self.training else None, input_ids[:, 0].tolist())
            tokens = rest.pop("num_items_in_batch", None) if mean_loss else None
            output = super().forward(input_ids, labels=input_ids if mean_loss else labels, **rest)
            if mean_loss == "rescaled":
                output["loss"] = output.loss * (len(input_ids) / tokens)
            return output

    gc.freeze()  # Trainer collects garbage as it starts, which would take longer than the training.
    transformers.set_seed(0)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    config = transformers.GPT2Config(vocab_size=64, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    config.update(rates)
    options = {"learning_rate": 0.1, "report_to": [], **options}
    kind = options.pop("kind", transformers.Trainer)
    if options.pop("gathers", False):
        kind = gatherers.for_huggingface(transformers)
    settings = {"num_train_epochs": 3, "eval_strategy": "epoch", "save_strategy": "no", "logging_steps": 2, **options}
    args = transformers.TrainingArguments(
        settings.pop("output_dir", "out"),
        use_cpu=True,
        optim="sgd",
        per_device_train_batch_size=int(os.environ.get("BATCH", 4)),
        per_device_eval_batch_size=SAMPLES,
        gradient_accumulation_steps=int(os.environ.get("PASSES", 2)),
        disable_tqdm=True,
        **settings,
    )
    data = Stream(noisy) if stream else Tokens(noisy)
    trainer = kind(Model(config), args, train_dataset=data, eval_dataset=Tokens())
    trainer.remove_callback(transformers.PrinterCallback)
    attach(trainer)
    trainer.model.training_loss = trainer.train(resume).training_loss
    trainer.model.logged = [entry for entry in trainer.state.log_history if "loss" in entry]
    return trainer.model


def lightning(attach, seen, dropout=0.1, noisy=False, stream=False, shuffle=True, resume=None, **options):
    pl = importlib.import_module(
        "pytorch_lightning" if importlib.util.find_spec("lightning") is None else "lightning.pytorch"
    )

    rate, loading = options.pop("learning_rate", 0.1), options.pop("loading", {})

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Embedding(64, 8), nn.Dropout(dropout), nn.Linear(8, 64))

        def loss(self, batch, step):
            rows = batch["input_ids"]
            seen(step, rows[:, 0].tolist())
            return nn.functional.cross_entropy(self.layers(rows[:, :-1]).transpose(1, 2), rows[:, 1:])

        def training_step(self, batch, _):
            loss = self.loss(batch, self.global_step + 1)
            self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True, batch_size=len(batch["labels"]))
            return loss

        def validation_step(self, batch, _):
            self.log("eval_loss", self.loss(batch, None), sync_dist=True)

        def on_train_epoch_end(self):
            # The weights then depend on the epoch's logged mean, as they do under ReduceLROnPlateau.
            if dropout:
                self.optimizers().param_groups[0]["lr"] *= self.trainer.callback_metrics["loss"].item() / 5

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), rate, momentum=0.9)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.9)]

    kind = gatherers.for_lightning(pl, Model) if options.pop("gathers", False) else Model
    pl.seed_everything(0)
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    settings = {"max_epochs": 3, "devices": int(os.environ.get("WORLD_SIZE", 1)), **quiet, **options}
    trainer = pl.Trainer(accelerator="cpu", accumulate_grad_batches=2, **settings)
    attach(trainer)
    order = {"shuffle": shuffle and not stream}
    if shuffle == "own sampler":
        order = {"sampler": Reshuffled()}
    elif shuffle == "own generator":
        order = {"shuffle": True, "generator": torch.Generator().manual_seed(5)}
    loader = torch.utils.data.DataLoader(Stream(noisy) if stream else Tokens(noisy), 4, **order, **loading)
    trainer.fit(model := kind(), loader, torch.utils.data.DataLoader(Tokens(), SAMPLES), ckpt_path=resume)
    return model


def train(framework, run_dir, seen=lambda *_: None, micro_batch=None, workers=None, every=1000, **options):
    """With no run directory, the framework trains without the adapter."""
    if run_dir is None:
        return globals()[framework](lambda _: None, seen, **options)
    import supervise

    with supervise.Worker(run_dir=run_dir, checkpoint_every=every) as worker:
        if micro_batch:
            worker.micro_batch = lambda _: micro_batch
        if workers is not None:
            worker.loader_workers = lambda _: workers
        return globals()[framework](partial(getattr(supervise, framework).attach, worker=worker), seen, **options)


def recorder():
    steps = collections.defaultdict(set)
    return steps, lambda step, samples: steps[step].update(samples)


def digest(model):
    return hashlib.sha256(b"".join(one.numpy().tobytes() for one in model.state_dict().values())).hexdigest()[:16]


def main(framework, too_large_from=None, refused_at=None, held_at=None, **options):
    import supervise

    rank = int(os.environ["RANK"])

    def seen(step, samples):
        if step and too_large_from and step >= too_large_from and len(samples) > 2:
            raise RuntimeError("CUDA error: out of memory")  # It may have broken the context, so it costs a restart.
        if step == refused_at is not None and rank == 1 and len(samples) > 2:
            torch.empty(1 << 60)
        if step and step == held_at and not os.path.exists("go"):
            print("held")
            while not os.path.exists("go"):
                time.sleep(0.01)
        if step:
            torch.rand(1 + rank)  # Each rank's generator goes its own way.
            os.write(1, f"samples of step {step}: {' '.join(map(str, samples))}\n".encode())

    torch.set_num_threads(1)
    model = globals()[framework](getattr(supervise, framework).attach, seen, **options)
    drawn = [None] * int(os.environ["WORLD_SIZE"])
    torch.distributed.all_gather_object(drawn, int(torch.randint(2**31, ()))) if len(drawn) > 1 else None
    if rank == 0:
        print(f"weights {digest(model)}_{'_'.join(map(str, drawn))}")
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], **json.loads(sys.argv[2]))
