"""How far this rank has got with its collectives, for finding the one that the others wait for."""

from __future__ import annotations

import contextlib
import json
import sys

from supervise._state.collectives import counts_by_group

# PyTorch keeps one recorder for NCCL and, from 2.8 on, one for the other backends.
DUMPS = ("_dump_nccl_trace_json", "_dump_fr_trace_json")


def begun_collectives() -> list[tuple[str, int, str]]:
    """For each process group: its name, how many collectives this rank has begun, and what the last one is.

    A backend counts them even where the flight recorder is off.
    """
    last: dict[str, tuple[int, str]] = {}
    native = getattr(sys.modules.get("torch._C"), "_distributed_c10d", None)
    for dump in filter(None, (getattr(native, name, None) for name in DUMPS)):
        with contextlib.suppress(RuntimeError, ValueError, LookupError):
            for entry in json.loads(dump()).get("entries", ()):
                if not entry.get("is_p2p"):
                    name = entry["profiling_name"].rpartition(":")[2]
                    last[entry["process_group"][0]] = int(entry["collective_seq_id"]), name
    return [(group, *last.get(group, (count, ""))) for group, count in counts_by_group().items()]
