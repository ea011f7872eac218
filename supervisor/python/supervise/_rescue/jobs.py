"""A batch with the pass to make over it, and the pieces that it is cut into."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Any, Callable

from supervise._rescue import batches


def versions(tensors: Sequence[Any]) -> list[int]:
    """Each rises when its tensor is changed in place."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _indices(samples: Sequence[Any]) -> list[int]:
    try:
        return list(map(operator.index, samples))
    except TypeError:  # A data set may take other keys.
        return []


class Job:
    """One batch, as the trainer would have run it.

    `run(batch, share, begins)` makes a pass over all of it or a piece. `share` is the piece's part of the batch's
    weight, and `begins` says whether it is the batch's first pass. `rows` is the number of samples, if that is known,
    and `count` weighs a piece, if its rows do not.
    """

    def __init__(
        self,
        batch: Any,
        run: Callable[[Any, float, bool], Any],
        *,
        samples: Sequence[Any] = (),
        rows: int | None = None,
        count: Callable[[Any], float] | None = None,
    ) -> None:
        self.given, self.run, self.samples, self.count = batch, run, _indices(samples), count
        sizes = batches.sizes(batch)
        self.is_plain, self._batch = -1 not in sizes, batch
        try:  # A pass may take an entry out of its batch, or change a tensor in it.
            self._batch = batches.take_rows(batch, batches.ALL_ROWS) if self.is_plain else batch
        except Exception:  # A container of the trainer's own cannot be copied, which is no reason to fail.
            self.is_plain = False
        # Another first axis, such as that of packed tokens, must not be cut.
        is_cuttable = self.is_plain and len(sizes) == 1 and (rows is None or sizes == {rows})
        self.size = max(sizes) if is_cuttable else rows or 0
        self.rows = self.size if is_cuttable else 1
        self.shapes = batches.describe_shapes(batch)
        self._tensors = batches.tensors_in(batch)
        self._versions = versions(self._tensors)
        self.bytes = sum(tensor.numel() * tensor.element_size() for tensor in self._tensors)

    def is_unchanged(self) -> bool:
        return self.is_plain and versions(self._tensors) == self._versions

    def take(self, rows: range) -> Any:
        return batches.take_rows(self._batch, batches.ALL_ROWS if len(rows) == self.rows else slice(rows[0], rows.stop))


@dataclasses.dataclass
class Piece:
    job: Job
    rows: range
    share: float = 1.0
    recomputed: bool = False
    random_state: dict[str, Any] | None = None  # From when it was first begun.
    terms: list[float] | None = None  # As terms_in_means() gives them.
    result: Any = None
    logged: list[Any] = dataclasses.field(default_factory=list)  # What a PassLog has held back.

    def suspects(self) -> list[int]:
        """All rows of a padded batch are as long as the longest, so a piece that fails need not hold that sample."""
        job = self.job
        return job.samples if job.shapes or len(self.rows) == job.rows else job.samples[self.rows[0] : self.rows.stop]

    def cut(self, pieces: int) -> list[Piece]:
        size, pieces = len(self.rows), min(pieces, len(self.rows))
        if pieces <= 1:
            return [self]
        parts = [self.rows[size * index // pieces : size * (index + 1) // pieces] for index in range(pieces)]
        counts: list[float] = [len(part) for part in parts]
        if self.job.count and any(weighed := [float(self.job.count(self.job.take(part))) for part in parts]):
            counts = weighed
        # The mean loss of a piece with nothing to count is not a number.
        shares = [(part, self.share * count / sum(counts)) for part, count in zip(parts, counts) if count]
        cut = [Piece(self.job, part, share, self.recomputed) for part, share in shares]
        cut[0].random_state = self.random_state
        return cut


def true_shares(pieces: Sequence[Piece]) -> list[float] | None:
    """What the pieces of one batch should weigh, going by the terms that their losses have averaged.

    It is None if that is unknown, or if the losses have several means that would each need other weights.
    """
    terms = [piece.terms for piece in pieces if piece.terms is not None]
    if len(terms) < len(pieces) or len(set(map(len, terms))) > 1 or not all(map(any, zip(*terms))):
        return None
    first, *others = ([count / sum(counts) for count in counts] for counts in zip(*terms))
    return first if all(are_close(first, other) for other in others) else None


def are_close(shares: Sequence[float], others: Sequence[float]) -> bool:
    return all(math.isclose(one, other, rel_tol=1e-6) for one, other in zip(shares, others))
