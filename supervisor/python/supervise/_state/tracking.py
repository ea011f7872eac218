"""How each kind of object is saved and loaded."""

from __future__ import annotations

import enum
import json
import sys
import weakref
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from supervise._errors import StateMismatch
from supervise._native import Reader, Scope, Writer
from supervise._state import generators, resave, shards
from supervise._state.arrays import (
    Array,
    Streams,
    allocate,
    fill,
    host_copy,
    is_a,
    is_dtensor,
    is_lazy,
    is_on_cpu,
    is_tensor,
    is_trained,
    local_of,
    name_of,
    own_memory,
    same_bytes,
)
from supervise._state.collectives import without_collectives
from supervise._state.tree import PLACEMENT, STRUCTURE, Flat, read_structures


class Layout(enum.Enum):
    """How tracked state is spread over the ranks."""

    __module__ = "supervise"

    DATA_PARALLEL = enum.auto()
    """One model for all ranks, stored once, whether each holds it whole or in shards. A module's buffers, and
    generators, are treated as RESIZABLE."""
    PER_RANK = enum.auto()
    """Each rank has its own, so the number of ranks cannot change."""
    RESIZABLE = enum.auto()
    """Each rank has its own. When the number of ranks changes, all take rank 0's, and generators are seeded anew."""


SCOPES = {Layout.DATA_PARALLEL: Scope.REPLICATED, Layout.PER_RANK: Scope.PER_RANK, Layout.RESIZABLE: Scope.RESIZABLE}


def _own(scope: Scope) -> Scope:
    return Scope.RESIZABLE if scope is Scope.REPLICATED else scope


def _holds_infinity(tensor: Array) -> bool:
    tensor = local_of(tensor)
    if is_lazy(tensor) or not tensor.is_floating_point() or tensor.element_size() < 2 or tensor.numel() == 0:
        return False
    # Unlike isinf() of the whole, this allocates nothing of the tensor's size.
    return any(extreme.isinf() for extreme in (tensor.detach().min(), tensor.detach().max()))


def _is_same(first: Any, second: Any) -> bool:
    if is_tensor(first) and is_tensor(second):
        return same_bytes(local_of(first), local_of(second))
    return type(first) is type(second) and bool(first == second)


def members(module: Any, kind: str, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A module's "_parameters" or "_buffers" under each of their names. Before 2.0, torch lists a tied one once."""
    yield from ((prefix + name, one) for name, one in getattr(module, kind).items() if one is not None)
    for name, child in module._modules.items():
        if child is not None:
            yield from members(child, kind, f"{prefix}{name}.")


class Tracked:
    """State that one function gives and another takes. It is tried at once, so that a refusal comes at the start."""

    def __init__(self, name: str, scope: Scope, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        self.name, self.scope, self.get, self.put = name, scope, without_collectives(name, get), put
        self.saved_placement: dict[str, Any] = {}
        self.present: dict[str, Array] = {}  # The tensors that it had when a load began.
        arrays = Flat(self.get(), name).arrays
        self.is_sharded = any([self.cut_of(*item) or is_dtensor(item[1]) for item in arrays.items()])
        trained = self.trained(arrays)
        # Such as the forbidden transitions of a CRF.
        self.masks = {name for name, tensor in trained.items() if _holds_infinity(tensor)}

    def trained(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """The tensors in which a NaN means that training has diverged."""
        return {name: array for name, array in arrays.items() if is_trained(array)}

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """The arrays to load in place. Any other may share its memory with something that it should not overwrite."""
        return self.trained(arrays)

    def cut_of(self, name: str, array: Array) -> shards.Cut | None:
        """Where this rank's part lies in the whole, if the array is stored in shards."""
        is_shard = self.scope is not Scope.PER_RANK and shards.is_placed(array)
        return shards.cut_of_dtensor(array) if is_shard else None

    def create(self, name: str, dtype: str, shape: Sequence[int], device: str | None) -> Array:
        """On the device of the tensor that it replaces, else on the one it was saved from, else beside the others."""
        if is_dtensor(old := self.present.get(name)):
            return sys.modules["torch"].empty_like(old)
        if old is None and name in self.saved_placement.get("dtensors", ()):
            raise StateMismatch(f"{name!r} in {self.name!r} is a DTensor, so it must exist before restore()")
        if device is None or device == "cpu":
            return allocate(dtype, shape, device)
        present = {other: one.device for other, one in self.present.items() if one.device.type == device}
        index = self.saved_placement.get("devices", {}).get(name)
        if name not in present and index is not None and index < getattr(sys.modules["torch"], device).device_count():
            return allocate(dtype, shape, f"{device}:{index}")
        return allocate(dtype, shape, str(present.get(name) or next(iter(present.values()), device)))

    def placement(self, arrays: dict[str, Array]) -> dict[str, Any]:
        """What this rank must know to put its arrays back where they were. The structure is the same on all ranks."""
        devices = {
            name: array.device.index for name, array in arrays.items() if is_tensor(array) and not is_on_cpu(array)
        }
        found = {"devices": devices, "dtensors": [name for name, array in arrays.items() if is_dtensor(array)]}
        return {key: value for key, value in found.items() if value}

    def write(
        self, out: Writer, arrays: dict[str, Array], scope_of: Callable[[str], Scope]
    ) -> Callable[[str], tuple[Scope, bool]]:
        """Returns what gives the scope of each name, and whether its values must be finite."""
        finite = self.trained(arrays).keys() - self.masks
        streams: Streams = {}
        for name, array in arrays.items():
            if is_lazy(array):
                raise TypeError(f"{self.name}[{name!r}] cannot be saved: it is lazy, and has not been used yet")
            local, scope = local_of(array), Scope.PER_RANK if is_dtensor(array) else scope_of(name)
            if cut := self.cut_of(name, array):
                shards.write_shards(out, name, local, cut, name in finite, streams)
            elif memory := own_memory(local, streams):
                out.tensor(name, memory, scope, name in finite)
            else:
                copy = partial(host_copy, local)
                out.tensor_on_demand(name, name_of(local.dtype), local.shape, copy, scope, name in finite)
        return lambda name: (scope_of(name), name in finite)

    def save(self, out: Writer) -> None:
        flat = Flat(self.get(), self.name)
        out.bytes(STRUCTURE, flat.structure(), self.scope)
        if placement := self.placement(flat.arrays):
            out.bytes(PLACEMENT, json.dumps(placement).encode(), _own(self.scope))
        self.write(out, flat.arrays, lambda _: self.scope)

    def read(self, reader: Reader) -> Any:
        self.saved_placement = json.loads(reader.bytes(PLACEMENT)) if reader.has(PLACEMENT) else {}
        if reader.resized:  # The devices are rank 0's.
            self.saved_placement.pop("devices", None)
        arrays = Flat(self.get(), self.name).arrays
        self.present = {name: array for name, array in arrays.items() if is_tensor(array)}
        targets = self.targets(arrays)

        def fetch(name: str, device: str | None) -> Array:
            dtype, shape = reader.describe(name)
            array = targets.get(name)
            usable = array is not None and not is_lazy(array) and is_tensor(array) == (device is not None)
            if not usable or not (self.is_fixed(name, array) or self.fits(array, dtype, shape)):
                array = self.create(name, dtype, shape, device)
            if cut := self.cut_of(name, array):
                reader.skip(name)  # This rank may hold nothing of it.
                shards.fill_shards(reader, name, local_of(array), cut)
            else:
                fill(reader, name, local_of(array))
            return array

        try:
            if reader.has(STRUCTURE):
                return read_structures(reader, fetch)
            return {name: fetch(name, "cpu") for name in reader.names()}
        finally:
            self.present = {}

    def is_fixed(self, name: str, array: Array) -> bool:
        """Whether another type or shape in the checkpoint is a mismatch, rather than a change to follow."""
        return is_trained(array)

    @staticmethod
    def fits(array: Array, dtype: str, shape: list[int]) -> bool:
        return (
            name_of(array.dtype) == dtype and list(array.shape) == shape and (is_tensor(array) or array.flags.writeable)
        )

    def load(self, reader: Reader) -> None:
        state = self.read(reader)
        try:
            self.put(state)
        except (KeyError, ValueError, RuntimeError) as error:
            if is_a(error, "torch.cuda", "OutOfMemoryError"):
                raise
            raise StateMismatch(f"{self.name!r} does not take the checkpoint's state: {error!r}") from error


class OneArray(Tracked):
    def __init__(self, name: str, scope: Scope, array: Array) -> None:
        super().__init__(name, scope, lambda: array, self._check)

    def _check(self, loaded: object) -> None:
        if loaded is not self.get():
            raise ValueError("it is another kind of object")

    def placement(self, arrays: dict[str, Array]) -> dict[str, Any]:
        return {}

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return {"value": self.get()}

    def is_fixed(self, name: str, array: Array) -> bool:
        return True


class Entries(Tracked):
    """A dict, whose own arrays are filled in place where they fit."""

    def __init__(self, name: str, scope: Scope, entries: dict[Any, Any]) -> None:
        super().__init__(name, scope, lambda: entries, self._replace)
        own = {id(value) for value in entries.values()}
        nested = {name: array for name, array in Flat(entries, name).arrays.items() if id(array) not in own}
        self.first_nested = weakref.WeakValueDictionary(nested)

    def placement(self, arrays: dict[str, Array]) -> dict[str, Any]:
        # A nested array may start out as another's alias, so it is filled in place only if training never replaced it.
        kept = [name for name, array in self.first_nested.items() if arrays.get(name) is array]
        return {**super().placement(arrays), **({"in_place": kept} if kept else {})}

    def _replace(self, loaded: dict[Any, Any]) -> None:
        self.get().clear()
        for key, value in dict(loaded).items():
            self.get()[key] = value

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        # Two entries that start out as one array may have come apart by the checkpoint.
        own = {id(value) for value in self.get().values()}
        once = {id(array): name for name, array in reversed(arrays.items()) if id(array) in own}
        kept = arrays.keys() & self.saved_placement.get("in_place", [])
        return {**{name: arrays[name] for name in kept | set(once.values())}, **self.trained(arrays)}


class Module(Tracked):
    """Stored under the plain names of its state_dict(), as supervise/torch.h does."""

    def __init__(self, name: str, scope: Scope, module: Any) -> None:
        self.module = unwrap(module)
        self.names: list[str] | None = None
        self.resave = resave.Resave()
        self.may_lack: set[str] = set()  # What a checkpoint need not hold.
        super().__init__(name, scope, self.state_dict, self._load_state_dict)

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = self.module.state_dict()
        return state

    def _load_state_dict(self, loaded: dict[str, Any]) -> None:
        # The module's own dict says which version each layer is of. Copying a tensor onto itself costs nothing.
        state = self.get()
        state.clear()
        state.update(loaded)
        missing, unexpected = self.module.load_state_dict(state, strict=False) or ((), ())
        if missing := [name for name in missing if name not in self.may_lack]:
            raise ValueError(f"Missing keys: {', '.join(missing)}")
        # A quantised layer saves its scales under keys that it does not load. Those have been filled in place.
        now = self.get() if unexpected else {}
        for key in unexpected:
            if key not in now:
                raise ValueError(f"the module has no {key}")
            if not _is_same(now[key], loaded[key]):
                raise ValueError(f"its {key} differs, and the module has no way to load that")

    def index_module(self, arrays: dict[str, Array]) -> None:
        """Walking the module takes as long as the rest of save(), so it is done only when the names change."""
        if self.names != list(arrays):
            self.names = list(arrays)
            self.parameters = dict(members(self.module, "_parameters"))
            self.own = {name for name, _ in members(self.module, "_buffers")}
            self.own |= {name for name in arrays if "_extra_state" in name}

    def trained(self, arrays: dict[str, Array]) -> dict[str, Array]:
        self.index_module(arrays)
        return super().trained(self.parameters)

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        self.index_module(arrays)
        return {name: array for name, array in arrays.items() if "_extra_state" not in name}

    def is_fixed(self, name: str, array: Array) -> bool:
        return name in self.parameters

    def to_save(self) -> dict[str, Any]:
        state: dict[str, Any] = self.get()
        return state

    def save(self, out: Writer) -> None:
        survey = resave.survey_module(self.module) if type(self) is Module else None
        if survey and self.resave.holds(survey):
            self.resave.write(out, survey)
            return
        state = self.to_save()
        flat = Flat(state, self.name)
        self.index_module(flat.arrays)
        if self.names != list(state) or not all(map(is_tensor, state.values())):
            out.bytes(STRUCTURE, flat.structure(), _own(self.scope))
            survey = None
        own, scope = _own(self.scope), self.scope
        describe = self.write(out, flat.arrays, lambda name: own if name in self.own else scope)
        self.resave.learn(survey, flat.arrays, describe, partial(resave.has_plain_state_dict, self.module))


class Optimizer(Tracked):
    """Its tensors are filled in place, since a captured CUDA graph goes on updating the memory that it saw."""

    def __init__(self, name: str, scope: Scope, optimizer: Any) -> None:
        self.optimizer, self.resave = optimizer, resave.Resave()
        self.indices: list[Any] = []  # Of each group's weights, and the next is the structure up to the groups.
        self.head = b""
        super().__init__(name, scope, optimizer.state_dict, self._load_state_dict)
        self.is_sharded = any(map(is_dtensor, self._weights().values()))

    def _weights(self) -> dict[int, Array]:
        return dict(enumerate(one for group in self.optimizer.param_groups for one in group["params"]))

    def _weight_of(self, name: str) -> Array | None:
        index = name.split(".")[1] if name.startswith("state.") else ""
        return self.parameters.get(int(index)) if index.isdecimal() else None

    def _groups(self) -> Flat:
        groups = zip(self.optimizer.param_groups, self.indices)
        options = [
            {**{key: one for key, one in group.items() if key != "params"}, "params": own} for group, own in groups
        ]
        return Flat({"param_groups": options}, self.name)

    def save(self, out: Writer) -> None:
        is_wrapper = is_a(self.optimizer, "accelerate.optimizer", "AcceleratedOptimizer")
        inner = self.optimizer.optimizer if is_wrapper else self.optimizer
        survey = None if self.is_sharded else resave.survey_optimizer(inner)
        opening = b'{"dict":['
        if survey and self.resave.holds(survey):
            groups = self._groups()
            out.bytes(STRUCTURE, self.head + groups.structure()[len(opening) :], self.scope)
            self.resave.write(out, survey)
            self.write(out, groups.arrays, lambda _: self.scope)
            return
        state = self.get()
        flat = Flat(state, self.name)
        out.bytes(STRUCTURE, structure := flat.structure(), self.scope)
        self.parameters = self._weights()
        if placement := self.placement(flat.arrays):
            out.bytes(PLACEMENT, json.dumps(placement).encode(), _own(self.scope))

        def scope_of(name: str) -> Scope:
            # A plain tensor beside a sharded weight, such as the scales of an 8-bit optimizer, is about the local part.
            is_local = self.is_sharded and flat.arrays[name].ndim > 0 and is_dtensor(self._weight_of(name))
            return Scope.PER_RANK if is_local else self.scope

        describe = self.write(out, flat.arrays, scope_of)

        def ends_in_groups() -> bool:
            self.indices = [group["params"] for group in state["param_groups"]]
            tail = self._groups().structure()[len(opening) :]
            self.head = structure[: -len(tail)]
            return structure.endswith(tail)

        arrays = {name: array for name, array in flat.arrays.items() if name.startswith("state.")}
        self.resave.learn(survey, arrays, describe, ends_in_groups)

    def placement(self, arrays: dict[str, Array]) -> dict[str, Any]:
        """The tensors beside a DTensor weight that are not laid out like it, such as Adafactor's."""
        unlike = {}
        for name, array in arrays.items() if self.is_sharded else ():
            weight: Array = self._weight_of(name)
            if is_dtensor(weight) and (layout := shards.describe(array)) != shards.describe(weight):
                unlike.update({name: layout} if layout or array.ndim > 0 or weight.ndim == 0 else {})
        return {"unlike": unlike} if unlike else {}

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        """All of its tensors but those whose memory is a parameter's, or is shared in some other way."""
        taken = {local_of(parameter).data_ptr() for parameter in self.parameters.values()}
        targets = {}
        for name, array in arrays.items():
            if is_tensor(array) and (address := local_of(array).data_ptr()) not in taken and 0 not in array.stride():
                taken.add(address)
                targets[name] = array
        return targets

    def is_fixed(self, name: str, array: Array) -> bool:
        return False

    def load(self, reader: Reader) -> None:
        self.parameters = self._weights()
        super().load(reader)

    def _load_state_dict(self, loaded: dict[str, Any]) -> None:
        # load_state_dict() makes new dicts, copies a rate that is a tensor, and converts the state to each parameter's
        # type, which would round moments kept in a wider one. So the old dicts are put back, with the loaded tensors.
        groups, states = list(self.optimizer.param_groups), dict(self.optimizer.state)
        self.optimizer.load_state_dict(loaded)
        for index, saved in loaded.get("state", {}).items():
            if (parameter := self.parameters.get(index)) is not None:
                now = self.optimizer.state[parameter]
                self.optimizer.state[parameter] = self._refill(states.get(parameter, now), now, saved)
        for index, (old, saved) in enumerate(zip(groups, loaded.get("param_groups", []))):
            self.optimizer.param_groups[index] = self._refill(old, self.optimizer.param_groups[index], saved)

    @classmethod
    def _refill(cls, old: dict[str, Any], new: dict[str, Any], saved: dict[str, Any]) -> dict[str, Any]:
        entries = {
            key: cls._own_tensors(old.get(key), one, saved[key]) if key in saved else one for key, one in new.items()
        }
        old.clear()
        old.update(entries)
        return old

    @classmethod
    def _own_tensors(cls, old: Any, new: Any, saved: Any) -> Any:
        if type(saved) is tuple and type(old) is tuple and len(old) == len(new) == len(saved):  # Such as Adam's betas.
            return tuple(map(cls._own_tensors, old, new, saved))
        if not is_tensor(saved):
            return new
        # Groups may share one tensor as their rate. It has been filled under the first of its names.
        return old if old is saved or (is_tensor(old) and old.numel() == 1 and _is_same(old, saved)) else saved

    def create(self, name: str, dtype: str, shape: Sequence[int], device: str | None) -> Array:
        """On its parameter's device and with its strides, as the optimizer would have made it."""
        parameter, unlike = self._weight_of(name), self.saved_placement.get("unlike", {})
        if parameter is None or parameter.device.type != device:
            return super().create(name, dtype, shape, device)
        torch = sys.modules["torch"]
        if is_dtensor(parameter) and unlike.get(name):
            return shards.allocate_beside(parameter, dtype, unlike[name])
        is_local_part = self.scope is Scope.PER_RANK and list(local_of(parameter).shape) == shape
        if (list(parameter.shape) == shape or is_local_part) and name not in unlike:
            return torch.empty_like(parameter, dtype=getattr(torch, dtype))
        return allocate(dtype, shape, str(parameter.device))


class Stream(NamedTuple):
    """Ranks with the same number must draw the same random numbers, as those of a tensor-parallel group do."""

    number: int
    ranks: int


class Generators(Tracked):
    def __init__(self, name: str, scope: Scope, only: generators.Generator | None = None) -> None:
        """Without `only`, it is all the global ones."""
        self.only = only
        get, put = only[:2] if only else (generators.global_state, generators.set_global_state)
        super().__init__(name, _own(scope), get, put)
        self.get = get
        self.encoded: tuple[object, bytes] = None, b""
        self.stream = Stream(0, 1)
        self._is_regrouped = False

    def _generators(self) -> dict[str, generators.Generator]:
        return {self.name: self.only} if self.only else generators.global_generators()

    def placement(self, arrays: dict[str, Array]) -> dict[str, Any]:
        return {"group": self.stream.ranks} if self.stream.ranks > 1 else {}

    def save(self, out: Writer) -> None:
        if self.only:
            super().save(out)
            return
        # Python's own state is a long tuple, which takes long to encode and which few trainers change.
        state = self.get()
        numbers = state["random"]
        flat = Flat({**state, "random": None}, self.name)
        if numbers != self.encoded[0]:
            self.encoded = numbers, Flat(numbers, self.name).structure()
        out.bytes(STRUCTURE, flat.structure().replace(b'"random",null', b'"random",' + self.encoded[1], 1), self.scope)
        if placement := self.placement(flat.arrays):
            out.bytes(PLACEMENT, json.dumps(placement).encode(), self.scope)
        self.write(out, flat.arrays, lambda _: self.scope)

    def load(self, reader: Reader) -> None:
        super().load(reader)
        if reader.resized:
            for generator in self._generators().values():
                generator.branch(self.stream.number)
        may_follow = self.scope is Scope.RESIZABLE and not reader.resized
        self._is_regrouped = may_follow and self.saved_placement.get("group", 1) != self.stream.ranks

    def follow_groups(self, step: int) -> None:
        """Where the same ranks now form other groups, each has loaded its own state, and all they share is the step."""
        for name, generator in self._generators().items() if self._is_regrouped else ():
            generator.seed(generators.mix(name, step, self.stream.number))


def unwrap(module: Any) -> Any:
    """DDP and torch.compile only add a prefix to the names, which would tie a checkpoint to them."""
    parallel = ("DistributedDataParallel", "DataParallel")
    if any(is_a(module, "torch.nn.parallel", kind) for kind in parallel):
        return unwrap(module.module)
    return unwrap(module._orig_mod) if is_a(module, "torch._dynamo.eval_frame", "OptimizedModule") else module
