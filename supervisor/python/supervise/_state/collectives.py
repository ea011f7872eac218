"""Refuses state whose state_dict() communicates, as one that gathers the ranks' shards does.

One rank may take a snapshot that another skips. Its collective would then be paired with the other rank's next one,
such as the sum of the gradients, and training would go on with a wrong result.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from typing import Any

from supervise._errors import with_hint


def counts_by_group() -> dict[str, int]:
    """torch.distributed counts the collectives of each backend of each process group."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    counts: dict[str, int] = {}
    for group, name in list(world.pg_names.items()) if world else ():
        # Several devices may share a backend, and torch before 2.1 names none.
        devices = getattr(group, "_device_types", ()) if group.size() > 1 else ()
        backends = {backend.name(): backend for backend in map(group._get_backend, devices)} if devices else {}
        for backend in backends.values():
            with contextlib.suppress(RuntimeError):  # Some, such as MPI, do not count.
                counts[name] = backend._get_sequence_number_for_group() + counts.get(name, 0)
    return counts


def without_collectives(name: str, get: Callable[[], Any]) -> Callable[[], Any]:
    """Wraps `get` so that it raises TypeError if it has communicated."""

    def checked() -> Any:
        before = counts_by_group()
        state = get()
        if counts_by_group() != before:
            error = TypeError(f"{name} cannot be saved: its state_dict() communicates with other ranks")
            raise with_hint(
                error,
                "ranks take snapshots without waiting for each other, so track the module and the optimizer "
                "themselves, or an object whose state_dict() returns only this rank's own part",
            )
        return state

    return checked
