"""Cuts a framework's own batches into smaller ones, or for other ranks, so that each update keeps its samples."""

from __future__ import annotations

import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from supervise._data.loading import Order
from supervise._data.sources import sampler_chain
from supervise._state.generators import mix, seeded
from supervise._worker import Worker


def planned_ranks(ranks: int) -> int:
    """The number of ranks that the trainer's batch settings are meant for, where there are now `ranks`."""
    return int(os.environ.get("SUPERVISE_PLANNED_RANKS") or ranks)


def warn_if_not_as_planned(worker: Worker) -> None:
    """Warns that the global batch changes, for data that a Plan cannot partition among another number of ranks."""
    if (planned := planned_ranks(worker.ranks)) != worker.ranks and worker.rank == 0:
        warnings.warn(
            f"the global batch CHANGES to {worker.ranks}/{planned} of its size: the batch settings are meant for "
            f"{planned} rank(s), and this data loader cannot be divided among {worker.ranks}",
            stacklevel=2,
        )


def spread(cuts: int, batch: int, accumulation: int, planned: int, worker: Worker) -> int:
    """Into how many pieces, at least `cuts`, to cut each batch so that more ranks than planned get equally many."""
    if planned >= worker.ranks:
        return cuts
    batches = accumulation * planned
    if even := next((more for more in range(cuts, batch + 1) if more * batches % worker.ranks == 0), None):
        return even
    if worker.rank == 0:
        warnings.warn(
            f"the global batch of {batch * batches} samples, meant for {planned} rank(s), does not divide among "
            f"{worker.ranks}: it is kept, so some ranks work on fillers that count for nothing",
            stacklevel=2,
        )
    return max(cuts, min(batch, divide_up(worker.ranks, batches)))


def divide_up(value: int, by: int) -> int:
    return -(-value // by)


def set_epoch(source: Any, epoch: int) -> None:
    for sampler in sampler_chain(source):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


def seed_order(source: Any, seed: int, epoch: int) -> None:
    """Makes the order of a loader or sampler independent of the epochs that this process has gone through."""
    set_epoch(source, epoch)
    for sampler in sampler_chain(source):
        if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
            generator.manual_seed(mix(seed, epoch))


class Piece(NamedTuple):
    samples: list[int]
    share: float  # Of the batch that it was cut from. It is 0 for a filler, which keeps the ranks in step.


class Plan:
    """This rank's pieces of one epoch at a time. With no remedy in force, they are the framework's batches.

    `sources` are the batch samplers of all the planned ranks, each good for `length` batches an epoch, of which
    `accumulation` make an update.
    """

    def __init__(self, worker: Worker, sources: Sequence[Any], length: int, accumulation: int, cuts: int) -> None:
        self.planned_ranks, self.planned_length, self.planned_accumulation = len(sources), length, accumulation
        self._rank, self._ranks, self._cuts = worker.rank, worker.ranks, cuts
        # With the ranks as planned, each needs only its own batches.
        self.ranks_as_planned = len(sources) == worker.ranks
        self._sources = [sources[worker.rank]] if self.ranks_as_planned else sources
        self.own_source = self._sources[0]
        self.is_remedy = cuts > 1 or not self.ranks_as_planned
        self.per_fetch = cuts if self.ranks_as_planned else 1  # The pieces of one batch are loaded together.
        self.accumulation = self.pieces_for(accumulation)
        self.pieces: list[Piece] = []
        self._key: tuple[int, ...] = ()
        self._skip = 0

    def pieces_for(self, batches: int) -> int:
        return divide_up(batches * self._cuts * self.planned_ranks, self._ranks)

    def __len__(self) -> int:
        updates, rest = divmod(self.planned_length, self.planned_accumulation)
        return updates * self.accumulation + self.pieces_for(rest)

    def __bool__(self) -> bool:
        return True

    def add(self, batch: list[int]) -> list[Piece]:
        """With the ranks as planned: takes this rank's next batch, and returns its pieces."""
        self.pieces += (pieces := self._cut(batch))
        return pieces

    def draw_all(self, epoch: int, before_each: Callable[[], None]) -> None:
        """Draws the whole epoch of every planned rank, and keeps this rank's share."""
        drawn = []
        for source in self._sources:
            set_epoch(source, epoch)
            before_each()
            drawn.append(list(source)[: self.planned_length])
        self._partition(drawn)

    def begin(self, seed: int, epoch: int, skip: int = 0) -> None:
        """Draws the whole epoch from a seed. The Plan is then a batch sampler that starts after `skip` pieces."""
        self._key, self._skip, drawn = (seed, epoch), skip, []
        for source in self._sources:
            seed_order(source, seed, epoch)
            with seeded(seed, epoch):
                drawn.append([list(batch) for batch in itertools.islice(source, self.planned_length)])
        self._partition(drawn)

    def __iter__(self) -> Iterator[Order]:
        return (Order(piece.samples, self._key) for piece in self.pieces[self._skip :])

    def scale(self, index: int) -> float:
        """The factor on a piece's mean loss that gives its samples their planned weight once ranks are averaged."""
        return self.pieces[index].share * self._ranks / self.planned_ranks

    def _partition(self, drawn: list[list[list[int]]]) -> None:
        self.pieces = []
        for start in range(0, self.planned_length, self.planned_accumulation):
            update = [batch for own in drawn for batch in own[start : start + self.planned_accumulation]]
            pieces = [piece for batch in update for piece in self._cut(batch)]
            if not self.ranks_as_planned:
                pieces += [Piece(update[0][:1], 0)] * (-len(pieces) % self._ranks) if update else []
                pieces = pieces[self._rank :: self._ranks]
            self.pieces += pieces

    def _cut(self, batch: list[int]) -> list[Piece]:
        if self._cuts == 1:
            return [Piece(batch, 1)]
        edges = [divide_up(len(batch) * index, self._cuts) for index in range(self._cuts + 1)]
        return [
            Piece(batch[begin:end] if end > begin else batch[:1], (end - begin) / len(batch))
            for begin, end in zip(edges, edges[1:])
        ]
