"""Reports each file that torch.save() has finished, with what it holds."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import time
from collections.abc import Mapping
from typing import Any, Callable

import torch

from .link import SAVE, Link

MAX_DEPTH, MAX_ITEMS = 4, 200
CLOCK_TICK = 10_000_000  # Nanoseconds by which the kernel's time for files may be behind.


def _contents(value: Any, depth: int = 0) -> set[str]:
    """Of "optimizer" and "weights", those that are in it."""
    if isinstance(value, torch.optim.Optimizer) or (isinstance(value, Mapping) and "param_groups" in value):
        return {"optimizer"}
    if isinstance(value, torch.nn.Module):
        return {"weights"}
    if isinstance(value, Mapping) and len(value) > 0 and all(map(torch.is_tensor, value.values())):
        return {"weights"}
    items = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else []
    return set().union(*(_contents(item, depth + 1) for item in items[:MAX_ITEMS])) if depth < MAX_DEPTH else set()


def _file(target: Any) -> dict[str, Any]:
    if isinstance(target, io.BytesIO):  # The trainer is about to write these bytes somewhere.
        return {"size": target.tell(), "modified": time.time_ns() - CLOCK_TICK}
    if not isinstance(target, (str, bytes, os.PathLike)):
        target.flush()
        target = os.readlink(f"/proc/self/fd/{target.fileno()}")
    status = os.stat(target)
    return {"path": os.path.abspath(os.fsdecode(target)), "size": status.st_size, "modified": status.st_mtime_ns}


def watch(link: Link, on_saved: Callable[[], None]) -> None:
    original = torch.save

    @functools.wraps(original)
    def save(obj: Any, f: Any, *arguments: Any, **options: Any) -> None:
        phase = link.phase
        # Collectives and data pipelines also use it, to turn objects into bytes.
        if is_file := not isinstance(f, io.BytesIO):
            link.show(SAVE)
        original(obj, f, *arguments, **options)
        if is_file:
            link.show(phase)
        with contextlib.suppress(Exception):
            if held := _contents(obj):
                step = link.step if link.counts_from_start else 0
                link.tell("saved", step=step, optimizer="optimizer" in held, weights="weights" in held, **_file(f))
                on_saved()

    torch.save = torch.serialization.save = save
