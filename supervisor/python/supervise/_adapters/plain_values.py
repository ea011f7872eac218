"""Compares, packs and puts back the values that scripts keep in attributes, without pickle.

A plain value is made of numbers, text, arrays and the standard containers. It may also hold three kinds of object,
which cannot be made anew but can be filled in place: meters, modules and random generators.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any, Callable

import torch

from supervise._state.arrays import flaw_of, is_a, is_array, is_lazy, is_tensor, is_trained, local_of
from supervise._state.generators import as_generator
from supervise._state.tree import FACTORIES

MAX_ITEMS = 100_000
MAX_ITEMS_AT_START = 10_000  # More is a table or a data set, which would be slow to compare in each snapshot.
MAX_COMPARED_ELEMENTS, MAX_DEPTH = 1 << 14, 8
SCALARS = (type(None), bool, int, float, str)
MAPPINGS = (dict, collections.OrderedDict, collections.defaultdict, collections.Counter)
CONTAINERS = (*MAPPINGS, list, tuple, set, collections.deque)
# Each begins a tuple that stands for such a value.
ARRAY, WEIGHT, OBJECT = "supervise:array", "supervise:weight", "supervise:object"
OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


def is_meter(value: Any) -> bool:
    """Such as an object of torchmetrics, or an AverageMeter."""
    has_methods = all(callable(getattr(type(value), name, None)) for name in ("update", "reset"))
    return has_methods and hasattr(value, "__dict__") and not is_a(value, "tqdm.std", "tqdm")


def meters_in(value: Any) -> dict[str, Any]:
    modules = value.named_modules() if isinstance(value, torch.nn.Module) else ()
    return {name: module for name, module in modules if name and is_meter(module)}


def _tensors_of(module: Any) -> dict[str, Any]:
    return {**dict(module.named_parameters()), **dict(module.named_buffers())}


def _without_ddp(module: Any, name: str) -> str:
    """The loss of sentence-transformers holds the model, and swaps it for DDP's wrapper in its first pass."""
    *path, last = name.split(".")
    kept = []
    for child in path:
        kept += [] if is_a(module, "torch.nn.parallel", "DistributedDataParallel") else [child]
        module = module._modules[child]
    return ".".join([*kept, last])


def _parts_of(value: Any) -> dict[str, Any] | None:
    """What an object holds, if it is of a kind that can be filled in place."""
    if type(value) in SCALARS or is_tensor(value):
        return None
    if generator := as_generator(value):
        return {"state": generator.get()}
    if is_meter(value):
        own = {key: one for key, one in vars(value).items() if key not in OF_EVERY_MODULE}
        return {**{key: one for key, one in own.items() if not isinstance(one, (bool, str))}, **meters_in(value)}
    if isinstance(value, torch.nn.Module):
        found = _tensors_of(value).items()
        tensors = {_without_ddp(value, name): one.detach() for name, one in found if not is_lazy(one)}
        return {**tensors, **meters_in(value)}
    return None


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    items = value if type(value) in CONTAINERS else _parts_of(value)
    if items is None or depth == MAX_DEPTH:
        yield value
        return
    yield len(items)
    for item in list(itertools.islice(items.values() if isinstance(items, dict) else items, MAX_ITEMS)):
        yield from _leaves(item, depth + 1)


def _mark_of(leaf: Any) -> Any:
    leaf = local_of(leaf)
    if type(leaf) is torch.Tensor and not flaw_of(leaf):
        # A change through `.data` shows only in the values.
        first = leaf.detach().reshape(-1)[:MAX_COMPARED_ELEMENTS].cpu()
        content = first.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
        return leaf.shape, hash(content), 0 if leaf.is_inference() else leaf._version
    if is_a(leaf, "numpy", "ndarray"):
        return leaf.shape, hash(leaf.flat[:MAX_COMPARED_ELEMENTS].tobytes())
    return repr(leaf) if type(leaf) in SCALARS or is_a(leaf, "numpy", "generic") else id(leaf)


class Original:
    """Tells whether a value has changed, without keeping a copy of it."""

    def __init__(self, value: Any) -> None:
        self._marks = None
        with contextlib.suppress(RuntimeError):  # Another thread is changing it.
            leaves = list(itertools.islice(_leaves(value), MAX_ITEMS_AT_START + 1))
            self._marks = list(map(_mark_of, leaves)) if len(leaves) <= MAX_ITEMS_AT_START else None

    def differs_from(self, value: Any) -> bool:
        if self._marks is None:
            return False
        return any(now != then for now, then in itertools.zip_longest(map(_mark_of, _leaves(value)), self._marks))


class Weights:
    """The model's tensors. A value may share their memory, as a pruning callback's does, and must do so again."""

    def __init__(self, model: Any) -> None:
        self._model = model

    @functools.cached_property
    def by_name(self) -> dict[str, Any]:
        return _tensors_of(self._model)

    @functools.cached_property
    def _names(self) -> dict[int, str]:
        sound = {name: one for name, one in self.by_name.items() if not is_lazy(one) and not flaw_of(one)}
        return {one.untyped_storage().data_ptr(): name for name, one in sound.items() if one.numel()}

    def name_of(self, tensor: Any) -> str | None:
        return self._names.get(tensor.untyped_storage().data_ptr())


def _rebuilt(container: Any, convert: Callable[[Any], Any]) -> Any:
    kind: Any = type(container)
    if kind in MAPPINGS:
        items = {key: convert(item) for key, item in container.items()}
        if not hasattr(container, "default_factory"):
            return kind(items)
        return kind(container.default_factory, items) if container.default_factory in FACTORIES.values() else items
    return kind(map(convert, container), *([container.maxlen] if kind is collections.deque else []))


class Packer:
    """Joins a value's arrays into one for each type, or an epoch's losses would be thousands of entries."""

    def __init__(self, weights: Weights | None, items_left: int, bytes_left: int) -> None:
        self._weights, self.items_left, self.bytes_left = weights, items_left, bytes_left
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
        if is_array(value):
            return self._outline_array(value)
        self._spend(len(value) if kind is str else 0)
        if _is_plain(value):
            return value
        keys = list(value) if kind in MAPPINGS or kind is set else []
        if kind in CONTAINERS and all(type(key) in SCALARS for key in _leaves(keys)):
            return _rebuilt(value, self._outline)
        if (parts := _parts_of(value)) is None:
            raise TypeError
        # A meter also holds functions and the like, which are settings.
        state = {key: part for key, part in parts.items() if all(map(_is_plain, _leaves(part)))}
        return OBJECT, _rebuilt(state, self._outline)

    def _outline_array(self, value: Any) -> Any:
        if not is_tensor(value):
            self._spend(value.nbytes)
            group = f"numpy {value.dtype}"
        elif is_lazy(value) or flaw_of(value):
            raise TypeError
        elif self._weights and (name := self._weights.name_of(value)):
            is_itself = value is self._weights.by_name[name]
            return (
                WEIGHT,
                name,
                None if is_itself else [list(value.shape), list(value.stride()), value.storage_offset()],
            )
        elif type(value) is not torch.Tensor:
            raise TypeError
        else:
            self._spend(value.numel() * value.element_size())
            group, value = f"{value.device.type} {value.dtype}", value.detach()
        self._groups[group].append(value.reshape(-1))
        return (ARRAY, group, *value.shape)


def _is_plain(leaf: Any) -> bool:
    return type(leaf) in SCALARS or is_a(leaf, "numpy", "number") or is_a(leaf, "numpy", "bool_") or is_array(leaf)


class _Parts:
    """What an object held."""

    def __init__(self, parts: dict[str, Any]) -> None:
        self.parts = parts


def unpack(packed: dict[str, Any], weights: Weights) -> Any:
    """The result is for merged()."""
    left = {group: one.to(group.split()[0]) if is_tensor(one) else one for group, one in packed["arrays"].items()}

    def fill(value: Any) -> Any:
        tag = value[0] if type(value) is tuple and value and type(value[0]) is str else None
        if tag == OBJECT:
            return _Parts(fill(value[1]))
        if tag == WEIGHT:
            weight, view = weights.by_name[value[1]], value[2]
            return weight.data.as_strided(*view) if view else weight
        if tag == ARRAY:
            _, group, *shape = value
            own, left[group] = left[group][: math.prod(shape)].reshape(shape), left[group][math.prod(shape) :]
            return own.clone() if is_tensor(own) else own.copy()
        return _rebuilt(value, fill) if type(value) in CONTAINERS else value

    return fill(packed["outline"])


def copy_into(old: Any, new: Any) -> None:
    if not is_tensor(old) or old.shape != new.shape:
        raise LookupError
    with torch.inference_mode(old.is_inference()):
        old.data.copy_(new)


def _fill_object(old: Any, parts: dict[str, Any]) -> None:
    if generator := as_generator(old):
        generator.set(parts["state"])
        return
    if (own := _parts_of(old)) is None:
        raise LookupError
    for key, part in parts.items():
        if isinstance(part, _Parts):
            merged(own[key], part)
        elif is_meter(old):
            vars(old)[key] = merged(own.get(key), part)
        else:
            copy_into(own[key], part)


def merged(old: Any, new: Any) -> Any:
    """In place where that matters: a container may be shared or make its own defaults, and a tensor be optimised.

    Raises LookupError if `new` has the parts of an object that `old` lacks.
    """
    if isinstance(new, _Parts):
        _fill_object(old, new.parts)
        return old
    if type(old) in MAPPINGS and isinstance(new, dict):
        makes_defaults = getattr(old, "default_factory", None) is not None
        items = {key: merged(old[key] if makes_defaults else old.get(key), item) for key, item in new.items()}
        old.clear()
        for key, item in items.items():
            old[key] = item
        return old
    if type(new) in CONTAINERS:
        olds = iter(old if type(old) is type(new) else ())
        new = _rebuilt(new, lambda item: merged(next(olds, None), item))
    if type(old) is type(new) is list:
        old[:] = new
        return old
    if is_tensor(old) and is_tensor(new) and is_trained(old) and old.shape == new.shape:
        copy_into(old, new)
        return old
    return new
