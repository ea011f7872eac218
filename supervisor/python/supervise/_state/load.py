"""Reads a checkpoint outside training."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Collection
from typing import Any

from supervise._errors import Error
from supervise._native import Checkpoint, Reader
from supervise._state.arrays import Array, allocate, fill
from supervise._state.tree import STRUCTURE, Fetch, read_structures


def nested(reader: Reader, scalars: dict[str, Any], fetch: Fetch) -> Any:
    """One tracked entry, with what `fetch` gives in the place of each array."""
    if STRUCTURE in scalars:
        return read_structures(reader, fetch)
    return {name: scalars[name] if name in scalars else fetch(name, "cpu") for name in reader.names()}


def read_entries(checkpoint: Checkpoint, rank: int, wanted: Collection[str] | None) -> tuple[dict[str, Any], list[str]]:
    """Returns those of the wanted entries that it has, and the names of all."""
    host = "cpu" if importlib.util.find_spec("torch") else None
    state: dict[str, Any] = {}
    names = []

    def visit(name: str, reader: Reader, scalars: dict[str, Any]) -> None:
        def fetch(value: str, device: str | None) -> Array:
            array = allocate(*reader.describe(value), device and host)
            fill(reader, value, array)
            return array

        names.append(name)
        if wanted is None or name in wanted:
            state[name] = nested(reader, scalars, fetch)

    checkpoint.read(rank, visit)
    return state, names


def load(
    run_dir: str | os.PathLike[str], *, step: int | None = None, rank: int = 0, only: Collection[str] | None = None
) -> dict[str, Any]:
    """Returns what `rank` tracked, by name, from the newest checkpoint or that of `step`. The run may be live.

    Each entry is what its object's load_state_dict() takes, with every sharded tensor whole. Tensors are on the CPU, or
    are NumPy arrays where torch is not installed. `only` names the entries to read.
    """
    wanted = [only] if isinstance(only, str) else only
    state, names = read_entries(Checkpoint(run_dir, step), rank, wanted)
    for name in wanted or []:
        if name not in state:
            raise Error(f"the checkpoint in {run_dir} has no {name!r}", f"it has {', '.join(map(repr, names))}")
    return state
