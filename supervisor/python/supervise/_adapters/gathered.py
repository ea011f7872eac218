"""The values that a script's own objects gather in their attributes as training goes on.

Lightning's manual has training_step() append each loss to a list, and axolotl's log() reads what a callback has set in
the step. No checkpoint of either framework holds such values. But a snapshot is resumed in mid-epoch, or just before a
log or an epoch's end, where they would be missing. So every attribute that has changed since training began goes into
the snapshot, if its value is plain (plain_values.py). One that cannot come back is named.
"""

from __future__ import annotations

import collections
import dis
import functools
import inspect
import itertools
import re
import time
from collections.abc import Iterable
from typing import Any, Callable

import torch

from supervise._adapters import plain_values as values
from supervise._adapters.link import inexact_reporter, say
from supervise._state.arrays import package_of
from supervise._worker import Worker

# The adapters restore what these need of their own state.
FRAMEWORKS = {"builtins", "torch", "transformers", "trl", "peft"}
FRAMEWORKS |= {"lightning", "lightning_fabric", "pytorch_lightning"}
MAX_BYTES = 64 << 20  # Of all attributes together.
CLOCKS = {"wall": time.time, "monotonic": time.monotonic}
# The monotonic clock's readings are small enough to be mistaken for a loss, so the name must agree.
NAME_OF_A_TIME = re.compile(r"time|start|(^|_)(t\d?|tic)$")
FLAGS = (bool, str)


def _is_framework(kind: type) -> bool:
    return package_of(kind) in FRAMEWORKS


def defines(owner: Any, *names: str) -> bool:
    """Whether one of these methods is the script's own, and not a framework's."""
    return any(vars(kind).keys() & names for kind in type(owner).__mro__ if not _is_framework(kind))


@functools.lru_cache(maxsize=None)
def _assigned_by(kind: type) -> frozenset[str]:
    """The attributes that the methods of this one class assign to."""
    members = [one.fset if isinstance(one, property) else one for one in vars(kind).values()]
    functions = [inspect.unwrap(one) for one in members if inspect.isfunction(one)]
    instructions = itertools.chain(*map(dis.get_instructions, functions))
    return frozenset(one.argval for one in instructions if one.opname == "STORE_ATTR")


def _holds_state(value: Any) -> bool:
    """Unlike a writer or a progress bar, which a script makes again when it needs one."""
    return isinstance(value, (tuple, torch.nn.Module)) or type(value) in values.CONTAINERS


class _Owner:
    """One of the script's objects. A module's meters and unsaved buffers count among its attributes."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        frameworks = filter(_is_framework, type(owner).__mro__)
        self._theirs = values.OF_EVERY_MODULE.union(*map(_assigned_by, frameworks))
        self.originals = {key: values.Original(value) for key, value in self.attributes(self.buffers()).items()}
        self.saves_itself = defines(owner, "state_dict", "on_save_checkpoint", "state")

    def own(self) -> dict[str, Any]:
        return {key: value for key, value in list(vars(self.owner).items()) if key not in self._theirs}

    def buffers(self) -> dict[str, Any]:
        modules = self.owner.named_modules() if isinstance(self.owner, torch.nn.Module) else ()
        return {
            f"{path}.{name}".lstrip("."): module._buffers[name]
            for path, module in modules
            if not _is_framework(type(module))
            for name in sorted(module._non_persistent_buffers_set)
            if name in module._buffers and module._buffers[name] is not None
        }

    def attributes(self, buffers: dict[str, Any]) -> dict[str, Any]:
        return {**self.own(), **values.meters_in(self.owner), **buffers}

    def put(self, key: str, value: Any) -> None:
        """Raises LookupError if there is no object to fill."""
        if (buffer := self.buffers().get(key)) is not None:
            if buffer.shape == value.shape:  # One that grows is a cache.
                values.copy_into(buffer, value)
        elif (meter := values.meters_in(self.owner).get(key)) is not None:
            values.merged(meter, value)
        else:
            vars(self.owner)[key] = values.merged(vars(self.owner).get(key), value)


class Gathered:
    def __init__(self, worker: Worker) -> None:
        self._worker, self._report_inexact = worker, inexact_reporter(worker)
        self._owners: dict[str, _Owner] = {}
        self._loaded: dict[str, Any] | None = {}  # None once training has begun.
        self._model: Any = None
        # A flag that the first step sets records that something was set up, which each process has to do again.
        self._first_flags: dict[str, dict[str, Any]] | None = None
        self._earliest = {name: clock() for name, clock in CLOCKS.items()}

    def load(self, saved: dict[str, Any]) -> None:
        self._loaded = saved

    def begin(
        self,
        model: Any,
        objects: Iterable[Any],
        also: Iterable[Any] = (),
        make_again: Callable[[Any, set[str]], bool] = lambda *_: False,
    ) -> None:
        """Puts back what was loaded. Call it after the hooks for the start of training, which every attempt runs.

        Of the model and the `objects`, those whose class is a framework's own are left out. `make_again` may have an
        object make the attributes that it lacks, and returns whether it did. Only the first call counts.
        """
        if self._loaded is None:
            return
        loaded, self._loaded, self._model = self._loaded, None, model
        self._first_flags = loaded.get("first_flags")
        own = [one for one in (model, *objects) if not _is_framework(type(one)) and hasattr(one, "__dict__")]
        counts: dict[str, int] = collections.Counter()
        for one in (*own, *also):
            name = type(one).__name__
            counts[name] += 1
            label = f"{name} {counts[name]}" if counts[name] > 1 else name
            self._owners[label] = owner = _Owner(one)
            saved, unsaved = (loaded.get(part, {}).get(label, {}) for part in ("saved", "unsaved"))
            lost = self._restore(owner, saved, has_all=not unsaved)
            if (lost or unsaved) and make_again(one, {key.partition(".")[0] for key in (*lost, *unsaved)}):
                lost = self._restore(owner, saved, has_all=not unsaved)
            lost += [key for key, holds_state in unsaved.items() if holds_state]
            if lost and not owner.saves_itself and not self._worker.superseded:
                self._worker.changed_results(reason := f"{label}.{lost[0]} could not be restored after a restart")
                say(self._worker, f"warning: {reason}, so this resume is not exact")

    def _restore(self, owner: _Owner, saved: dict[str, Any], *, has_all: bool) -> list[str]:
        """Returns the attributes that did not come back."""
        lost: list[str] = []
        weights = values.Weights(self._model)
        # Flags come last. One may say that an object has been made, so they stay unset if any object is missing.
        for key, value in sorted(saved.items(), key=lambda item: type(item[1].get("outline")) in FLAGS):
            if type(value.get("outline")) in FLAGS and (lost or not has_all):
                lost.append(key)
                continue
            try:
                owner.put(key, self._reading(value) if "clock" in value else values.unpack(value, weights))
            except LookupError:
                lost.append(key)
        return lost

    def after_step(self) -> None:
        if self._first_flags is None:
            self._first_flags = {
                label: {key: value for key, value in owner.own().items() if type(value) in FLAGS}
                for label, owner in self._owners.items()
            }

    def integers(self) -> dict[str, int]:
        found = {f"{label}.{key}": one for label, owner in self._owners.items() for key, one in owner.own().items()}
        return {name: value for name, value in found.items() if type(value) is int}

    def save(self) -> dict[str, Any]:
        if self._loaded is not None:
            return self._loaded
        saved: dict[str, dict[str, Any]] = {label: {} for label in self._owners}
        unsaved: dict[str, dict[str, bool]] = {label: {} for label in self._owners}
        left, weights = (values.MAX_ITEMS, MAX_BYTES), values.Weights(self._model)
        for label, owner in self._owners.items():
            first_flags, buffers = (self._first_flags or {}).get(label, {}), owner.buffers()
            for key, value in owner.attributes(buffers).items():
                if value is self._model or (type(value) in FLAGS and first_flags.get(key) == value):
                    continue
                packer = values.Packer(None if key in buffers else weights, *left)
                try:
                    if key not in owner.originals or owner.originals[key].differs_from(value):
                        saved[label][key] = self._age_of(key, value) or packer.pack(value)
                        left = packer.items_left, packer.bytes_left
                except (OverflowError, TypeError, RuntimeError) as error:  # The last if another thread is changing it.
                    unsaved[label][key] = isinstance(error, OverflowError) or _holds_state(value)
                    if unsaved[label][key] and not owner.saves_itself:
                        flaw = "is too large to save" if isinstance(error, OverflowError) else "cannot be saved"
                        self._report_inexact(f"{label}.{key} changes in training, and {flaw}")
        return {"saved": saved, "unsaved": unsaved, "first_flags": self._first_flags}

    def _age_of(self, key: str, value: Any) -> dict[str, Any] | None:
        """A reading of a clock is kept as its age, so that the time between two attempts does not count."""
        for name, clock in CLOCKS.items():
            may_be = type(value) is float and (name == "wall" or NAME_OF_A_TIME.search(key))
            if may_be and self._earliest[name] <= value <= clock():
                return {"clock": name, "age": clock() - value}
        return None

    def _reading(self, saved: dict[str, Any]) -> float:
        reading: float = CLOCKS[saved["clock"]]() - saved["age"]
        self._earliest[saved["clock"]] = min(self._earliest[saved["clock"]], reading)
        return reading
