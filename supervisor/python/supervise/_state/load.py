"""Reads a checkpoint outside training."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from supervise import _native
from supervise._errors import Error
from supervise._state.arrays import Array, allocate, fill
from supervise._state.tree import STRUCTURE, assemble


def load(
    run_dir: str | os.PathLike[str], *, step: int | None = None, rank: int = 0, only: Collection[str] | None = None
) -> dict[str, Any]:
    """Returns what `rank` tracked, by name, from the newest checkpoint or that of `step`. The run may be live.

    Each entry is what its object's load_state_dict() takes. Tensors are on the CPU, or are NumPy arrays where torch is
    not installed. `only` names the entries to read.
    """
    wanted = [only] if isinstance(only, str) else only
    host = "cpu" if importlib.util.find_spec("torch") else None
    state: dict[str, Any] = {}
    names = []

    def read(name: str, scalars: dict[str, Any], reader: _native.Reader) -> None:
        def fetch(value: str, device: str | None) -> Array:
            array = allocate(*reader.describe(value), device and host)
            fill(reader, value, array)
            return array

        if STRUCTURE in scalars:
            state[name] = assemble(scalars[STRUCTURE], fetch)
        else:
            state[name] = {
                value: scalars[value] if value in scalars else fetch(value, host) for value in reader.names()
            }

    def reader_for(name: str, scalars: dict[str, Any]) -> Callable[[_native.Reader], None] | None:
        names.append(name)
        return partial(read, name, scalars) if wanted is None or name in wanted else None

    _native.load(run_dir, step, rank, reader_for)
    for name in wanted or []:
        if name not in state:
            raise Error(f"the checkpoint in {run_dir} has no {name!r}", f"it has {', '.join(map(repr, names))}")
    return state
