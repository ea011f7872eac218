"""Refuses state whose state_dict() communicates, as FSDP's does when it gathers the shards.

One rank may take a snapshot that another skips. Its collective would then be paired with the other rank's next one,
such as the sum of the gradients, and training would go on with a wrong result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from supervise._errors import with_hint


def _collectives_so_far() -> list[int]:
    """torch.distributed counts them for each backend of each process group."""
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    counts = []
    for group in [group for group in world.pg_map if group.size() > 1] if world else []:
        for device in getattr(group, "_device_types", ()):  # torch before 2.1 has none.
            try:
                counts.append(group._get_backend(device)._get_sequence_number_for_group())
            except RuntimeError:  # Some backends, such as MPI, do not count.
                continue
    return counts


def without_collectives(name: str, get: Callable[[], Any]) -> Callable[[], Any]:
    """Wraps `get` so that it raises TypeError if it has communicated."""

    def checked() -> Any:
        before = _collectives_so_far()
        state = get()
        if _collectives_so_far() != before:
            error = TypeError(f"{name} cannot be saved: its state_dict() communicates with other ranks")
            raise with_hint(
                error,
                "ranks take snapshots without waiting for each other, so track an object whose state_dict() "
                "returns only this rank's own shard, with Layout.PER_RANK",
            )
        return state

    return checked
