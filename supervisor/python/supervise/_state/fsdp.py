"""Finds a rank's shards in FSDP1 and FSDP2 without their state_dict() hooks, which gather or free the parameters.

One rank may take a snapshot that another skips. If that changed which parameters it holds, its next pass would make
other collectives than its peers'.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from supervise._state.arrays import Array, instances_of, is_a, is_dtensor
from supervise._state.shards import Cut, cut_of_range, twins_of_group, twins_of_whole

# The children by which wrappers hold their modules. A state_dict() leaves these out of its names.
WRAPPED = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module", "_orig_mod")


def fsdp2_groups(module: Any) -> list[Any]:
    states = [one._get_fsdp_state() for one in module.modules() if hasattr(one, "_get_fsdp_state")]
    groups = (getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group] for state in states)
    return list({id(group): group for found in groups for group in found if group is not None}.values())


def fsdp2_state_dict(module: Any, groups: list[Any]) -> dict[str, Any]:
    """The parameters themselves, as their shards even where a forward pass has left them gathered."""
    shards = {}
    with contextlib.ExitStack() as stack:
        for group in (group for group in groups if not group.is_sharded):
            group._to_sharded = lambda: None
            stack.callback(delattr, group, "_to_sharded")
            for one in group.fsdp_params:
                shards[id(getattr(one._module_info.module, one._module_info.param_name))] = one.sharded_param
        state: dict[str, Any] = module.state_dict(keep_vars=True)
    state.update({name: shards[id(value)] for name, value in state.items() if id(value) in shards})
    return state


def stale_weight(module: Any) -> str | None:
    """A weight that FSDP2 gathers from a copy that is never updated. Tying weights with uneven shards can do that."""
    # A group finds its parameters' memory in its first forward pass.
    used = [group for group in fsdp2_groups(module) if getattr(group, "_reset_sharded_params", False)]
    for one in (one for group in used for one in group.fsdp_params):
        source, local, owner = one._sharded_param_data, one.sharded_param._local_tensor, one._module_info
        if type(source) is sys.modules["torch"].Tensor and local.numel() and source.data_ptr() != local.data_ptr():
            prefix = next((prefix for prefix, found in named_modules(module) if found is owner.module), "")
            return f"{prefix}{owner.param_name}"
    return None


def tensor_parallel_ranks(module: Any) -> list[int]:
    """The ranks that share this one's weights in some other way than by FSDP, and so most likely its samples too."""
    managed = [one for group in fsdp2_groups(module) for one in group.fsdp_params]
    under_fsdp = {id(one.sharded_param) for one in managed}
    # The layout that a parameter had before FSDP2 cut it has gone by two names.
    before = [getattr(one, "_unsharded_dtensor_spec", None) or getattr(one, "_tp_spec", None) for one in managed]
    meshes = [spec.mesh for spec in before if spec is not None]
    meshes += [one.device_mesh for one in module.parameters() if is_dtensor(one) and id(one) not in under_fsdp]
    return list(max(meshes, key=lambda mesh: mesh.size()).mesh.flatten().tolist()) if meshes else []


def is_fsdp1(value: Any) -> bool:
    """Of a module or a parameter."""
    flattened = getattr(value, "_fsdp_flattened", False) or getattr(value, "_is_flat_param", False)
    return is_a(value, "torch.distributed.fsdp", "FullyShardedDataParallel") or flattened is True


def unwrap(module: Any) -> Any:
    return module._modules.get("_fsdp_wrapped_module", module)


class FlatSlice(NamedTuple):
    """Where one of the model's own parameters lies in a rank's shard of an FSDP1 flat parameter."""

    handle: Any
    name: str  # Within the unit that was flattened.
    original: Array | None  # With use_orig_params.
    place: slice
    cut: Cut
    is_first: bool  # Whether this rank holds the parameter's first element.
    optimized_shape: tuple[int, ...]  # Of the original or, with none, of the flat parameter, during an update.

    @property
    def flat(self) -> Array:
        return self.handle.flat_param

    def local(self) -> Array:
        # The flat parameter itself is the gathered one between a forward and a backward pass.
        shard: Array = getattr(self.flat, "_local_shard", self.flat)
        return shard.detach()[self.place]


def flat_slices() -> dict[tuple[int, str], FlatSlice]:
    """Of all FSDP1 units in this process, by the id of the module that owns each parameter, and its name there."""
    slices = {}
    kind = sys.modules["torch.distributed.fsdp._flat_param"].FlatParamHandle
    for handle in instances_of({kind}):
        flat = handle.flat_param
        twins = twins_of_group(handle.process_group) if handle.uses_sharded_strategy else twins_of_whole()
        originals = flat._params or [None] * len(flat._fqns)
        for owner, shape, name, held, original in zip(
            flat._param_infos, flat._shapes, flat._fqns, flat._shard_param_infos, originals
        ):
            start, begin, count = (
                (held.offset_in_shard, held.intra_param_start_idx, held.numel_in_shard) if held.in_shard else (0, 0, 0)
            )
            cut = cut_of_range(shape, begin, count, twins)
            own = flat._sharded_size if original is None else (count,) if handle.uses_sharded_strategy else shape
            slices[id(owner.module), owner.param_name] = FlatSlice(
                handle, name, original, slice(start, start + count), cut, held.in_shard and begin == 0, tuple(own)
            )
        for tied in flat._shared_param_infos:
            slices[id(tied.module), tied.param_name] = slices[id(tied.prim_module), tied.prim_param_name]
    return slices


def drop_gathered(handle: Any) -> None:
    """After a forward pass with no backward, FSDP1 keeps the whole parameter, and the next pass would use that."""
    if handle.uses_sharded_strategy and hasattr(handle.flat_param, "_full_param_padded"):
        handle.reshard(free_unsharded_flat_param=True)
        handle._prefetched = False


def named_modules(module: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each with the prefix that a state_dict() gives its tensors."""
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from named_modules(child, prefix if name in WRAPPED else f"{prefix}{name}.")
