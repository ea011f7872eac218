"""Enters an epoch of any iterable, such as a stream, at any batch, by reading it again from the start."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from supervise._data.sources import Counters, Randomness, State, differing

MAX_JUMPS = 128  # Each is a few kilobytes in every snapshot.
END = object()


class Replay:
    """Reading again gives the same batches if the generators go through the same states.

    So it notes their states when the epoch is opened. Training may draw from a generator that loading draws from too,
    as dropout on a CPU does. It then also notes the state that each such read starts from, which it calls a jump.
    """

    def __init__(self, loaders: list[Any], on_inexact: Callable[[str], None]) -> None:
        self._randomness, self._counters, self._on_inexact = Randomness(*loaders), Counters(*loaders), on_inexact
        self._epoch = self._skip = 0
        self._state: dict[str, Any] = {}
        self._resumed = False
        self._left_by_loading: State = {}
        if any(getattr(one, "persistent_workers", False) for one in loaders):
            on_inexact("the state of a stream's persistent workers is not saved")
        if any(getattr(one, "num_workers", 0) and not getattr(one, "in_order", True) for one in loaders):
            on_inexact("the loader gives its batches in no fixed order")

    def begin(self, epoch: int, done: int = 0) -> None:
        """The next open() starts this epoch, after its first `done` batches."""
        self._epoch, self._skip = epoch, done
        if not self._resumed:
            self._state["epoch"] = epoch  # Lightning makes its first iterator before it knows for which epoch.

    def state_dict(self) -> dict[str, Any]:
        return {**self._state, "own": self._randomness.get(own_only=True), "last_counters": self._counters.get()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._randomness.set(state.get("own", {}))
        self._counters.set(state.get("last_counters", {}))
        self._state, self._resumed = state, "jumps" in state

    def open(self, open_batches: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        done, self._skip, randomness = self._skip, 0, self._randomness
        in_epoch, self._resumed = self._resumed and self._state["epoch"] == self._epoch, False
        with randomness.preserved() if in_epoch or done else contextlib.nullcontext():
            if in_epoch:
                randomness.set(self._state["opened"])
                self._counters.set(self._state["counters"])
            else:
                self._state = {"epoch": self._epoch, "opened": randomness.get(), "counters": self._counters.get()}
                self._state.update(jumps={}, reads=0)
            batches = open_batches()
            ahead: collections.deque[Any] = collections.deque()  # What the framework had read but not trained on.
            for index in range(reads := max(done, self._state["reads"])):
                randomness.set(self._state["jumps"].get(index, {}))
                if (batch := next(batches, END)) is not END and index >= done:
                    ahead.append(batch)
            self._state["reads"], self._left_by_loading = reads, randomness.get()
        return self._read_on(ahead, batches)

    def _read_on(self, ahead: collections.deque[Any], batches: Iterator[Any]) -> Iterator[Any]:
        while ahead:
            yield ahead.popleft()
        while True:
            before = self._randomness.get()
            batch = next(batches, END)
            after = self._randomness.get()
            drawn = {name: before[name] for name in differing(before, after)}
            if jump := {name: drawn[name] for name in differing(drawn, self._left_by_loading)}:
                self._note(jump)
            self._left_by_loading.update({name: after[name] for name in drawn})
            self._state["reads"] += 1
            if batch is END:
                return
            yield batch

    def _note(self, jump: State) -> None:
        jumps = self._state["jumps"]
        jumps[self._state["reads"]] = jump
        if len(jumps) > MAX_JUMPS:
            # The first ones hold the seed of a shuffle, and the last ones belong to what has been read ahead.
            del jumps[list(jumps)[MAX_JUMPS // 2]]
            self._on_inexact("the stream draws from a random generator that training draws from too")
