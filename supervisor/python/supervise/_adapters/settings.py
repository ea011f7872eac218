"""Compares a script's settings with those that its snapshot was taken under."""

from __future__ import annotations

import argparse
import enum
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import PurePath
from typing import Any, Dict

from supervise._adapters.link import say, without_volatile_parts
from supervise._data.plan import planned_ranks
from supervise._errors import Error
from supervise._worker import Worker

Settings = Dict[str, Any]

MAX_TEXT, MAX_ITEMS, MAX_DEPTH = 200, 64, 6
NEXT_EPOCH = "the epoch under way may skip or repeat samples"
RANKS = "ranks"
# Hugging Face's and Lightning's names for the factors of one rank's share of an update.
BATCH_FACTORS = "per_device_train_batch_size", "gradient_accumulation_steps", "batch_size", "accumulate_grad_batches"
# Snapshots are copied around and messages are pasted, so these are neither stored nor shown.
SECRET_ENDINGS = ("token", "key", "secret", "password", "credentials", "url", "uri")


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, enum.Enum):
        value = value.value
    if isinstance(value, argparse.Namespace):
        value = vars(value)
    if value is None or isinstance(value, bool):
        yield name, value
    elif isinstance(value, numbers.Real):
        yield name, int(value) if isinstance(value, numbers.Integral) else float(value)
    elif isinstance(value, (str, PurePath)):
        if not name.lower().endswith(SECRET_ENDINGS) and "://" not in str(value):
            yield name, str(value)[:MAX_TEXT]
    elif isinstance(value, (Mapping, Sequence, Set)) and depth < MAX_DEPTH and (depth == 0 or len(value) <= MAX_ITEMS):
        try:
            items = dict(value) if isinstance(value, Mapping) else dict(enumerate(value))
        except Exception:  # A Hydra config raises for a value that is missing or cannot be interpolated.
            return
        if isinstance(value, Set):
            items = dict(enumerate(sorted(value, key=str)))
        for key, item in items.items():
            yield from _leaves(f"{name}.{key}" if name else str(key), item, depth + 1)


def flatten(settings: Mapping[str, Any]) -> Settings:
    """Numbers and short texts, by dotted names. Other objects are left out."""
    return dict(_leaves("", settings, 0))


def changes(then: Settings, now: Settings) -> dict[str, tuple[Any, Any]]:
    def comparable(value: Any) -> str:
        return without_volatile_parts(value) if isinstance(value, str) and "/" in value else repr(value)

    # Earlier releases did not record the ranks.
    then = {RANKS: now.get(RANKS), **then}
    names = [*now, *(name for name in then if name not in now)]
    pairs = {name: (then.get(name), now.get(name)) for name in names}
    return {name: (old, new) for name, (old, new) in pairs.items() if old != new and comparable(old) != comparable(new)}


def _growth(pair: tuple[Any, Any]) -> float:
    old, new = pair
    return new / old if all(isinstance(one, (int, float)) and one > 0 for one in pair) else 1


def _growth_of_batch(changed: dict[str, tuple[Any, Any]]) -> float:
    return math.prod(_growth(changed[name]) for name in BATCH_FACTORS if name in changed)


def _follows_ranks(changed: dict[str, tuple[Any, Any]], growth_of_ranks: float) -> bool:
    """Whether the script has made up for another number of ranks, by its batch or by scaling its learning rate."""
    rates = [_growth(pair) for name, pair in changed.items() if name == "learning_rate" or name.startswith("lr of ")]
    scalings = growth_of_ranks, math.sqrt(growth_of_ranks)
    is_scaled = any(math.isclose(rate, scaling, rel_tol=1e-6) for rate in rates for scaling in scalings)
    return is_scaled or (_growth_of_batch(changed) - 1) * (growth_of_ranks - 1) < -1e-9


def report(worker: Worker, changed: dict[str, tuple[Any, Any]], notes: Mapping[str, str], recipe: Set[str]) -> None:
    """Lists the changes, each with its note. Those in `recipe` shape the result, so a finished stage refuses them."""

    planned = planned_ranks(worker.ranks)
    if planned != worker.ranks and _follows_ranks(changed, worker.ranks / planned):
        worker._native.follows_ranks()
        return

    if RANKS in changed and math.isclose(_growth(changed[RANKS]) * _growth_of_batch(changed), 1):
        notes = {**notes, RANKS: NEXT_EPOCH}
        if not worker.superseded:
            worker.changed_results("the batch settings were changed with the number of ranks")
    elif RANKS in changed:
        notes = {
            **notes,
            RANKS: f"{NEXT_EPOCH}; SUPERVISE_PLANNED_RANKS={changed[RANKS][0]} would have kept the global batch",
        }
        if not worker.superseded:
            worker.changed_results("the global batch was changed with the number of ranks")

    def line(name: str) -> str:
        old, new = changed[name]
        return f"{name}: {old!r} -> {new!r}" + (f" ({notes[name]})" if name in notes else "")

    if worker.superseded and (refused := [name for name in changed if name in recipe and name != RANKS]):
        raise Error(
            "this Trainer has finished and the run has gone on to a later one, but its settings have changed: "
            + "; ".join(f"{name}: {changed[name][0]!r} -> {changed[name][1]!r}" for name in refused),
            "change them back to go on, or start over with --fresh",
        )
    worker._has_new_settings = not recipe.isdisjoint(changed.keys() - {RANKS})
    if changed:
        say(worker, "settings have changed since the snapshot:" + "".join(f"\n  {line(name)}" for name in changed))
