"""What a loader's batches depend on besides the data: random generators, and counters that samplers keep."""

from __future__ import annotations

import contextlib
import copy
import pickle
import types
from collections.abc import Iterator, Mapping
from typing import Any, Dict

import numpy as np
import torch
from torch.utils.data import IterableDataset, Sampler

from supervise._state.arrays import is_array, package_of
from supervise._state.generators import as_generator, host_generators

State = Dict[str, Any]

# The search for generators follows a loader's attributes, but must not wander through its samples.
MAX_DEPTH, MAX_OBJECTS, MAX_ITEMS = 5, 1000, 32
# Their samplers keep nothing from epoch to epoch but a generator and the number that set_epoch() gave them.
STATELESS_PACKAGES = (
    "torch",
    "accelerate",
    "transformers",
    "trl",
    "lightning",
    "lightning_fabric",
    "pytorch_lightning",
)


def differing(states: State, others: State) -> list[str]:
    """The names of the generators whose state is another in `others`."""
    return [name for name, state in states.items() if _as_bytes(state) != _as_bytes(others.get(name))]


def _as_bytes(state: Any) -> bytes:
    if isinstance(state, dict):
        return b"".join(map(_as_bytes, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state if type(state) is bytes else pickle.dumps(state)


def _as_tensor(state: bytes) -> Any:
    return torch.from_numpy(np.frombuffer(bytearray(state), np.uint8))


def sampler_chain(source: Any) -> Iterator[Any]:
    """A loader or sampler, and each sampler that it draws from."""
    while source is not None:
        yield source
        inner = getattr(source, "batch_sampler", None)
        source = getattr(source, "sampler", None) if inner is None else inner


def _reachable(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Objects by their path of attributes, nearest first."""
    found, seen = [(path, value, 0) for path, value in roots.items()], set()
    for path, value, depth in found:
        if id(value) in seen or isinstance(value, (type, types.ModuleType)) or is_array(value):
            continue
        seen.add(id(value))
        yield path, value
        children: Any = getattr(value, "__dict__", {}).items()
        if isinstance(value, (list, tuple, dict)):
            children = () if len(value) > MAX_ITEMS else value.items() if isinstance(value, dict) else enumerate(value)
        elif isinstance(value, types.MethodType):
            children = [("self", value.__self__)]
        if depth < MAX_DEPTH and len(found) < MAX_OBJECTS:
            simple = str, bytes, int, float, type(None)
            found += [(f"{path}.{key}", child, depth + 1) for key, child in children if not isinstance(child, simple)]


def _roots(loader: Any) -> dict[str, Any]:
    names = ("generator", "batch_sampler", "sampler", "dataset", "collate_fn")
    return {name: getattr(loader, name, None) for name in names} if hasattr(loader, "dataset") else {"loader": loader}


def _all_roots(loaders: tuple[Any, ...]) -> dict[str, Any]:
    return {f"{index}.{name}": root for index, one in enumerate(loaders) for name, root in _roots(one).items()}


class Randomness:
    """The generators that loaders may draw from: the host's global ones, and those that they keep for themselves."""

    def __init__(self, *loaders: Any) -> None:
        self._global = host_generators()
        self._own: dict[str, Any] = {}
        self._unset: dict[
            str, Any
        ] = {}  # Owners of a `generator` attribute that is None, and may be made on first use.
        for path, value in _reachable(_all_roots(loaders)):
            if generator := as_generator(value):
                if value is not torch.default_generator:
                    self._own[path] = generator
            elif getattr(value, "__dict__", {}).get("generator", False) is None:
                self._unset[f"{path}.generator"] = value

    def get(self, *, own_only: bool = False) -> State:
        for path, owner in list(self._unset.items()):
            if generator := as_generator(owner.generator):
                self._own[path] = generator
                del self._unset[path]
        states = {name: one.get() for name, one in (self._own if own_only else {**self._global, **self._own}).items()}
        # A tensor would need a file of shared memory to get out of a loader's worker.
        return {name: state.numpy().tobytes() if torch.is_tensor(state) else state for name, state in states.items()}

    def set(self, states: State) -> None:
        for name, state in states.items():
            if name in self._unset and isinstance(state, bytes):
                owner = self._unset.pop(name)
                owner.generator = owner.generator or torch.Generator()
                self._own[name] = as_generator(owner.generator)
            if generator := self._global.get(name) or self._own.get(name):
                generator.set(_as_tensor(state) if type(state) is bytes else state)

    @contextlib.contextmanager
    def preserved(self) -> Iterator[None]:
        """Afterwards, it is as if nothing had been drawn."""
        before = self.get()
        try:
            yield
        finally:
            self.set(before)


class Counters:
    """The integers, and lists of them, that a user's sampler or stream changes from one epoch to the next."""

    def __init__(self, *loaders: Any) -> None:
        samplers = {id(one) for loader in loaders for one in list(sampler_chain(loader))[1:]}
        self._owners = {
            path: value
            for path, value in _reachable(_all_roots(loaders))
            if (id(value) in samplers or isinstance(value, (Sampler, IterableDataset)))
            and package_of(type(value)) not in STATELESS_PACKAGES
        }
        self._first = self._read()

    def __bool__(self) -> bool:
        return bool(self._owners)

    def _read(self) -> dict[tuple[str, str], Any]:
        def is_counter(value: Any) -> bool:
            if is_array(value):
                return value.ndim == 1 and "int" in str(value.dtype)
            return type(value) is int or (type(value) is list and set(map(type, value)) == {int})

        return {
            (path, name): copy.deepcopy(value) if is_array(value) else copy.copy(value)
            for path, owner in self._owners.items()
            for name, value in getattr(owner, "__dict__", {}).items()
            if is_counter(value)
        }

    def get(self) -> dict[tuple[str, str], Any]:
        """Only those that have changed, so that a setting which the user edits before a resume is not put back."""
        return {
            key: value for key, value in self._read().items() if not np.array_equal(value, self._first.get(key, []))
        }

    def set(self, changed: dict[tuple[str, str], Any]) -> None:
        for (path, name), value in {**{key: self._first.get(key) for key in self.get()}, **changed}.items():
            if path in self._owners and value is not None:
                setattr(self._owners[path], name, copy.deepcopy(value))
