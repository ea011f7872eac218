"""Cuts the batches of a stream into smaller ones. A stream has no indices, so its finished batches are sliced."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from supervise._data.plan import Piece, Plan
from supervise._state.arrays import is_array
from supervise._worker import Worker


def _sizes(value: Any) -> set[int]:
    """The number of rows of each part of a batch, with -1 for a part that cannot be sliced."""
    if is_array(value):
        return {len(value)} if value.ndim else set()
    if isinstance(value, (list, tuple)) and all(isinstance(item, (str, bytes)) for item in value):
        return {len(value)}
    if isinstance(value, (Mapping, list, tuple)):
        return set().union(*map(_sizes, value.values() if isinstance(value, Mapping) else value))
    return set() if value is None or isinstance(value, (str, int, float)) else {-1}


def _slice(value: Any, rows: slice) -> Any:
    if is_array(value):
        return value[rows] if value.ndim else value
    if isinstance(value, Mapping):
        sliced: Any = copy.copy(value)
        for key, item in value.items():
            sliced[key] = _slice(item, rows)
        return sliced
    if not isinstance(value, (list, tuple)):
        return value
    if all(isinstance(item, (str, bytes)) for item in value):
        return value[rows]
    items = [_slice(item, rows) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


class StreamPlan(Plan):
    """`batch` is the loader's batch size. `length` is in batches an epoch, if that is known."""

    def __init__(self, worker: Worker, batch: int, length: int | None, accumulation: int, cuts: int) -> None:
        super().__init__(worker, [None] * worker.ranks, length or sys.maxsize // cuts, accumulation, cuts)
        self.has_length, self._batch = bool(length), batch
        self._is_batch_first = False
        # An endless stream has endlessly many pieces, so equal ones are shared.
        self._pieces_of = functools.lru_cache(maxsize=None)(lambda rows: self._cut(list(range(rows))))

    def _rows(self, batch: Any) -> int:
        """A batch that is not plainly one row for each sample counts as a single row, and so stays whole."""
        sizes = _sizes(batch)
        # Only a full batch shows that the first axis counts samples, rather than tokens, say.
        self._is_batch_first |= sizes == {self._batch}
        return min(sizes) if self._is_batch_first and len(sizes) == 1 and 0 < min(sizes) <= self._batch else 1

    def cut(self, batches: Iterator[Any], done: int) -> Iterator[Any]:
        """Gives the pieces of the batches that follow the epoch's first `done` pieces."""
        self.pieces = [Piece([], 0)] * done
        for batch in batches:
            pieces = self._pieces_of(rows := self._rows(batch))
            self.pieces += pieces
            for piece in pieces:
                whole = len(piece.samples) == rows
                yield batch if whole else _slice(batch, slice(piece.samples[0], piece.samples[-1] + 1))
