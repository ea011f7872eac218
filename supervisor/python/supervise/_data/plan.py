"""Cuts a framework's own batches into smaller ones, or for other ranks, so that each update keeps its samples."""

import itertools
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from supervise._data.loading import Order
from supervise._state.generators import mix, seeded
from supervise._worker import Worker


def planned_ranks(ranks: int) -> int:
    """The number of ranks that the trainer's batch settings are meant for, where there are now `ranks`."""
    return int(os.environ.get("SUPERVISE_PLANNED_RANKS") or ranks)


def warn_if_not_as_planned(worker: Worker) -> None:
    """For data that a Plan cannot deal out anew."""
    if (planned := planned_ranks(worker.ranks)) != worker.ranks and worker.rank == 0:
        warnings.warn(
            f"the global batch CHANGES to {worker.ranks}/{planned} of its size: the batch settings are meant for "
            f"{planned} rank(s), and this data loader cannot be dealt out to {worker.ranks}",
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


def set_epoch(source: Any, seed: int, epoch: int) -> None:
    """Makes the order of a loader or sampler independent of the epochs that this process has gone through."""
    while source is not None:
        if hasattr(source, "set_epoch"):
            source.set_epoch(epoch)
        if isinstance(generator := getattr(source, "generator", None), torch.Generator):
            generator.manual_seed(mix(seed, epoch))
        inner = getattr(source, "batch_sampler", None)
        source = getattr(source, "sampler", None) if inner is None else inner


class Piece(NamedTuple):
    samples: list[int]
    share: float  # Of the batch that it was cut from. It is 0 for a filler, which keeps the ranks in step.


class Plan:
    """A batch sampler, one epoch at a time. With no remedy in force, it gives the framework's batches unchanged.

    `sources` are the batch samplers of all the planned ranks, each good for `length` batches an epoch, of which
    `accumulation` make an update.
    """

    def __init__(self, worker: Worker, sources: Sequence[Any], length: int, accumulation: int, cuts: int) -> None:
        self.planned_ranks, self.planned_length, self.planned_accumulation = len(sources), length, accumulation
        self._rank, self._ranks, self._cuts = worker.rank, worker.ranks, cuts
        # With the ranks as planned, each needs only its own batches.
        self._alone = len(sources) == worker.ranks
        self._sources = [sources[worker.rank]] if self._alone else sources
        self.accumulation = self._pieces_for(accumulation)
        self.pieces: list[Piece] = []
        self._key: tuple[int, ...] = ()
        self._skip = 0

    def _pieces_for(self, batches: int) -> int:
        return divide_up(batches * self._cuts * self.planned_ranks, self._ranks)

    def __len__(self) -> int:
        updates, rest = divmod(self.planned_length, self.planned_accumulation)
        return updates * self.accumulation + self._pieces_for(rest)

    def __iter__(self) -> Iterator[Order]:
        return (Order(piece.samples, self._key) for piece in self.pieces[self._skip :])

    def begin(self, seed: int, epoch: int, skip: int = 0) -> None:
        self._key, self._skip, self.pieces = (seed, epoch), skip, []
        drawn = [self._draw(source, seed, epoch) for source in self._sources]
        for start in range(0, self.planned_length, self.planned_accumulation):
            update = [batch for own in drawn for batch in own[start : start + self.planned_accumulation]]
            pieces = [piece for batch in update for piece in self._cut(batch)]
            if not self._alone:
                pieces += [Piece(update[0][:1], 0)] * (-len(pieces) % self._ranks) if update else []
                pieces = pieces[self._rank :: self._ranks]
            self.pieces += pieces

    def scale(self, index: int) -> float:
        """What makes the mean loss of a piece count as in the plan, given that both are averaged over their ranks."""
        return self.pieces[index].share * self._ranks / self.planned_ranks

    def _draw(self, source: Any, seed: int, epoch: int) -> list[list[int]]:
        set_epoch(source, seed, epoch)
        with seeded(seed, epoch):
            return [list(batch) for batch in itertools.islice(source, self.planned_length)]

    def _cut(self, batch: list[int]) -> Iterator[Piece]:
        edges = [divide_up(len(batch) * index, self._cuts) for index in range(self._cuts + 1)]
        for begin, end in itertools.pairwise(edges):
            yield Piece(batch[begin:end] or batch[:1], (end - begin) / len(batch))
