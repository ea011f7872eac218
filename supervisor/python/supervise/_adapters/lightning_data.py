"""The training data of Lightning's fit loop: cut to this attempt's micro-batch, and entered at any batch."""

from __future__ import annotations

import contextlib
import copy
import importlib
import itertools
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from supervise._adapters.batch_knob import BatchKnob, shuffle_caveat
from supervise._adapters.gathered import defines
from supervise._adapters.hooks import Hooks, Method, release_of
from supervise._adapters.link import SharedKnob, inexact_reporter
from supervise._data.feed import Feed, is_indexed
from supervise._data.loading import limit_workers
from supervise._data.plan import Piece, Plan, planned_ranks, seed_order, spread, warn_if_not_as_planned
from supervise._data.replay import Replay
from supervise._data.sources import Randomness, State, differing
from supervise._data.stream_plan import StreamPlan
from supervise._state.generators import seeded
from supervise._worker import Worker

BATCH_HOOKS = ("on_train_batch_start", "on_train_batch_end", "on_before_backward", "on_after_backward")


def _portion(length: int, limit: float) -> int:
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


def _steering(trainer: Any) -> str:
    """Lightning averages a logged metric over the batches, so one such as RMSE moves with their size."""
    has_plateau = any(config.reduce_on_plateau for config in trainer.lr_scheduler_configs)
    if has_plateau or trainer.early_stopping_callbacks:
        return "a metric that may depend on the size of the batch steers the learning rate or early stopping"
    return ""


class Data:
    """One DataLoader of indexed samples gets a Feed. Anything else is read again from the start of the epoch."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, package: str) -> None:
        self.trainer, self.worker, self.hooks, self.report_inexact = trainer, worker, hooks, inexact_reporter(worker)
        connector = importlib.import_module(f"{package}.trainer.connectors.data_connector")
        fit_loop = importlib.import_module(f"{package}.loops.fit_loop")
        hooks.require(connector, "_get_distributed_sampler")
        hooks.require(fit_loop, "_set_sampler_epoch")
        self.distributed_sampler, self.set_epoch = connector._get_distributed_sampler, fit_loop._set_sampler_epoch
        self.seed: int | None = None  # Only for a run that an early release began: see Feed.seed.
        self.accumulation = trainer.accumulate_grad_batches
        self.batch_knob = BatchKnob(worker, "batch_size", "validation batch_size", lambda: _steering(trainer))
        self.loader_workers = SharedKnob(worker, "loader_workers", "num_workers")
        self.source: Feed | Replay | None = None
        self.plan: Plan | None = None  # If the batches may be cut.
        self.resizable = False
        self.given_loader: Any = None  # For training, before Lightning has shared it out among the ranks.
        self.made: dict[str, Any] = {}  # In which epoch the loaders were made, and what making them drew from.
        self.before_set_up: State = {}
        self.undo = hooks.enter_context(contextlib.ExitStack())
        hooks.wrap(trainer._data_connector, "_prepare_dataloader", self.prepare_loader)
        hooks.wrap(trainer.fit_loop, "setup_data", self.set_up)
        # From 2.1 on, Lightning makes its first iterator as it sets the loaders up, and each loader has a limit.
        self.iterates_early = release_of(hooks.version) >= (2, 1)
        self.done = 0  # The pieces of this epoch that were trained on before.
        if self.iterates_early:
            hooks.wrap(fit_loop, "_select_data_fetcher", self.take_over_before)

    def close_knobs(self) -> None:
        for knob in (self.batch_knob, self.loader_workers):
            knob.close()

    def prepare_loader(self, original: Method, *arguments: Any, **options: Any) -> Any:
        loader = original(*arguments, **options)
        if options["mode"] == "train":
            self.given_loader = arguments[0]
        elif is_indexed(loader):
            # The script may use the same loader for training, so a remedy changes a copy.
            if loader.num_workers > 0 and (workers := self.loader_workers(loader.num_workers)) < loader.num_workers:
                limit_workers(loader := copy.copy(loader), workers)
            own = loader.batch_sampler
            if type(own) is BatchSampler and (size := self.batch_knob.eval_batch(own.batch_size)) < own.batch_size:
                vars(loader := copy.copy(loader))["batch_sampler"] = BatchSampler(own.sampler, size, own.drop_last)
        return loader

    def set_up(self, original: Method) -> None:
        trainer, loop = self.trainer, self.trainer.fit_loop
        is_due = loop._combined_loader is None or loop._should_reload_train_dl
        self.before_set_up = Randomness().get()
        with contextlib.nullcontext() if self.seed is None else seeded(self.seed, "loaders", trainer.current_epoch):
            original()
        if not is_due or loop._combined_loader is None:
            return
        if not self.iterates_early:
            self.take_over(loop.max_batches)
            if self.plan is not None and self.plan.is_remedy and loop.max_batches != math.inf:
                loop.max_batches = len(self.plan)
        if not self.resizable:
            warn_if_not_as_planned(self.worker)
        if (plan := self.plan) is not None and plan.is_remedy:
            self.hooks.assign(trainer, accumulate_grad_batches=plan.accumulation)
            interval, length = trainer.val_check_interval, plan.planned_length
            if trainer.val_check_batch not in (None, math.inf):
                planned = interval if isinstance(interval, int) else max(1, int(length * interval))
                scaled = round(planned * plan.accumulation / self.accumulation)
                trainer.val_check_batch = len(plan) if planned == length else max(1, scaled)

    def take_over_before(self, original: Method, *arguments: Any) -> Any:
        self.take_over(self.trainer.fit_loop._combined_loader.limits[0])
        return original(*arguments)

    def take_over(self, limit: Any) -> None:
        """Call it when Lightning has the loaders, before it iterates over them. `limit` is the first one's length."""
        self.undo.close()
        drawn = differing(self.before_set_up, Randomness().get())
        self.made = {"epoch": self.trainer.current_epoch, "from": {name: self.before_set_up[name] for name in drawn}}
        combined = self.trainer.fit_loop._combined_loader
        loaders, self.plan, self.resizable = combined.flattened, None, False
        if len(loaders) == 1 and is_indexed(loaders[0]) and limit > 0:
            self.source = feed = self.feed_for(loaders[0], limit)
            feed.seed = None if self.plan is None else self.seed
            self.undo.callback(feed.close)
            combined.flattened = [feed.loader]
            if feed.plan.is_remedy and self.iterates_early:
                combined.limits = [len(feed.plan)]
        else:
            self.source = Replay(loaders, self.report_inexact)
            self.plan = self.plan_stream(loaders[0], limit) if len(loaders) == 1 and self.seed is None else None
            self.replay_through(combined, self.source)
        self.begin_epoch(self.trainer.current_epoch)

    def plan_stream(self, loader: Any, limit: Any) -> StreamPlan | None:
        batch = getattr(loader, "batch_size", None)
        if not isinstance(batch, int) or not self.accumulates():
            return None
        # Lightning also validates after every so many batches of a stream with no length.
        counts = isinstance(self.trainer.limit_train_batches, int) and self.trainer.enable_validation
        cuts = self.batch_knob.cuts(batch, caveat="limit_train_batches counts batches" if counts else self.caveat())
        return StreamPlan(self.worker, batch, None if limit == math.inf else limit, self.accumulation, cuts)

    def replay_through(self, combined: Any, replay: Replay) -> None:
        plain, plan = type(combined), self.plan

        def iterate(_: object) -> Iterator[Any]:
            items = replay.open(partial(plain.__iter__, combined))
            if not isinstance(plan, StreamPlan):
                return items
            if not self.iterates_early:
                return plan.cut(items, self.done)
            # An item is the batch, its index and its loader's.
            pieces = plan.cut((item[0] for item in items), self.done)
            return ((piece, index, 0) for index, piece in enumerate(pieces, self.done))

        # Python looks for these in the class alone, so a hook on the object would not be called.
        methods = {"__iter__": iterate, "__len__": lambda own: plain.__len__(own) * (plan.per_fetch if plan else 1)}
        combined.__class__ = type(plain.__name__, (plain,), methods)
        self.undo.callback(setattr, combined, "__class__", plain)

    def is_indexed(self) -> bool:
        return self.plan is not None and isinstance(self.source, Feed)

    def begin_epoch(self, epoch: int, done: int = 0) -> None:
        self.done = done
        if self.source is not None:
            self.source.begin(epoch, done // self.plan.per_fetch if isinstance(self.plan, StreamPlan) else done)

    def feed_for(self, loader: Any, length: int) -> Feed:
        trainer, worker = self.trainer, self.worker
        workers = self.loader_workers(loader.num_workers) if loader.num_workers else 0
        if not self.accumulates():
            return Feed(
                loader, Plan(worker, [loader.batch_sampler] * worker.ranks, length, 1, 1), workers, self.report_inexact
            )
        sources, cuts = self.sources_of(loader), 1
        if len(sources) != worker.ranks:
            length = _portion(len(sources[0]), trainer.limit_train_batches)
        if batch := getattr(loader.batch_sampler, "batch_size", None):
            reshuffles = (
                "" if trainer.max_epochs == 1 else shuffle_caveat(loader, trainer.lightning_module, worker.ranks)
            )
            cuts = self.batch_knob.cuts(batch, caveat="; ".join(filter(None, (self.caveat(), reshuffles))))
            cuts = spread(cuts, batch, self.accumulation, len(sources), worker)
        self.plan = Plan(worker, sources, length, self.accumulation, cuts)
        return Feed(loader, self.plan, workers, self.report_inexact)

    def caveat(self) -> str:
        for owner in (self.trainer.lightning_module, *self.trainer.callbacks):
            if hook := next((name for name in BATCH_HOOKS if defines(owner, name)), None):
                return f"{type(owner).__name__}.{hook} would run once for each piece of a batch"
        counts = any(one.interval == "step" and one.frequency > 1 for one in self.trainer.lr_scheduler_configs)
        return "the frequency of a scheduler counts batches" if counts else ""

    def accumulation_schedulers(self) -> list[Any]:
        return [one for one in self.trainer.callbacks if type(one).__name__ == "GradientAccumulationScheduler"]

    def accumulates(self) -> bool:
        """Whether the accumulation is ours to set."""
        return bool(self.trainer.lightning_module.automatic_optimization) and not self.accumulation_schedulers()

    def sources_of(self, loader: Any) -> list[Any]:
        """The batch sampler of each planned rank."""
        ranks, own = planned_ranks(self.worker.ranks), loader.batch_sampler
        # With tensor parallelism, several ranks share a sampler's part.
        parts = loader.sampler.num_replicas if isinstance(loader.sampler, DistributedSampler) else 1
        sharded = parts == self.worker.ranks or self.worker.ranks == 1
        self.resizable = type(own) is BatchSampler and sharded
        if ranks == self.worker.ranks or not self.resizable:
            return [own] * self.worker.ranks
        samplers = [self.sampler_of(loader, rank, ranks) for rank in range(ranks)]
        return [BatchSampler(sampler, own.batch_size, own.drop_last) for sampler in samplers]

    def sampler_of(self, loader: Any, rank: int, ranks: int) -> Any:
        own = loader.sampler
        if not isinstance(own, DistributedSampler):
            return self.distributed_sampler(loader, True, 0, num_replicas=ranks, rank=rank)
        if ranks == 1 and not isinstance(self.given_loader.sampler, DistributedSampler):
            return self.given_loader.sampler  # One device takes the loader's own order.
        DistributedSampler.__init__(
            other := copy.copy(own), own.dataset, ranks, rank, own.shuffle, own.seed, own.drop_last
        )
        return other

    def piece(self, batch: int) -> Piece | None:
        pieces = (
            self.source.plan.pieces
            if isinstance(self.source, Feed)
            else self.plan.pieces
            if self.plan is not None
            else []
        )
        return pieces[batch] if batch < len(pieces) else None

    def scale(self, batch: int) -> float:
        """For the loss of a batch, which Lightning has divided by the accumulation."""
        plan = self.plan
        return plan.scale(batch) * plan.accumulation / self.accumulation if plan and plan.is_remedy else 1.0

    def state_dict(self, done: int) -> dict[str, Any]:
        if isinstance(self.source, Feed):
            return {"made": self.made, "indexed": self.source.state_dict(done)}
        return {"made": self.made, "stream": self.source.state_dict() if self.source else {}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Lightning has made the loaders for the first epoch, which may not be those that the run was using."""
        loop, made = self.trainer.fit_loop, state.get("made")
        progress, randomness = loop.epoch_progress.current, Randomness()
        if made is None:  # An early release made them from its seed.
            reloads = self.trainer.reload_dataloaders_every_n_epochs
            epoch = progress.processed - progress.processed % reloads if reloads else 0
            made = {"epoch": epoch, "from": {}}
        other_draws = differing(self.made.get("from", {}), made["from"])
        if self.source is not None and (made["epoch"] != self.made["epoch"] or other_draws):
            loop._combined_loader.reset()
            epoch, progress.processed, loop._combined_loader = progress.processed, made["epoch"], None
            with randomness.preserved():
                randomness.set(made["from"])
                loop.setup_data()
            progress.processed = epoch
        if self.source is not None:
            combined = loop._combined_loader
            emptied = combined._iterator
            combined.reset()  # Ends the workers that Lightning has started.
            combined._iterator = emptied  # It asks this for the length, even if nothing is left to train.
            self.source.load_state_dict(state.get("indexed" if isinstance(self.source, Feed) else "stream", {}))

    def enter_epoch(self, fetcher: Any, done: int) -> None:
        """Makes the fetcher go on after the epoch's first `done` batches."""
        assert self.source is not None
        epoch = self.trainer.current_epoch
        for loader in self.trainer.fit_loop._combined_loader.flattened:
            self.set_epoch(loader, epoch)
        if self.seed is not None and not self.is_indexed():
            self.enter_seeded_epoch(fetcher, self.seed, done)
            return
        if isinstance(self.source, Feed):
            self.source.seed = self.seed
        self.begin_epoch(epoch, done)
        iter(fetcher).fetched += done

    def enter_seeded_epoch(self, fetcher: Any, seed: int, done: int) -> None:
        epoch = self.trainer.current_epoch
        for loader in fetcher.combined_loader.flattened:
            seed_order(loader, seed, epoch)
        with seeded(seed, epoch):
            iter(fetcher)
        fetcher.iterator = self.seed_each(fetcher.iterator, epoch)
        for _ in range(done):
            next(fetcher, None)

    def seed_each(self, batches: Iterator[Any], epoch: int) -> Iterator[Any]:
        for index in itertools.count():
            with seeded(self.seed, epoch, index):
                batch = next(batches, None)
            if batch is None:
                return
            yield batch
