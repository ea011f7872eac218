"""Modules whose parameters are sharded. Each is stored under the names and shapes that it has when it is not."""

from __future__ import annotations

import abc
import sys
from typing import Any

from supervise._native import Reader, Scope
from supervise._state import fsdp
from supervise._state.arrays import Array, is_a
from supervise._state.shards import Cut
from supervise._state.tracking import Module, unwrap


class DTensorModule(Module):
    """FSDP2, HSDP and tensor parallelism."""

    def __init__(self, name: str, scope: Scope, module: Any) -> None:
        self._groups = fsdp.fsdp2_groups(unwrap(module))
        super().__init__(name, scope, module)
        self.is_sharded = True

    def state_dict(self) -> dict[str, Any]:
        return fsdp.fsdp2_state_dict(self.module, self._groups)

    def index_module(self, arrays: dict[str, Array]) -> None:
        self.names = list(arrays)
        self.parameters = {name: one for name, one in arrays.items() if is_a(one, "torch.nn", "Parameter")}
        self.own = arrays.keys() - self.parameters.keys()


class FlatModule(Module, abc.ABC):
    """A rank holds a range of each parameter's elements. The module's own state_dict() would gather them."""

    def __init__(self, name: str, scope: Scope, module: Any) -> None:
        self._cuts: dict[str, Cut] = {}
        super().__init__(name, scope, module)
        self.is_sharded = True

    @abc.abstractmethod
    def shards_in(self, module: Any) -> dict[str, tuple[Array, Cut, bool]]:
        """Of one submodule's own sharded parameters: the local elements, their cut, and whether they are trained."""

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {}
        self._trained, self.own = set(), set()
        base = sys.modules["torch"].nn.Module
        for prefix, module in fsdp.named_modules(self.module):
            if type(module).get_extra_state is not base.get_extra_state:
                raise TypeError(f"{self.name} cannot be saved: it is sharded, and {prefix}_extra_state is not a tensor")
            shards = self.shards_in(module)
            for name, (local, cut, is_trained) in shards.items():
                state[prefix + name], self._cuts[prefix + name] = local, cut
                self._trained |= {prefix + name} if is_trained else set()
            for name, weight in module._parameters.items():
                if weight is not None and name not in shards and not fsdp.is_fsdp1(weight):
                    state[prefix + name] = weight.detach()
                    self._trained |= {prefix + name} if weight.requires_grad else set()
            for name, buffer in module._buffers.items():
                if buffer is not None and name not in module._non_persistent_buffers_set:
                    state[prefix + name] = buffer
                    self.own.add(prefix + name)
        return state

    def cut_of(self, name: str, array: Array) -> Cut | None:
        return self._cuts.get(name) if self.scope is not Scope.PER_RANK else None

    def index_module(self, arrays: dict[str, Array]) -> None:
        self.names = list(arrays)
        self.parameters = {name: one for name, one in arrays.items() if name not in self.own}

    def trained(self, arrays: dict[str, Array]) -> dict[str, Array]:
        return {name: arrays[name] for name in self._trained}

    def _load_state_dict(self, loaded: dict[str, Any]) -> None:
        """The parameters have been filled in place. Mixed precision may have given a buffer another type."""
        state = self.get()
        if other := sorted(state.keys() ^ loaded.keys()):
            raise ValueError(f"only one of the module and the checkpoint has {', '.join(other)}")
        for name in self.own:
            state[name].copy_(loaded[name])


class Fsdp1Module(FlatModule):
    def __init__(self, name: str, scope: Scope, module: Any) -> None:
        self._slices: dict[int, dict[str, fsdp.FlatSlice]] = {}
        for (owner, weight), found in fsdp.flat_slices().items():
            self._slices.setdefault(owner, {})[weight] = found
        super().__init__(name, scope, module)

    def shards_in(self, module: Any) -> dict[str, tuple[Array, Cut, bool]]:
        return {
            name: (one.local(), one.cut, (one.flat if one.original is None else one.original).requires_grad)
            for name, one in self._slices.get(id(module), {}).items()
        }

    def load(self, reader: Reader) -> None:
        for handle in {
            one.handle for module in self.module.modules() for one in self._slices.get(id(module), {}).values()
        }:
            fsdp.drop_gathered(handle)
        super().load(reader)
