"""Batches of preferences, in which TRL's collators stack the rejected answers below the chosen ones.

Such a batch cannot be cut by its rows. So it is rescued with a row for each sample, and stacked again for each pass.
"""

from __future__ import annotations

from typing import Any

import torch

PAIRED_LOSSES = {"trl.DPOTrainer", "trl.RewardTrainer"}


class _Pairs(dict):  # type: ignore[type-arg]
    """A batch with a row for each sample, which holds both its answers. `stacked` names the entries that do."""

    stacked: list[str]


def in_pairs(batch: Any, samples: int) -> Any:
    if type(batch) is not dict or not samples:
        return batch
    pairs = _Pairs(batch)
    pairs.stacked = [name for name, one in batch.items() if torch.is_tensor(one) and one.shape[:1] == (2 * samples,)]
    pairs.update({name: batch[name].unflatten(0, (2, samples)).transpose(0, 1) for name in pairs.stacked})
    return pairs


def stacked(batch: Any) -> Any:
    """Undoes in_pairs(), and leaves any other batch as it is."""
    if not isinstance(batch, _Pairs):
        return batch
    return {**batch, **{name: batch[name].transpose(0, 1).flatten(0, 1) for name in batch.stacked}}
