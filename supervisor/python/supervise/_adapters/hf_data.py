"""The training data of transformers' Trainer: cut to this attempt's micro-batch, and entered at any batch."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from accelerate.data_loader import BatchSamplerShard, DataLoaderShard
from torch.utils.data import BatchSampler
from transformers.trainer_utils import has_length

from supervise._adapters import hf_sharding
from supervise._adapters.batch_knob import BatchKnob, shuffle_caveat
from supervise._adapters.hooks import Hooks, Method
from supervise._adapters.link import SharedKnob, inexact_reporter
from supervise._data.feed import Feed, is_indexed
from supervise._data.plan import Piece, Plan, divide_up, planned_ranks, spread, warn_if_not_as_planned
from supervise._data.replay import Replay
from supervise._data.stream_plan import StreamPlan
from supervise._state.arrays import package_of
from supervise._worker import Worker

# Classes whose methods are known to train on each batch as it comes, with a loss that treats its samples alike.
KNOWN_TRAINERS = {"transformers.Trainer", "trl.SFTTrainer", "trl.DPOTrainer", "trl.RewardTrainer"}


def owner_of(trainer: Any, method: str) -> str:
    owner = next(kind for kind in type(trainer).__mro__ if method in vars(kind))
    return f"{package_of(owner)}.{owner.__name__}"


def is_known(trainer: Any, method: str) -> bool:
    return owner_of(trainer, method) in KNOWN_TRAINERS


def _trains_on_each_batch(trainer: Any, batch: int) -> bool:
    """GRPO and its kin load the prompts of several updates as one batch, and count their steps to share them out."""
    regroups = hasattr(trainer, "_buffered_inputs") or hasattr(trainer.args, "num_generations")
    known = all(is_known(trainer, name) for name in ("_prepare_inputs", "get_batch_samples"))
    # DeepSpeed has read the batch and the accumulation already, and keeps its own count of them.
    return known and not regroups and not trainer.is_deepspeed_enabled and batch == trainer._train_batch_size


def _has_known_loss(trainer: Any) -> bool:
    """Whether it is one of the libraries' own, and is weighed by the update's tokens or is a mean over pairs."""
    model = trainer.model.get_base_model() if hasattr(trainer.model, "get_base_model") else trainer.model
    own = package_of(type(model).forward) == "transformers" and is_known(trainer, "compute_loss")
    if not own or _has_regulariser(trainer.model):
        return False
    if hasattr(trainer, "loss_types"):  # DPO
        return not any(name.startswith(("aot", "sft")) for name in trainer.loss_types)
    counts_tokens = trainer.model_accepts_loss_kwargs and model.can_generate() and not model.config.is_encoder_decoder
    return bool(counts_tokens and trainer.compute_loss_func is None and trainer.label_smoother is None)


def _has_regulariser(model: Any) -> bool:
    return any(getattr(config, "orth_reg_weight", 0) for config in getattr(model, "peft_config", {}).values())


class _Loader:
    """What Trainer gets in place of its loader, for which it passes in all but its batches and their number."""

    def __init__(self, loader: Any, data: Data) -> None:
        self._loader, self._data = loader, data
        self.done = 0  # The pieces of this epoch that were trained on before.
        self.hidden = 0  # So many are left out of the length.

    def __iter__(self) -> Iterator[Any]:
        source, plan = self._data.source, self._data.plan
        if isinstance(source, Feed):
            return iter(self._loader)
        batches = source.open(partial(iter, self._loader))
        return plan.cut(batches, self.done) if isinstance(plan, StreamPlan) else batches

    def __len__(self) -> int:
        plan = self._data.plan
        return len(self._loader) * (plan.per_fetch if isinstance(plan, StreamPlan) else 1) - self.hidden

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._loader)  # So isinstance() sees a DataLoader.


class Data:
    """A loader of indexed samples gets a Feed. Anything else is read again from the start of the epoch."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks) -> None:
        self.trainer, self.worker, self.hooks, self.report_inexact = trainer, worker, hooks, inexact_reporter(worker)
        self.batch_knob = BatchKnob(worker, "per_device_train_batch_size", "per_device_eval_batch_size")
        self.source: Feed | Replay
        self.plan: Plan | None = None
        self.may_resize, self.resizable = not hf_sharding.is_tensor_parallel(trainer), False
        self.samples: int | None = None
        args = trainer.args
        hooks.assign(args, auto_find_batch_size=False)
        # GRPO's evaluation batch must hold whole groups of completions.
        if trainer.eval_dataset is not None and not hasattr(args, "num_generations"):
            args.per_device_eval_batch_size = self.batch_knob.eval_batch(args.per_device_eval_batch_size)
        hooks.wrap(trainer, "get_train_dataloader", self.get_train_dataloader)

    def get_train_dataloader(self, original: Method) -> Any:
        if hasattr(self, "loader"):  # A callback wants one of its own.
            return original()
        loader = original()
        inner = loader.base_dataloader if type(loader) is DataLoaderShard else loader
        if is_indexed(inner):
            self.source = feed = self.feed_for(inner, is_prepared=inner is not loader)
            self.hooks.callback(feed.close)
            if inner is loader:
                loader = feed.loader
            else:
                loader.base_dataloader = feed.loader
        else:
            self.source = Replay([getattr(loader, "base_dataloader", loader)], self.report_inexact)
            self.plan_stream(loader)
        if not self.resizable:
            warn_if_not_as_planned(self.worker)
        self.loader = _Loader(loader, self)
        return self.loader

    def plan_stream(self, loader: Any) -> None:
        trainer, accumulation = self.trainer, self.trainer.args.gradient_accumulation_steps
        batch = trainer._train_batch_size
        if _trains_on_each_batch(trainer, batch) and not trainer.accelerator.dataloader_config.split_batches:
            cuts = self.batch_knob.cuts(batch, caveat=self.caveat(), known_loss=_has_known_loss(trainer))
            self.plan = plan = StreamPlan(
                self.worker, batch, len(loader) if has_length(loader) else None, accumulation, cuts
            )
            self.hooks.assign(trainer.args, gradient_accumulation_steps=plan.accumulation)

    def feed_for(self, loader: Any, *, is_prepared: bool) -> Feed:
        trainer, worker, args = self.trainer, self.worker, self.trainer.args
        own, accumulation = loader.batch_sampler, args.gradient_accumulation_steps
        whole = own.batch_sampler if isinstance(own, BatchSamplerShard) else own
        config = trainer.accelerator.dataloader_config
        batch = getattr(whole, "batch_size", None) or trainer._train_batch_size
        sources, cuts = [own] * worker.ranks, 1
        if _trains_on_each_batch(trainer, batch):
            sharded = whole is not own or worker.ranks == 1
            self.resizable = self.may_resize and is_prepared and isinstance(whole, BatchSampler) and sharded
            if self.resizable and (ranks := planned_ranks(worker.ranks)) != worker.ranks:
                shard = partial(BatchSamplerShard, whole, ranks, split_batches=config.split_batches)
                sources = [shard(one, even_batches=config.even_batches) if ranks > 1 else whole for one in range(ranks)]
            batch //= len(sources) if config.split_batches else 1
            caveat = self.caveat() or shuffle_caveat(loader, trainer.model, worker.ranks)
            cuts = self.batch_knob.cuts(batch, caveat=caveat, known_loss=_has_known_loss(trainer))
            cuts = spread(cuts, batch, accumulation, len(sources), worker)
        self.plan = plan = Plan(worker, sources, len(sources[0]), accumulation, cuts)
        self.samples = len(loader.dataset) if hasattr(loader.dataset, "__len__") else None
        if plan.is_remedy:
            self.hooks.assign(args, gradient_accumulation_steps=plan.accumulation)
            self.hooks.assign(trainer, _train_batch_size=divide_up(batch, cuts))
        workers = SharedKnob(worker, "loader_workers", "dataloader_num_workers")(loader.num_workers)
        if workers < loader.num_workers:
            self.limit_eval_workers(workers)
        return Feed(loader, plan, workers, self.report_inexact)

    def caveat(self) -> str:
        trainer = self.trainer
        if not is_known(trainer, "training_step"):
            return f"{type(trainer).__name__} has a training_step of its own"
        if package_of(type(trainer)) == "trl" and not is_known(trainer, "compute_loss"):
            return f"the loss of {type(trainer).__name__} may depend on which samples share a batch"
        config = getattr(trainer.model, "config", None)
        if getattr(trainer, "aux_loss_enabled", False) or getattr(config, "output_router_logits", False):
            return "the router loss of a mixture of experts depends on the whole batch"
        if self.worker.ranks > 1 and not getattr(trainer.args, "average_tokens_across_devices", False):
            return "without average_tokens_across_devices, a token's weight depends on the rank that it falls to"
        return ""

    def limit_eval_workers(self, workers: int) -> None:
        args = self.trainer.args
        if not isinstance(self.trainer.eval_dataset, torch.utils.data.IterableDataset):
            self.hooks.assign(args, dataloader_num_workers=min(args.dataloader_num_workers, workers))
            if workers == 0:
                self.hooks.assign(args, dataloader_prefetch_factor=None, dataloader_persistent_workers=False)
                if hasattr(args, "dataloader_multiprocessing_context"):
                    self.hooks.assign(args, dataloader_multiprocessing_context=None)

    def enter_epoch(self, epoch: int, done: int) -> None:
        """Makes the loader go on after the epoch's first `done` pieces."""
        self.loader.done = done
        self.source.begin(epoch, done // self.plan.per_fetch if isinstance(self.plan, StreamPlan) else done)

    def length(self, *, otherwise: int) -> int:
        """Of a whole epoch, in pieces."""
        return len(self.loader) + self.loader.hidden if has_length(self.loader) else otherwise

    def hide_from_length(self, pieces: int) -> None:
        self.loader.hidden = min(pieces, self.length(otherwise=0))

    def piece(self, index: int) -> Piece | None:
        return self.plan.pieces[index] if self.plan is not None and index < len(self.plan.pieces) else None

    def state_dict(self, done: int) -> dict[str, Any]:
        if isinstance(self.source, Replay):
            return {"stream": self.source.state_dict()}
        return {"indexed": self.source.state_dict(done), "seed": self.source.seed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if isinstance(self.source, Feed):
            self.source.seed = state.get("seed")
        self.source.load_state_dict(state.get("indexed" if isinstance(self.source, Feed) else "stream", {}))
