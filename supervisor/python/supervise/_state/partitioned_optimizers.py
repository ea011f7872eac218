"""Optimizers of which a rank has state for only some parameters, or for only a range of each one's elements.

The ranks' structures differ, so each parameter's state has a structure of its own, which one of its holders stores.
Its tensors are shards under the names that a plain optimizer gives them. Any number of ranks can load that.
"""

from __future__ import annotations

import abc
import itertools
from functools import partial
from typing import Any, Callable, NamedTuple

from supervise._errors import StateMismatch
from supervise._native import Reader, Scope, Writer
from supervise._state import fsdp
from supervise._state.arrays import Array, Streams, allocate, fill, host_copy, is_tensor, name_of, own_memory
from supervise._state.shards import Cut, fill_shards, twins_of_group, twins_of_whole, write_shards, write_text
from supervise._state.tracking import Optimizer, Tracked
from supervise._state.tree import Flat, part_structure, read_structures


class Holding(NamedTuple):
    """A parameter of the model, for which this rank has state."""

    key: int | str
    weight: Array  # What the optimizer keeps that state under.
    is_first: bool  # Whether this rank stores what all holders have, such as the number of steps.
    twins: tuple[int, int]
    cut: Cut | None = None  # Of the tensors with one entry for each local element, if those are only a range.
    shape: tuple[int, ...] = ()  # Of those tensors.
    place: slice = slice(None)  # Where that range is in them.


class _Saved(NamedTuple):
    """Stands for a tensor that has not been read yet."""

    name: str
    device: str | None


class PartitionedOptimizer(Optimizer, abc.ABC):
    def __init__(self, name: str, scope: Scope, optimizer: Any) -> None:
        self.optimizer = optimizer
        Tracked.__init__(self, name, scope, self._without_state, lambda _: None)
        self.is_sharded = True

    @abc.abstractmethod
    def holdings(self) -> list[Holding]: ...

    @abc.abstractmethod
    def local_state(self) -> dict[Any, dict[str, Any]]: ...

    def keys(self) -> list[list[int | str]]:
        """Of each group's parameters, on all ranks."""
        numbers = itertools.count()
        return [[next(numbers) for _ in group["params"]] for group in self.optimizer.param_groups]

    def _without_state(self) -> dict[str, Any]:
        groups = zip(self.optimizer.param_groups, self.keys())
        return {"state": {}, "param_groups": [{**group, "params": keys} for group, keys in groups]}

    def save(self, out: Writer) -> None:
        Tracked.save(self, out)
        streams: Streams = {}
        states = self.local_state()
        for one in self.holdings():
            if not (state := states.get(one.weight)):
                continue
            flat = Flat({"state": {one.key: state}}, self.name)
            if one.is_first:
                write_text(out, part_structure(one.key), flat.structure(), one.twins)
            for name, array in flat.arrays.items():
                if one.cut and is_tensor(array) and array.shape == one.shape:
                    write_shards(out, name, array.view(-1)[one.place], one.cut, False, streams)
                elif one.cut and array.ndim > 0:  # It depends on the cut, as the scales of an 8-bit optimizer do.
                    out.tensor(name, own_memory(array, streams) or host_copy(array), Scope.PER_RANK, False)
                elif one.is_first:
                    write_shards(out, name, array, Cut.of_box(array.shape, [0] * array.ndim, one.twins), False, streams)

    def load(self, reader: Reader) -> None:
        holdings = self.holdings()
        saved = read_structures(reader, _Saved, only=[one.key for one in holdings])
        if [group["params"] for group in saved["param_groups"]] != self.keys():
            raise StateMismatch(f"{self.name!r} has other parameters, or other groups of them, than the checkpoint")
        groups = _replaced(saved["param_groups"], partial(_read, reader, None, None))
        for group, loaded in zip(self.optimizer.param_groups, groups):
            loaded["params"] = group["params"]
            self._refill(group, loaded, loaded)
        states = self.local_state()
        before = dict(states)
        states.clear()
        for one in holdings:
            for key, value in saved["state"].get(one.key, {}).items():
                old = states.get(one.weight, {}).get(key, before.get(one.weight, {}).get(key))
                states[one.weight][key] = _replaced(value, partial(_read, reader, one, old))
        for name in reader.names():
            reader.skip(name)  # The rest is other ranks'.


def _read(reader: Reader, holding: Holding | None, old: Any, saved: _Saved) -> Array:
    """Fills `old` if it fits, since several parameters may share one flat tensor."""
    dtype, shape = reader.describe(saved.name)
    cut = holding.cut if holding and holding.cut and tuple(shape) == holding.cut.whole else None
    own_shape = list(holding.shape) if holding and cut else shape
    array = old
    if not (is_tensor(old) and name_of(old.dtype) == dtype and list(old.shape) == own_shape):
        is_beside = holding is not None and holding.weight.device.type == saved.device
        array = allocate(dtype, own_shape, str(holding.weight.device) if holding and is_beside else saved.device)
        array[...] = 0  # A flat parameter has padding.
    if holding and cut:
        fill_shards(reader, saved.name, array.view(-1)[holding.place], cut)
    else:
        fill(reader, saved.name, array)
    return array


def _replaced(value: Any, read: Callable[[_Saved], Array]) -> Any:
    if isinstance(value, _Saved):
        return read(value)
    if isinstance(value, dict):
        return {key: _replaced(one, read) for key, one in value.items()}
    return type(value)(_replaced(one, read) for one in value) if type(value) in (list, tuple) else value


class ZeroOptimizer(PartitionedOptimizer):
    """ZeroRedundancyOptimizer, which gives each parameter to one rank."""

    def __init__(self, name: str, scope: Scope, optimizer: Any) -> None:
        if optimizer._overlap_with_ddp:
            raise TypeError(f"{name} cannot be saved: with overlap_with_ddp, it has no state that can be loaded")
        super().__init__(name, scope, optimizer)

    def local_state(self) -> dict[Any, dict[str, Any]]:
        state: dict[Any, dict[str, Any]] = self.optimizer.optim.state
        return state

    def holdings(self) -> list[Holding]:
        own = {id(weight) for group in self.optimizer.optim.param_groups for weight in group["params"]}
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        twins = twins_of_group(self.optimizer.process_group)
        return [Holding(key, weight, True, twins) for key, weight in enumerate(weights) if id(weight) in own]


class Fsdp1Optimizer(PartitionedOptimizer):
    """With use_orig_params its keys are a plain optimizer's. Otherwise they name a flat parameter and one inside it."""

    def __init__(self, name: str, scope: Scope, optimizer: Any) -> None:
        self._slices: dict[int, list[fsdp.FlatSlice]] = {}
        for one in {id(one): one for one in fsdp.flat_slices().values()}.values():
            self._slices.setdefault(id(one.flat if one.original is None else one.original), []).append(one)
        super().__init__(name, scope, optimizer)

    def local_state(self) -> dict[Any, dict[str, Any]]:
        state: dict[Any, dict[str, Any]] = self.optimizer.state
        return state

    def keys(self) -> list[list[int | str]]:
        groups = zip(self.optimizer.param_groups, super().keys())
        return [
            [one.key for weight, index in zip(group["params"], indices) for one in self._in(weight, index)]
            for group, indices in groups
        ]

    def _in(self, weight: Array, index: int | str) -> list[Holding]:
        if id(weight) not in self._slices:  # FSDP was told to ignore it, so each rank has it all.
            return [Holding(index, weight, True, twins_of_whole())]
        return [
            Holding(
                f"{index}:{one.name}" if one.original is None else index,
                weight,
                one.is_first,
                (one.cut.replicas, one.cut.replica),
                one.cut,
                one.optimized_shape,
                one.place if one.original is None else slice(one.place.stop - one.place.start),
            )
            for one in self._slices[id(weight)]
        ]

    def holdings(self) -> list[Holding]:
        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        found = [one for index, weight in enumerate(weights) for one in self._in(weight, index)]
        # With use_orig_params, a parameter of which this rank holds nothing gets no gradient here, and so no state.
        return [one for one in found if isinstance(one.key, str) or one.place.stop != 0]
