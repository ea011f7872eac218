"""Compares, packs and puts back values that are made of numbers, text, arrays and the standard containers."""

from __future__ import annotations

import collections
import itertools
import math
import sys
import weakref
from collections.abc import Iterator
from typing import Any, Callable

import torch

from supervise._state.arrays import flaw_of, is_a, is_array, is_tensor, is_trained
from supervise._state.tree import FACTORIES

MAX_ITEMS = 100_000
MAX_ITEMS_AT_START = 10_000  # More is a table or a data set, which would be slow to compare in each snapshot.
MAX_COMPARED_BYTES, MAX_DEPTH = 1 << 20, 8
SCALARS = (type(None), bool, int, float, str)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = (*MAPPINGS, list, tuple, set, collections.deque)
ARRAY = "supervise:array"  # Begins a tuple that stands for one.


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if type(value) in CONTAINERS and depth < MAX_DEPTH:
        yield len(value)
        for item in list(itertools.islice(value.values() if isinstance(value, dict) else value, MAX_ITEMS)):
            yield from _leaves(item, depth + 1)
    else:
        yield value


class Original:
    """Tells whether a value has changed, without keeping its tensors alive or waiting for a GPU."""

    def __init__(self, value: Any) -> None:
        self._references: list[Any] = []
        self._marks = list(map(self._mark, itertools.islice(_leaves(value), MAX_ITEMS_AT_START + 1)))
        self._kept = list(self._references)  # While one of these lives, weakref.ref() gives that very object again.

    def _mark(self, leaf: Any) -> Any:
        if is_tensor(leaf):
            self._references.append(weakref.ref(leaf))
            return id(self._references[-1]), 0 if leaf.is_inference() else leaf._version
        if is_a(leaf, "numpy", "ndarray") or is_a(leaf, "numpy", "generic"):
            return hash(leaf.tobytes()) if leaf.nbytes <= MAX_COMPARED_BYTES else id(leaf)
        return repr(leaf) if type(leaf) in SCALARS else id(leaf)

    def differs_from(self, value: Any) -> bool:
        if len(self._marks) > MAX_ITEMS_AT_START:
            return False
        self._references.clear()
        return list(map(self._mark, itertools.islice(_leaves(value), len(self._marks) + 1))) != self._marks


def _rebuilt(container: Any, convert: Callable[[Any], Any]) -> Any:
    kind: Any = type(container)
    if kind in MAPPINGS:
        items = {key: convert(item) for key, item in container.items()}
        if not hasattr(container, "default_factory"):
            return kind(items)
        return kind(container.default_factory, items) if container.default_factory in FACTORIES.values() else items
    return (
        kind(map(convert, container), container.maxlen) if kind is collections.deque else kind(map(convert, container))
    )


class Packer:
    """Joins a value's arrays into one for each type, or an epoch's losses would be thousands of entries."""

    def __init__(self, items_left: int, bytes_left: int) -> None:
        self.items_left, self.bytes_left = items_left, bytes_left
        self._groups: dict[str, list[Any]] = collections.defaultdict(list)

    def pack(self, value: Any) -> dict[str, Any]:
        """Raises TypeError if the value is not plain, and OverflowError if it takes more than is left."""
        outline = self._outline(value)
        arrays = {
            group: torch.cat(parts).cpu() if is_tensor(parts[0]) else sys.modules["numpy"].concatenate(parts)
            for group, parts in self._groups.items()
        }
        return {"outline": outline, "arrays": arrays}

    def _spend(self, size: int) -> None:
        self.items_left, self.bytes_left = self.items_left - 1, self.bytes_left - size
        if min(self.items_left, self.bytes_left) < 0:
            raise OverflowError

    def _outline(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor and not flaw_of(value):
            self._spend(value.numel() * value.element_size())
            group = f"{value.device.type} {value.dtype}"
            self._groups[group].append(value.detach().reshape(-1))
            return (ARRAY, group, *value.shape)
        if is_array(value) and not is_tensor(value):
            self._spend(value.nbytes)
            group = f"numpy {value.dtype}"
            self._groups[group].append(value.reshape(-1))
            return (ARRAY, group, *value.shape)
        self._spend(len(value) if kind is str else 0)
        if kind in SCALARS or is_a(value, "numpy", "number") or is_a(value, "numpy", "bool_"):
            return value
        keys = list(value) if kind in MAPPINGS or kind is set else []
        if kind in CONTAINERS and all(type(key) in SCALARS for key in _leaves(keys)):
            return _rebuilt(value, self._outline)
        raise TypeError


def unpack(packed: dict[str, Any]) -> Any:
    left = {group: one.to(group.split()[0]) if is_tensor(one) else one for group, one in packed["arrays"].items()}

    def fill(value: Any) -> Any:
        if type(value) is tuple and value and type(value[0]) is str and value[0] == ARRAY:
            _, group, *shape = value
            own, left[group] = left[group][: math.prod(shape)].reshape(shape), left[group][math.prod(shape) :]
            return own.clone() if is_tensor(own) else own.copy()
        return _rebuilt(value, fill) if type(value) in CONTAINERS else value

    return fill(packed["outline"])


def merged(old: Any, new: Any) -> Any:
    """In place where that matters: a container may be shared or make its own defaults, and a tensor be optimised."""
    if type(old) in MAPPINGS and isinstance(new, dict):
        makes_defaults = getattr(old, "default_factory", None) is not None
        items = {key: merged(old[key] if makes_defaults else old.get(key), item) for key, item in new.items()}
        old.clear()
        for key, item in items.items():
            old[key] = item
        return old
    if type(old) is type(new) is list:
        old[:] = new
        return old
    if is_tensor(old) and is_tensor(new) and is_trained(old) and old.shape == new.shape:
        old.detach().copy_(new)
        return old
    return new
