"""In a drill, writes down the samples and learning rates of each update. supervisor/worker/trace.h has the format."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from supervise._state.fencing import before_each_update


class Trace:
    """Outside a drill, it does nothing."""

    def __init__(self, rank: int) -> None:
        self._path, self._rank = os.environ.get("SUPERVISE_TRACE"), rank
        self._seen: dict[str, list[Any]] = {}
        self.step = 0
        """The number of finished updates."""

    def watch(self, optimizer: Any) -> Callable[[], None]:
        """Notes a torch optimizer's rates whenever it updates. Returns a function that undoes this."""
        return before_each_update(optimizer, self._note_rates) if self._path else lambda: None

    def _note_rates(self, optimizer: Any, *_: object) -> None:
        rates = [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]
        self._seen.setdefault("rates", []).extend(rates)

    def samples(self, indices: Iterable[int]) -> None:
        """An adapter calls this for each micro-batch that it trains on. A Sampler writes its own lines."""
        if self._path:
            self._seen.setdefault("samples", []).extend(map(int, indices))

    def end_step(self) -> None:
        self.step += 1
        if self._path and self._seen:
            with open(self._path, "ab", buffering=0) as file:
                file.write(json.dumps({"step": self.step, "rank": self._rank, **self._seen}).encode() + b"\n")
            self._seen.clear()
