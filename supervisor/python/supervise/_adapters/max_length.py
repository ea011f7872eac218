"""A cap on the tokens of a sample, for batches as transformers' collators make them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from supervise._worker import Worker

IGNORED = -100
MIN_LENGTH = 16


def _token_parts(batch: Any) -> list[str]:
    """The entries that have a value for each token. There are none if some other entry depends on the length."""
    ids: Any = batch.get("input_ids") if isinstance(batch, Mapping) else None
    if not torch.is_tensor(ids) or ids.ndim != 2:
        return []
    others = [one for one in batch.values() if not torch.is_tensor(one) or one.shape != ids.shape]
    if not all(torch.is_tensor(one) and one.shape == ids.shape[:1] for one in others):
        return []
    return [name for name, one in batch.items() if one.shape == ids.shape]


class MaxLength:
    """The supervisor can use it only once a single sample has not fitted. It starts at half its length."""

    def __init__(self, worker: Worker, name: str, *, is_offered: bool) -> None:
        self._worker, self._name, self._is_offered = worker, name, is_offered
        self._length = worker.cap(name, first=-1, floor=MIN_LENGTH) if is_offered else None
        if is_offered:
            worker.describe_knob(name, changes_results="longer samples are cut off", label=name)

    def on_too_large(self, batch: Any) -> None:
        if self._is_offered and _token_parts(batch) and (length := batch["input_ids"].shape[1]) > MIN_LENGTH:
            self._worker.describe_cap(self._name, first=max(MIN_LENGTH, length // 2))

    def shorten(self, batch: Any) -> Any:
        length = self._length
        if length is None or not (names := _token_parts(batch)) or batch["input_ids"].shape[1] <= length:
            return batch
        # A long prompt may leave nothing to learn from in the first tokens, and the loss would then not be a number.
        is_prompt = "labels" in names and not (batch["labels"][:, 1:length] != IGNORED).any()
        kept = slice(-length, None) if is_prompt else slice(length)
        return {name: one[:, kept].contiguous() if name in names else one for name, one in batch.items()}
