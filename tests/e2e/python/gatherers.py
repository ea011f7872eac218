"""Scripts that gather values in their objects' attributes, as real ones do, and let those steer the training."""

import collections
import time

import numpy as np
import torch


class AverageMeter:
    def __init__(self):
        self.reset()

    def reset(self):
        self.sum = self.count = 0

    def update(self, value):
        self.sum, self.count = self.sum + value, self.count + 1


def for_huggingface(transformers):
    """Returns a subclass of Trainer."""

    class Counter(transformers.TrainerCallback):
        def on_epoch_begin(self, *_, **__):
            self.norms = []

        def on_step_end(self, _, state, __, model, **___):
            self.norms.append(next(model.parameters()).detach().norm().numpy())
            state.tokens = {"total": getattr(state, "tokens", {"total": 0})["total"] + torch.ones(1)}

        def on_epoch_end(self, *_, model, **__):
            next(model.parameters()).data += float(np.stack(self.norms).mean()) / 100

    class Gatherer(transformers.Trainer):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options, callbacks=[Counter()])
            self.passes = 0
            self.stored = collections.defaultdict(lambda: collections.defaultdict(list))

        def compute_loss(self, model, inputs, *arguments, **options):
            if model.training:
                self.passes += 1
                self.stored["train"]["first"].append(inputs["input_ids"][:, 0])
            return super().compute_loss(model, inputs, *arguments, **options)

        def log(self, logs, *arguments):
            if "loss" in logs:
                logs["first"] = torch.cat(self.stored.pop("train")["first"]).tolist()
                logs["tokens"] = self.state.tokens["total"].item()
            super().log(logs, *arguments)

    return Gatherer


def for_lightning(pl, base):
    """Returns a subclass of the LightningModule."""
    import torchmetrics

    class Timer(pl.Callback):
        def on_train_epoch_start(self, *_):
            self.began, self.start_time = time.time(), time.perf_counter()

        def on_train_epoch_end(self, *_):
            assert time.time() >= self.began
            assert time.perf_counter() >= self.start_time

    class Average(pl.Callback):
        def on_train_start(self, _, module):
            self.weights = list(module.state_dict().values())
            self.averages = [one.clone() for one in self.weights]

        def on_train_batch_end(self, trainer, *_):
            if not trainer.fit_loop._should_accumulate():
                for average, weight in zip(self.averages, self.weights):  # noqa: B905 (for Python 3.8)
                    average.data.lerp_(weight, 0.1)

        def on_train_epoch_end(self, _, module):
            module.logged.append([one.sum().item() for one in self.averages])

    class Gatherer(base):
        def __init__(self):
            super().__init__()
            self.outputs, self.mean, self.logged = [], torchmetrics.MeanMetric(), []
            self.register_buffer("seen", torch.zeros(()), persistent=False)

        def on_train_epoch_start(self):
            self.meter = AverageMeter()

        def configure_callbacks(self):
            return [Timer(), Average()]

        def training_step(self, batch, index):
            loss = super().training_step(batch, index)
            self.outputs.append({"loss": loss, "first": batch["input_ids"][:, 0]})
            self.meter.update(loss.item())
            self.seen += 1
            self.mean(loss.detach())
            self.log("mean", self.mean, on_step=False, on_epoch=True)
            return loss

        def on_train_epoch_end(self):
            super().on_train_epoch_end()
            mean = torch.stack([one["loss"] for one in self.outputs]).mean().item()
            first = torch.cat([one["first"] for one in self.outputs]).tolist()
            by_lightning = self.trainer.callback_metrics["mean"].item()
            self.logged.append([mean, self.meter.sum / self.meter.count, by_lightning, first, self.seen.item()])
            self.outputs.clear()

    return Gatherer
