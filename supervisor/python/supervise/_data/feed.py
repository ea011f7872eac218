"""Gives the batches of a user's DataLoader unchanged, and can enter an epoch at any of them without loading the rest.

With no remedy in force, a Feed draws every random number that the DataLoader would, at the same moment, so training
goes exactly as it does without one. To go on in mid-epoch it needs three things, which it notes along the way:

- The order. It notes the generators' states when the epoch was opened and when the sampler first drew. A resumed run
  sets those, and runs the sampler again for as many batches as it had given.
- The augmentation. Each of a loader's workers has generators of its own, and sends their state with each batch. A
  resumed run hands the states to its new workers. With no workers, the snapshot's global generators are all it takes.
- What the framework has read ahead. That is loaded again, from the state that it was first loaded with.
"""

from __future__ import annotations

import collections
import contextlib
import copy
import itertools
import operator
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data._utils import fetch
from torch.utils.data._utils.pin_memory import pin_memory

from supervise._data.loading import Order, Seeded, exact_loader, limit_workers
from supervise._data.plan import Piece, Plan
from supervise._data.sources import Counters, Randomness, State

# In batches that a framework has taken beyond those of the update under way. Accelerate takes one.
MAX_READ_AHEAD = 4


def is_indexed(loader: Any) -> bool:
    """Whether a Feed can stand in for the loader."""
    kind = type(loader)
    if any(getattr(kind, name, None) is not getattr(DataLoader, name) for name in ("__iter__", "_get_iterator")):
        return False
    # A Feed sends requests of its own through torch's fetcher. axolotl replaces that, to load packed samples.
    if fetch._MapDatasetFetcher.fetch.__module__ != fetch.__name__:
        return False
    in_order = getattr(loader, "in_order", True) or loader.num_workers == 0
    return in_order and not isinstance(loader.dataset, IterableDataset) and hasattr(loader.batch_sampler, "__len__")


class Request(NamedTuple):
    """What one fetch loads: the pieces of a batch."""

    pieces: list[Piece]
    state: State | None = None  # For the generators to start from.
    key: tuple[int, ...] = ()  # If there is one, it seeds the augmentation, and nothing is drawn.


class Loaded:
    def __init__(self, batches: list[Any], state: State) -> None:
        self.batches = batches
        self.state = state  # Of a worker's generators after the fetch, or of the trainer's before it.

    def pin_memory(self) -> Loaded:
        return Loaded([pin_memory(batch) for batch in self.batches], self.state)


class Fetcher(Seeded):
    """The data set, as the loader's workers see it."""

    _randomness: Randomness | None = None

    def __getitems__(self, request: Any) -> Loaded:
        if self._randomness is None:
            self._randomness = Randomness(DataLoader(self._dataset, collate_fn=self._collate))
        randomness, in_worker = self._randomness, get_worker_info() is not None
        with randomness.preserved() if request.state and not in_worker else contextlib.nullcontext():
            randomness.set(request.state or {})
            before = None if in_worker else randomness.get()
            batches = []
            for piece in request.pieces:
                if request.key:
                    batches.append(super().__getitems__(Order(piece.samples, request.key)))
                    continue
                with randomness.preserved() if piece.share == 0 else contextlib.nullcontext():
                    batches.append(self.fetch(piece.samples))
            return Loaded(batches, before or randomness.get())


class _WithLength:
    """A batch sampler that counts the pieces that its batches are cut into."""

    def __init__(self, sampler: Any, length: int) -> None:
        self._sampler, self._length = sampler, length

    def __len__(self) -> int:
        return self._length

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._sampler, name)


class _Requests:
    """The batch sampler of the loader that does the work. Persistent workers keep it from epoch to epoch."""

    def __init__(self) -> None:
        self.make: Callable[[], Iterator[Request]] = lambda: iter(())

    def __iter__(self) -> Iterator[Request]:
        return self.make()


class _Order:
    """One epoch's draws from the sampler, each as the pieces of one fetch."""

    def __init__(self, plan: Plan, epoch: int, randomness: Randomness, began: State | None) -> None:
        self._plan, self._epoch, self._randomness = plan, epoch, randomness
        self._batches: Iterator[Any] = iter(())
        self._started = False
        self.began = began  # The generators at the first draw.
        self.ahead: collections.deque[list[Piece]] = collections.deque()
        self.draws = 0  # Also counts the call that found the sampler exhausted, since that may draw too.
        self.checksum = 0

    def open(self) -> None:
        """A DataLoader calls iter() on its sampler once or twice, and a sampler may shuffle in each."""
        if self._plan.ranks_as_planned:
            self._batches = iter(self._plan.own_source)

    def draw(self) -> bool:
        if not self._started:
            self._start()
        self.draws += 1
        if (batch := next(self._batches, None)) is None:
            return False
        self.ahead.append(pieces := self._plan.add(batch) if self._plan.ranks_as_planned else [batch])
        with contextlib.suppress(TypeError):  # A data set may take other keys than integers.
            indices = [operator.index(sample) for piece in pieces if piece.share for sample in piece.samples]
            self.checksum = zlib.crc32(repr(indices).encode(), self.checksum)
        return True

    def _start(self) -> None:
        self._started, self._plan.pieces = True, []
        if self.began is None and not self._plan.ranks_as_planned and torch.distributed.is_initialized():
            # Every rank draws the batches of all the planned ranks, so they must draw alike.
            torch.distributed.broadcast_object_list(shared := [self._randomness.get()])
            self.began = shared[0]
        self._randomness.set(self.began or {})
        self.began = began = self._randomness.get()
        if not self._plan.ranks_as_planned:
            self._plan.draw_all(self._epoch, lambda: self._randomness.set(began))
            self._batches = iter(self._plan.pieces)


class Feed:
    """`loader` takes the place of `given`. `on_inexact` is told why a resumed epoch may differ from the first."""

    def __init__(self, given: DataLoader[Any], plan: Plan, workers: int, on_inexact: Callable[[str], None]) -> None:
        self.plan, self._given, self._workers, self._on_inexact = plan, given, workers, on_inexact
        self.loader = copy.copy(given)
        vars(self.loader).update(_get_iterator=self._open, _iterator=None, persistent_workers=False)
        if plan.is_remedy:
            vars(self.loader)["batch_sampler"] = _WithLength(given.batch_sampler, len(plan))
        self.seed: int | None = None
        """The first releases drew the order and the augmentation from a seed. A run that they began goes on so."""
        self._randomness, self._counters = Randomness(given), Counters(given)
        self._persistent = given.persistent_workers and given.num_workers > 0
        self._requests = _Requests()
        self._inner: DataLoader[Any] | None = None
        self._epoch = self._skip = 0
        self._saved: dict[str, Any] | None = None
        self._opening: dict[str, Any] = {}
        self._order: _Order | None = None
        self._worker_states: dict[int, State | None] = {}
        ahead = plan.planned_accumulation + MAX_READ_AHEAD
        self._states_before: collections.deque[tuple[int, State | None]] = collections.deque(maxlen=ahead)

    def close(self) -> None:
        """Ends persistent workers, and makes `loader` a plain copy."""
        self._inner = None
        vars(self.loader).pop("_get_iterator", None)
        vars(self.loader)["batch_sampler"] = self._given.batch_sampler

    def begin(self, epoch: int, done: int = 0) -> None:
        """The next iter(loader) starts this epoch, after its first `done` pieces."""
        self._epoch, self._skip = epoch, done
        self._opening["epoch"] = epoch  # Lightning makes its first iterator before it knows for which epoch.

    def _shape(self) -> list[int]:
        """Positions carry over from a snapshot only if these are unchanged. The size of the pieces does not matter."""
        plan = self.plan
        return [
            plan.planned_length,
            plan.planned_accumulation,
            plan.planned_ranks,
            0 if plan.ranks_as_planned else len(plan),
        ]

    def state_dict(self, done: int) -> dict[str, Any]:
        """`done` pieces of the epoch have been trained on."""
        own = {"own": self._randomness.get(own_only=True)}
        if self._saved or self._order is None:
            return {**(self._saved or {}), **own}
        unused = {index: state for index, state in self._states_before if index >= done // self.plan.per_fetch}
        workers = dict(self._worker_states)
        for index in sorted(unused, reverse=True) if self._workers else ():
            workers[index % self._workers] = unused.pop(index)
        order = {"began": self._order.began, "draws": self._order.draws, "checksum": self._order.checksum}
        return {**self._opening, **order, **own, "workers": workers, "read_ahead": unused}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._randomness.set(state.get("own", {}))
        self._saved, self._inner, self._order = state if "opened" in state else None, None, None

    def _open(self) -> Iterator[Any]:
        skip, self._skip = self._skip, 0
        if self.seed is not None:
            self.plan.begin(self.seed, self._epoch, skip)
            self._inner = self._inner or exact_loader(self._limited(), self.plan)
            return iter(self._inner)
        saved, self._saved = self._saved or {}, None
        first, randomness = skip // self.plan.per_fetch, self._randomness
        same_shape = saved.get("shape") == self._shape()
        in_epoch = saved.get("epoch") == self._epoch
        if saved and not in_epoch and self._counters:
            self._run_sampler_through(saved)
        # Persistent workers are seeded once, so a DataLoader draws a seed for them only in the first epoch.
        reused = self._persistent and (saved["reused"] or not in_epoch if saved else self._inner is not None)
        if saved or not reused:
            kept = same_shape and len(saved["workers"]) == self._workers and (in_epoch or reused)
            self._worker_states = saved["workers"] if kept else dict.fromkeys(range(self._workers))
        inner = self._prepare_inner(reused)
        self._states_before.clear()
        read_ahead = saved["read_ahead"] if in_epoch and same_shape and not self._workers else {}

        with randomness.preserved() if in_epoch or first else contextlib.nullcontext():
            if in_epoch:
                randomness.set(saved["opened"])
                self._counters.set(saved["counters"])
            self._opening = {"epoch": self._epoch, "shape": self._shape(), "reused": reused}
            self._opening.update(opened=randomness.get(), counters=self._counters.get())
            self._order = order = _Order(self.plan, self._epoch, randomness, saved["began"] if in_epoch else None)
            draws = saved["draws"] if in_epoch and same_shape else first
            # A DataLoader sends its requests to the workers in turn. Empty ones set each worker's generators, and
            # then bring the turn to the worker that would have loaded the next batch.
            empty = [Request([], state) for _, state in sorted(self._worker_states.items())] if saved else []
            empty += [Request([])] * (first % self._workers if self._workers else 0)

            def catch_up() -> None:
                if order.draws < draws:
                    for _ in range(draws):
                        order.draw()
                    if in_epoch and same_shape and self.plan.ranks_as_planned and order.checksum != saved["checksum"]:
                        self._on_inexact("the sampler did not give the same order again for the epoch under way")
                    for _ in range(min(first, len(order.ahead))):
                        order.ahead.popleft()

            def requests() -> Iterator[Request]:
                catch_up()
                yield from empty
                # Workers that a remedy has taken away drew nothing from the trainer's generators.
                key = (self._epoch,) if self._given.num_workers and not self._workers else ()
                for index in itertools.count(first):
                    if not order.ahead and not order.draw():
                        return
                    yield Request(order.ahead.popleft(), read_ahead.get(index), key)

            def make() -> Iterator[Request]:
                order.open()
                return requests()

            self._requests.make = make
            results = iter(inner)
            catch_up()
        return self._deliver(itertools.islice(results, len(empty), None), first)

    def _deliver(self, results: Iterator[Loaded], first: int) -> Iterator[Any]:
        for index, loaded in enumerate(results, first):
            before: State | None = loaded.state
            if self._workers:
                before, self._worker_states[index % self._workers] = self._worker_states[index % self._workers], before
            self._states_before.append((index, before))
            yield from loaded.batches

    def _run_sampler_through(self, saved: dict[str, Any]) -> None:
        """Leaves a user's sampler as the saved epoch did, for a run that resumes with the next."""
        with self._randomness.preserved():
            self._counters.set(saved["counters"])
            self._randomness.set(saved["opened"])
            order = _Order(self.plan, saved["epoch"], self._randomness, saved["began"])
            order.open()
            for _ in range(saved["draws"]):
                order.draw()

    def _limited(self) -> DataLoader[Any]:
        limit_workers(model := copy.copy(self._given), self._workers)
        return model

    def _prepare_inner(self, reused: bool) -> DataLoader[Any]:
        if reused and self._workers and self._inner is not None:
            return self._inner
        self._inner = inner = exact_loader(self._limited(), self._requests, Fetcher)
        if not reused:
            inner.generator = self._given.generator
        elif self._workers:
            self._requests.make = lambda: iter(())
            iter(inner)
        return inner
