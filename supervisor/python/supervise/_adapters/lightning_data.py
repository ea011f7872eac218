"""The training data of Lightning's fit loop: cut to this attempt's micro-batch, and entered at any batch."""

import contextlib
import copy
import importlib
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler, DistributedSampler

from supervise._adapters.batch_knob import BatchKnob, shuffle_caveat
from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.link import SharedKnob, inexact_reporter
from supervise._data.feed import Feed, is_indexed
from supervise._data.loading import limit_workers
from supervise._data.plan import Piece, Plan, planned_ranks, seed_order, spread, warn_if_not_as_planned
from supervise._data.replay import Replay
from supervise._data.sources import Randomness, State, differing
from supervise._errors import Error
from supervise._state.generators import seeded
from supervise._worker import Worker


def _portion(length: int, limit: float) -> int:
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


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
        self.batch_knob = BatchKnob(worker, "batch_size")
        self.eval_batch = SharedKnob(worker, "eval_batch", "validation batch_size")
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
        hooks.wrap(trainer.fit_loop, "_load_combined_loader_states", self.take_over)

    def close_knobs(self) -> None:
        for knob in (self.batch_knob, self.eval_batch, self.loader_workers):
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
            if type(own) is BatchSampler and (size := self.eval_batch(own.batch_size)) < own.batch_size:
                vars(loader := copy.copy(loader))["batch_sampler"] = BatchSampler(own.sampler, size, own.drop_last)
        return loader

    def set_up(self, original: Method) -> None:
        trainer, loop = self.trainer, self.trainer.fit_loop
        before, self.before_set_up = loop._data_fetcher, Randomness().get()
        with contextlib.nullcontext() if self.seed is None else seeded(self.seed, "loaders", trainer.current_epoch):
            original()
        if loop._data_fetcher is before:
            return
        if "DataLoaderIter" in type(loop._data_fetcher).__name__:
            raise Error("a training_step that takes dataloader_iter is not supported", DO_WITHOUT)
        if not self.resizable:
            warn_if_not_as_planned(self.worker)
        if (plan := self.plan) is not None and plan.is_remedy:
            self.hooks.assign(trainer, accumulate_grad_batches=plan.accumulation)
            interval, length = trainer.val_check_interval, plan.planned_length
            if getattr(trainer, "_val_check_time_interval", None) is None:
                planned = interval if isinstance(interval, int) else max(1, int(length * interval))
                scaled = round(planned * plan.accumulation / self.accumulation)
                trainer.val_check_batch = len(plan) if planned == length else max(1, scaled)

    def take_over(self, original: Method) -> None:
        """Lightning calls this when it has the loaders, just before it first iterates over them."""
        original()
        self.undo.close()
        drawn = differing(self.before_set_up, Randomness().get())
        self.made = {"epoch": self.trainer.current_epoch, "from": {name: self.before_set_up[name] for name in drawn}}
        combined = self.trainer.fit_loop._combined_loader
        loaders, self.plan, self.resizable = combined.flattened, None, False
        if len(loaders) == 1 and is_indexed(loaders[0]) and combined.limits[0] > 0:
            self.source = feed = self.feed_for(loaders[0], combined.limits[0])
            feed.seed = None if self.plan is None else self.seed
            self.undo.callback(feed.close)
            combined.flattened = [feed.loader]
            combined.limits = [len(feed.plan)] if feed.plan.is_remedy else combined.limits
        else:
            self.source = replay = Replay(loaders, self.report_inexact)
            # Python looks for __iter__ in the class alone, so a hook on the object would not be called.
            plain = type(combined)
            methods = {"__iter__": lambda _: replay.open(partial(plain.__iter__, combined))}
            combined.__class__ = type(plain.__name__, (plain,), methods)
            self.undo.callback(setattr, combined, "__class__", plain)
        self.source.begin(self.trainer.current_epoch)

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
            cuts = self.batch_knob.cuts(batch, caveat=self.caveat(loader))
            cuts = spread(cuts, batch, self.accumulation, len(sources), worker)
        self.plan = Plan(worker, sources, length, self.accumulation, cuts)
        return Feed(loader, self.plan, workers, self.report_inexact)

    def caveat(self, loader: Any) -> str:
        trainer = self.trainer
        if any(one.interval == "step" and one.frequency > 1 for one in trainer.lr_scheduler_configs):
            return "the frequency of a scheduler counts batches"
        return "" if trainer.max_epochs == 1 else shuffle_caveat(loader, trainer.lightning_module, self.worker.ranks)

    def accumulation_schedulers(self) -> list[Any]:
        return [one for one in self.trainer.callbacks if type(one).__name__ == "GradientAccumulationScheduler"]

    def accumulates(self) -> bool:
        """Whether the accumulation is ours to set."""
        return bool(self.trainer.lightning_module.automatic_optimization) and not self.accumulation_schedulers()

    def sources_of(self, loader: Any) -> list[Any]:
        """The batch sampler of each planned rank."""
        ranks, own = planned_ranks(self.worker.ranks), loader.batch_sampler
        sharded = isinstance(loader.sampler, DistributedSampler) or self.worker.ranks == 1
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
        pieces = self.source.plan.pieces if isinstance(self.source, Feed) else []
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
        for loader in fetcher.combined_loader.flattened:
            self.set_epoch(loader, epoch)
        if self.seed is not None and self.plan is None:
            self.enter_seeded_epoch(fetcher, self.seed, done)
            return
        if isinstance(self.source, Feed):
            self.source.seed = self.seed
        self.source.begin(epoch, done)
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
