"""Partitions samples so that a run sees the same data whatever its micro-batch and number of ranks."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from supervise import _native
from supervise._rescue.batches import describe_shapes
from supervise._rescue.plain_loop import Loaded
from supervise._worker import Worker


class MicroBatch(NamedTuple):
    samples: list[int]
    """Indices into the data set. Never empty."""
    weight: float
    """Multiply the micro-batch's mean loss by this. Summed on each rank and averaged over ranks, as DDP does, the
    result is the mean over the global batch. It is 0 for a filler that only keeps the ranks' collectives in step."""


class Sampler:
    """Epochs follow each other without a gap, each in its own order, so every update has `global_batch` samples."""

    def __init__(
        self,
        worker: Worker,
        *,
        samples: int,
        global_batch: int,
        micro_batch: int | None = None,
        seed: int = 0,
        shuffle: bool = True,
        name: str = "data",
        micro_batch_floor: int = 1,
        adapt_micro_batch: bool = True,
        changes_results: str = "",
    ) -> None:
        """Offers the supervisor `micro_batch` as a knob, which by default is a rank's whole share of an update.

        No remedy sets it below `micro_batch_floor`, or changes it at all without `adapt_micro_batch`. If a sample's
        loss depends on the others in its micro-batch, say why in `changes_results`.

        The Sampler tracks its own position, under `name`.
        """
        self._worker, self._samples, self._seed = worker, samples, seed % 2**64
        self._global_batch = global_batch
        options = samples, global_batch, micro_batch or 0, self._seed, shuffle, micro_batch_floor, adapt_micro_batch
        self._native = _native.Sampler(worker._native, name, *options, changes_results=changes_results)
        worker._coverage.data_is_covered = worker._has_sampler = True
        worker._batch_caveat = worker._batch_caveat or changes_results

    @property
    def epoch(self) -> int:
        """The epoch, counted from 1, in which the next batch begins."""
        return self._native.epoch

    @property
    def micro_batch(self) -> int:
        """The micro-batch of this attempt. Unless this is read or loader() is used, a remedy may be lifted with no
        restart, so that next() goes on with a larger one."""
        return self._native.micro_batch

    def next(self) -> list[MicroBatch]:
        """This rank's share of the next update. Every rank gets equally many micro-batches."""
        self._require_restored()
        self._worker._schedulers.check()
        return [MicroBatch(*part) for part in self._native.next()]

    def loader(self, dataset: Any, **options: Any) -> Iterator[list[tuple[Any, float]]]:
        """next(), loaded by a torch DataLoader: an endless iterator of updates, each a list of (batch, weight).

        `options` are the DataLoader's, other than those that choose the samples. Call this before restore(), since it
        offers `num_workers` as a knob. However far the workers read ahead, the position is that of the updates taken.
        """
        from supervise._data import loading

        if hasattr(dataset, "__len__") and len(dataset) < self._samples:
            raise ValueError(
                f"the Sampler was made for {self._samples} samples, but the data set has only {len(dataset)}"
            )
        model = loading.model_loader(dataset, options)
        loading.limit_workers(model, self._worker.loader_workers(model.num_workers))

        def orders(start: _native.Sampler) -> Iterator[loading.Order]:
            for ahead in itertools.count():
                epoch = (start.position + ahead * self._global_batch) // self._samples + 1
                yield from (loading.Order(samples, (self._seed, epoch)) for samples, _ in start.peek(ahead))

        def updates() -> Iterator[list[tuple[Any, float]]]:
            self._require_restored()
            batches = iter(loading.exact_loader(model, orders(self._native.copy())))
            while True:
                parts = self.next()
                update = Loaded((next(batches), part.weight) for part in parts)
                update.samples = [part.samples for part in parts]
                self._worker.describe_batch([*itertools.chain(*update.samples)], describe_shapes(update[0][0]))
                yield update

        return updates()

    def _require_restored(self) -> None:
        if not self._worker._restored:
            raise RuntimeError("a Sampler cannot be used before Worker.restore(), which sets its position")

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a DataLoader of your own would lose the position and the weights: use Sampler.loader()")
