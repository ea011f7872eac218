"""Cuts the batches of a stream into smaller ones. A stream has no indices, so its finished batches are sliced."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from typing import Any

from supervise._data.plan import Piece, Plan
from supervise._rescue.batches import sizes, take_rows
from supervise._worker import Worker


class StreamPlan(Plan):
    """`batch` is the loader's batch size. `length` is in batches an epoch, if that is known."""

    def __init__(self, worker: Worker, batch: int, length: int | None, accumulation: int, cuts: int) -> None:
        super().__init__(worker, [None] * worker.ranks, length or sys.maxsize // cuts, accumulation, cuts)
        self._batch = batch
        self._is_batch_first = False
        # An endless stream has endlessly many pieces, so equal ones are shared.
        self._pieces_of = functools.lru_cache(maxsize=None)(lambda rows: self._cut(list(range(rows))))

    def _rows(self, batch: Any) -> int:
        """A batch that is not plainly one row for each sample counts as a single row, and so stays whole."""
        found = sizes(batch)
        # Only a full batch shows that the first axis counts samples, rather than tokens, say.
        self._is_batch_first |= found == {self._batch}
        return min(found) if self._is_batch_first and len(found) == 1 and 0 < min(found) <= self._batch else 1

    def cut(self, batches: Iterator[Any], done: int) -> Iterator[Any]:
        """Gives the pieces of the batches that follow the epoch's first `done` pieces."""
        self.pieces = [Piece([], 0)] * done
        for batch in batches:
            pieces = self._pieces_of(rows := self._rows(batch))
            self.pieces += pieces
            for piece in pieces:
                whole = len(piece.samples) == rows
                yield batch if whole else take_rows(batch, slice(piece.samples[0], piece.samples[-1] + 1))
