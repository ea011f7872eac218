"""The values that a script's own objects gather in their attributes as training goes on.

Lightning's manual has training_step() append each loss to a list, and axolotl's log() reads what a callback has set in
the step. No checkpoint of either framework holds such values. But a snapshot is resumed in mid-epoch, or just before a
log or an epoch's end, where they would be missing. So every attribute that has changed since training began, and that
holds only plain values, goes into the snapshot.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import itertools
import re
import time
from collections.abc import Iterable, Iterator
from typing import Any, Callable

import torch

from supervise._adapters.plain_values import MAX_ITEMS, Original, Packer, merged, unpack

# The adapters restore what these need of their own state.
FRAMEWORKS = {"builtins", "torch", "transformers", "trl", "peft"}
FRAMEWORKS |= {"lightning", "lightning_fabric", "pytorch_lightning"}
MAX_BYTES = 64 << 20  # Of all attributes together.
CLOCKS = {"wall": time.time, "monotonic": time.monotonic}
# The monotonic clock's readings are small enough to be mistaken for a loss, so the name must agree.
NAME_OF_A_TIME = re.compile(r"time|start|(^|_)(t\d?|tic)$")


def _is_framework(kind: type) -> bool:
    return kind.__module__.partition(".")[0] in FRAMEWORKS


@functools.lru_cache(maxsize=None)
def _assigned_by(kind: type) -> frozenset[str]:
    """The attributes that the methods of this one class assign to."""
    members = [one.fset if isinstance(one, property) else one for one in vars(kind).values()]
    functions = [inspect.unwrap(one) for one in members if inspect.isfunction(one)]
    instructions = itertools.chain(*map(dis.get_instructions, functions))
    names = {one.argval for one in instructions if one.opname == "STORE_ATTR"}
    return frozenset(names | set(vars(kind()) if kind is torch.nn.Module else ()))


def _meters_in(root: Any) -> Iterator[tuple[str, Any]]:
    """Such as the objects of torchmetrics, or an AverageMeter."""
    parts = root.named_modules() if isinstance(root, torch.nn.Module) else ()
    for name, part in (*parts, *vars(root).items()):
        is_meter = all(callable(getattr(type(part), method, None)) for method in ("update", "reset"))
        if is_meter and hasattr(part, "__dict__") and not _is_framework(type(part)):
            yield name, part


class Gathered:
    def __init__(self, report_inexact: Callable[[str], None]) -> None:
        self._report_inexact = report_inexact
        self._owners: dict[str, tuple[Any, frozenset[str], dict[str, Original]]] = {}
        self._loaded: dict[str, dict[str, Any]] | None = {}  # None once training has begun.
        self._earliest = {name: clock() for name, clock in CLOCKS.items()}

    def load(self, saved: dict[str, dict[str, Any]]) -> None:
        self._loaded = saved

    def begin(self, objects: Iterable[Any], also: Iterable[Any] = ()) -> None:
        """Puts back what was loaded. Call it after the hooks for the start of training, which every attempt runs.

        Of `objects`, those whose class is a framework's own are left out. Only the first call counts.
        """
        if self._loaded is None:
            return
        loaded, self._loaded = self._loaded, None
        counts: dict[str, int] = collections.Counter()
        for root in [*(one for one in objects if not _is_framework(type(one)) and hasattr(one, "__dict__")), *also]:
            name = type(root).__name__
            counts[name] += 1
            name += f" {counts[name]}" if counts[name] > 1 else ""
            for label, owner in {name: root, **{f"{name}.{key}": meter for key, meter in _meters_in(root)}}.items():
                theirs = frozenset().union(*map(_assigned_by, filter(_is_framework, type(owner).__mro__)))
                originals = {key: Original(value) for key, value in vars(owner).items() if key not in theirs}
                self._owners[label] = owner, theirs, originals
                for key, saved in loaded.get(label, {}).items():
                    vars(owner)[key] = self._restored(vars(owner).get(key), saved)

    def save(self) -> dict[str, dict[str, Any]]:
        if self._loaded is not None:
            return self._loaded
        saved: dict[str, dict[str, Any]] = {}
        left = MAX_ITEMS, MAX_BYTES
        for label, (owner, theirs, originals) in self._owners.items():
            for key, value in list(vars(owner).items()):
                # A flag or a word may record that something was set up, which a new process has to do again.
                if key in theirs or isinstance(value, (bool, str)):
                    continue
                packer = Packer(*left)
                try:
                    if key not in originals or originals[key].differs_from(value):
                        saved.setdefault(label, {})[key] = self._as_age(key, value) or packer.pack(value)
                        left = packer.items_left, packer.bytes_left
                except OverflowError:
                    self._on_too_large(owner, f"{label}.{key}")
                except (TypeError, RuntimeError):
                    continue  # It is not plain, it holds itself, or another thread is changing it.
        return saved

    def _on_too_large(self, owner: Any, name: str) -> None:
        own_classes = itertools.filterfalse(_is_framework, type(owner).__mro__)
        if not any(vars(kind).keys() & {"state_dict", "on_save_checkpoint", "state"} for kind in own_classes):
            self._report_inexact(f"{name} changes in training, and is too large to be saved")

    def _as_age(self, key: str, value: Any) -> dict[str, Any] | None:
        """A reading of a clock is kept as its age, so that the time between two attempts does not count."""
        for name, clock in CLOCKS.items():
            may_be = type(value) is float and (name == "wall" or NAME_OF_A_TIME.search(key))
            if may_be and self._earliest[name] <= value <= clock():
                return {"clock": name, "age": clock() - value}
        return None

    def _restored(self, old: Any, saved: dict[str, Any]) -> Any:
        if "clock" not in saved:
            return merged(old, unpack(saved))
        reading = CLOCKS[saved["clock"]]() - saved["age"]
        self._earliest[saved["clock"]] = min(self._earliest[saved["clock"]], reading)
        return reading
