"""The training data of Lightning's fit loop: cut to this attempt's micro-batch, and entered at any batch."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.link import Limit
from supervise._data.loading import exact_loader, limit_workers
from supervise._data.plan import Plan, planned_ranks, set_epoch, spread, warn_if_not_as_planned
from supervise._errors import Error
from supervise._state.generators import seeded
from supervise._worker import Worker


def _is_indexed(loader: Any) -> bool:
    if getattr(type(loader), "__iter__", None) is not DataLoader.__iter__:
        return False
    return not isinstance(loader.dataset, IterableDataset) and hasattr(loader.batch_sampler, "__len__")


def _portion(length: int, limit: float) -> int:
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


class Data:
    """One DataLoader of indexed samples gets a Plan. Anything else is read again from the start of the epoch."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, distributed_sampler: Method) -> None:
        self.trainer, self.worker, self.hooks, self.distributed_sampler = trainer, worker, hooks, distributed_sampler
        self.seed = torch.initial_seed()
        self.accumulation = trainer.accumulate_grad_batches
        self.micro_batch, self.eval_batch = Limit(worker.micro_batch), Limit(worker.eval_batch)
        self.loader_workers = Limit(worker.loader_workers)
        self.plan: Plan | None = None
        self.resizable = False
        self.given_loader: Any = None  # For training, before Lightning has shared it out among the ranks.
        hooks.wrap(trainer._data_connector, "_prepare_dataloader", self.prepare_loader)
        hooks.wrap(trainer.fit_loop, "setup_data", self.set_up)

    def close_knobs(self) -> None:
        for limit in (self.micro_batch, self.eval_batch, self.loader_workers):
            limit.close()

    def prepare_loader(self, original: Method, *arguments: Any, **options: Any) -> Any:
        loader = original(*arguments, **options)
        if options["mode"] == "train":
            self.given_loader = arguments[0]
        if isinstance(loader, DataLoader):
            if loader.num_workers > 0:
                limit_workers(loader, self.loader_workers(loader.num_workers))
            if options["mode"] != "train" and type(loader.batch_sampler) is BatchSampler:
                loader.batch_sampler.batch_size = self.eval_batch(loader.batch_sampler.batch_size)
        return loader

    def set_up(self, original: Method) -> None:
        loop = self.trainer.fit_loop
        before = loop._data_fetcher
        with seeded(self.seed, "loaders", self.trainer.current_epoch):
            original()
        if loop._data_fetcher is before:
            return
        if "DataLoaderIter" in type(loop._data_fetcher).__name__:
            raise Error("a training_step that takes dataloader_iter is not supported", DO_WITHOUT)
        loaders = loop._combined_loader.flattened
        self.plan = None
        if len(loaders) == 1 and _is_indexed(loaders[0]) and loop.max_batches > 0 and self.accumulates():
            self.install_plan(loaders[0])
        if self.plan is None or not self.resizable:
            warn_if_not_as_planned(self.worker)

    def accumulates(self) -> bool:
        """Whether the accumulation is ours to set."""
        scheduled = any(type(one).__name__ == "GradientAccumulationScheduler" for one in self.trainer.callbacks)
        return bool(self.trainer.lightning_module.automatic_optimization) and not scheduled

    def sources_of(self, loader: Any) -> list[Any]:
        """The batch sampler of each planned rank."""
        ranks, own = planned_ranks(self.worker.ranks), loader.batch_sampler
        shared_out = isinstance(loader.sampler, DistributedSampler) or self.worker.ranks == 1
        self.resizable = type(own) is BatchSampler and shared_out
        if ranks == self.worker.ranks or not self.resizable:
            return [own] * self.worker.ranks
        samplers = [self.sampler_of(loader, rank, ranks) for rank in range(ranks)]
        return [BatchSampler(sampler, own.batch_size, own.drop_last) for sampler in samplers]

    def sampler_of(self, loader: Any, rank: int, ranks: int) -> Any:
        own = loader.sampler
        if not isinstance(own, DistributedSampler):
            return self.distributed_sampler(loader, True, 0, num_replicas=ranks, rank=rank)
        if ranks == 1 and not isinstance(self.given_loader.sampler, DistributedSampler):
            # One device takes the loader's own order, which all ranks must now draw alike.
            self.seed = self.trainer.strategy.broadcast(self.seed)
            return self.given_loader.sampler
        DistributedSampler.__init__(
            other := copy.copy(own), own.dataset, ranks, rank, own.shuffle, own.seed, own.drop_last
        )
        return other

    def install_plan(self, loader: Any) -> None:
        trainer, loop = self.trainer, self.trainer.fit_loop
        sources = self.sources_of(loader)
        length = _portion(len(sources[0]), trainer.limit_train_batches)
        batch = getattr(loader.batch_sampler, "batch_size", None)
        cuts = spread(self.micro_batch.cuts(batch), batch, self.accumulation, len(sources), self.worker) if batch else 1
        self.plan = plan = Plan(self.worker, sources, length, self.accumulation, cuts)
        loop._combined_loader.reset()
        loop._combined_loader.flattened = [exact_loader(loader, plan)]
        loop._combined_loader.limits = [len(plan)]
        loop.max_batches = len(plan)
        iter(loop._data_fetcher)  # Lightning expects an iterator to exist from here on.
        self.hooks.assign(trainer, accumulate_grad_batches=plan.accumulation)
        if trainer.val_check_batch is not None:
            interval = trainer.val_check_interval
            planned = interval if isinstance(interval, int) else max(1, int(length * interval))
            scaled = round(planned * plan.accumulation / self.accumulation)
            trainer.val_check_batch = len(plan) if planned == length else scaled

    def scale(self, batch: int) -> float:
        """For the loss of a batch, which Lightning has divided by the accumulation."""
        return self.plan.scale(batch) * self.plan.accumulation / self.accumulation if self.plan else 1.0

    def enter_epoch(self, fetcher: Any, done: int) -> None:
        """Makes the fetcher go on after the epoch's first `done` batches."""
        epoch = self.trainer.current_epoch
        if self.plan:
            self.plan.begin(self.seed, epoch, done)
            iter(fetcher).fetched = done
            return
        for loader in fetcher.combined_loader.flattened:
            set_epoch(loader, self.seed, epoch)
        with seeded(self.seed, epoch):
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
