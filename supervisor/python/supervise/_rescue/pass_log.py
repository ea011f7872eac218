"""Keeps a rescue out of the trainer's logs: a batch counts once, however often it was begun and however it was cut."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any


class PassLog:
    """For a trainer whose logs are out of our sight. An adapter has a subclass for those of its framework."""

    @contextlib.contextmanager
    def recording(self, batch: Any, *, hold: bool) -> Iterator[list[Any]]:
        """Surrounds a pass, and undoes what it has logged if it fails. With `hold`, that goes into the list instead."""
        yield []

    def merge(self, pieces: Sequence[tuple[list[Any], float]]) -> None:
        """Logs for a whole batch, given what was held of each of its pieces and that piece's share."""


def weighted_mean(values: Sequence[Any], weights: Sequence[float]) -> Any:
    return sum(value * weight for value, weight in zip(values, weights) if weight) / sum(weights)
