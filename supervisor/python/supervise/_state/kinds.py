"""Chooses how an object that is given to Worker.track() is saved and loaded."""

from __future__ import annotations

from typing import Any

from supervise._native import Scope
from supervise._state import deepspeed, fsdp, generators
from supervise._state.arrays import is_a, is_array, is_dtensor
from supervise._state.partitioned_optimizers import Fsdp1Optimizer, ZeroOptimizer
from supervise._state.sharded_modules import DTensorModule, Fsdp1Module
from supervise._state.tracking import SCOPES, Entries, Generators, Layout, Module, OneArray, Optimizer, Tracked


def _module(name: str, scope: Scope, module: Any) -> Module:
    if any(map(fsdp.is_fsdp1, (*module.modules(), *module.parameters()))):
        return Fsdp1Module(name, scope, module)
    if fsdp.fsdp2_groups(module) or any(map(is_dtensor, module.parameters())):
        return DTensorModule(name, scope, module)
    return Module(name, scope, module)


def _optimizer(name: str, scope: Scope, optimizer: Any) -> Optimizer:
    inner = optimizer.optimizer if is_a(optimizer, "accelerate.optimizer", "AcceleratedOptimizer") else optimizer
    if is_a(inner, "torch.distributed.optim", "ZeroRedundancyOptimizer"):
        return ZeroOptimizer(name, scope, inner)
    if scope is Scope.REPLICATED and any(fsdp.is_fsdp1(one) for group in inner.param_groups for one in group["params"]):
        return Fsdp1Optimizer(name, scope, inner)
    return Optimizer(name, scope, optimizer)


def _one(name: str, scope: Scope, state: Any) -> Tracked:
    if is_a(state, "supervise", "Sampler"):
        raise TypeError(f"{name!r} is a Sampler, which tracks itself: leave this call out, or give the Sampler name=")
    if is_a(state, "deepspeed.runtime.base_optimizer", "ZeROOptimizer"):
        raise TypeError(f"{name!r} is DeepSpeed's optimizer, which is saved with its engine: track that alone")
    if generator := generators.as_generator(state):
        return Generators(name, scope, generator)
    if is_a(state, "torch.nn", "Module"):
        return _module(name, scope, state)
    if is_a(state, "torch.optim", "Optimizer"):
        return _optimizer(name, scope, state)
    if hasattr(state, "state_dict") and hasattr(state, "load_state_dict"):
        return Tracked(name, scope, state.state_dict, state.load_state_dict)
    if isinstance(state, dict):
        return Entries(name, scope, state)
    if is_array(state):
        return OneArray(name, scope, state)
    raise TypeError(
        f"{name!r} is of type {type(state).__qualname__}, which cannot be restored in place: "
        "put it in a dict, or give it state_dict() and load_state_dict()"
    )


def tracked_parts(name: str, state: Any, layout: Layout) -> list[Tracked]:
    """The first has the name that was given."""
    if not isinstance(layout, Layout):
        raise TypeError(f"the layout of {name!r} must be a supervise.Layout, such as Layout.DATA_PARALLEL")
    if isinstance(state, Tracked):  # An adapter's own kind.
        return [state]
    if is_a(state, "deepspeed", "DeepSpeedEngine"):
        return deepspeed.tracked_parts(name, SCOPES[layout], state)
    return [_one(name, SCOPES[layout], state)]
