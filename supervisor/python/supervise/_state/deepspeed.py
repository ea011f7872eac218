"""A DeepSpeed engine with ZeRO stage 1, 2 or 3. Its own save_checkpoint() communicates, and its state needs pickle."""

from __future__ import annotations

import sys
from typing import Any

from supervise._errors import Error
from supervise._native import Reader, Scope
from supervise._state.arrays import Array, is_tensor
from supervise._state.sharded_modules import FlatModule
from supervise._state.shards import Cut, cut_of_range, twins_of_group
from supervise._state.tracking import Module, Tracked

# Each kind of optimizer keeps its float32 copy of this rank's weights under one of these names.
MASTERS = ("single_partition_of_fp32_groups", "fp32_partitioned_groups_flat", "fp32_groups_flat_partition")
COUNTERS = ("global_steps", "global_samples", "skipped_steps", "micro_steps")


def obstacle_in(config: dict[str, Any]) -> str:
    """What in a DeepSpeed config keeps its engine from being saved, or an empty string."""
    zero = config.get("zero_optimization") or {}
    offloads = [zero.get(name) or {} for name in ("offload_optimizer", "offload_param")]
    if zero.get("stage") not in (1, 2, 3):
        return "it does not use ZeRO stage 1, 2 or 3"
    if any(one.get("device") == "nvme" for one in offloads):
        return "it keeps state on NVMe"
    if offloads[0].get("ratio", 1) != 1 or offloads[0].get("super_offload") or zero.get("zenflow"):
        return "its optimizer runs in several places"
    if (config.get("tensor_parallel") or {}).get("autotp_size", 0) > 1:
        return "it uses tensor parallelism"
    return ""


def require_finished_update(engine: Any) -> None:
    """engine.step() is called after each micro-batch, and only counts until the last. No snapshot holds gradients."""
    if engine._is_gradient_accumulation_boundary is None and engine.micro_steps % engine.gradient_accumulation_steps():
        raise Error(
            "step() was called while DeepSpeed is accumulating gradients, which a resumed run would lack",
            "call it once for each update: after engine.step(), if engine.global_steps has grown",
        )


class Zero3Module(FlatModule):
    def shards_in(self, module: Any) -> dict[str, tuple[Array, Cut, bool]]:
        shards = {}
        for name, weight in module._parameters.items():
            if (partition := getattr(weight, "ds_tensor", None)) is not None:
                begin = partition.ds_numel * sys.modules["torch"].distributed.get_rank(weight.ds_process_group)
                count = max(0, min(partition.ds_numel, weight.ds_numel - begin))
                cut = cut_of_range(weight.ds_shape, begin, count, twins_of_group(weight.ds_process_group))
                shards[name] = partition.detach()[:count], cut, weight.requires_grad
        return shards


class EngineState(Tracked):
    """All but the module: this rank's float32 weights and optimizer state, the loss scale, and the schedule."""

    def __init__(self, name: str, engine: Any) -> None:
        self._engine, self._zero = engine, engine.optimizer
        self._masters = next(getattr(self._zero, one) for one in MASTERS if hasattr(self._zero, one))
        super().__init__(name, Scope.PER_RANK, self._state_dict, self._load_state_dict)
        self.is_sharded = True

    def _state_dict(self) -> dict[str, Any]:
        engine, inner = self._engine, self._zero.optimizer
        scaler = vars(self._zero.loss_scaler) if getattr(self._zero, "loss_scaler", None) else {}
        return {
            "masters": [master.detach() for master in self._masters],
            "state": [dict(inner.state.get(master, {})) for master in self._masters],
            "groups": [{key: one for key, one in group.items() if key != "params"} for group in inner.param_groups],
            "scaler": {key: one for key, one in scaler.items() if key.startswith(("cur_", "last_"))},
            "scheduler": engine.lr_scheduler and engine.lr_scheduler.state_dict(),
            "counters": {name: getattr(engine, name) for name in COUNTERS},
            "accumulation": engine.gradient_accumulation_steps(),
        }

    def targets(self, arrays: dict[str, Array]) -> dict[str, Array]:
        # DeepSpeed keeps views of these.
        return {name: one for name, one in arrays.items() if name.startswith(("masters.", "state.")) and is_tensor(one)}

    def is_fixed(self, name: str, array: Array) -> bool:
        return name.startswith("masters.")

    def _load_state_dict(self, loaded: dict[str, Any]) -> None:
        engine, inner = self._engine, self._zero.optimizer
        if len(loaded["masters"]) != len(self._masters) or len(loaded["groups"]) != len(inner.param_groups):
            raise ValueError("it has other groups of parameters")
        inner.state.clear()
        inner.state.update({master: state for master, state in zip(self._masters, loaded["state"]) if state})
        for group, options in zip(inner.param_groups, loaded["groups"]):
            group.update(options)
        if loaded["scaler"]:
            vars(self._zero.loss_scaler).update(loaded["scaler"])
        if loaded["scheduler"] is not None and engine.lr_scheduler is not None:
            engine.lr_scheduler.load_state_dict(loaded["scheduler"])
        vars(engine).update(loaded["counters"])
        # It tells the end of an update by its micro-steps, and the next one starts from its beginning.
        accumulation = engine.gradient_accumulation_steps()
        if accumulation != loaded["accumulation"] or engine.micro_steps % accumulation:
            engine.micro_steps = engine.global_steps * accumulation

    def load(self, reader: Reader) -> None:
        if self._engine.zero_optimization_stage() == 3:
            # Small parameters stay gathered between steps. Those copies are dropped, so the next pass gathers anew.
            self._zero.checkpoint_event_prologue()
            self._zero.invalidate_secondary_tensor()
        super().load(reader)


def tracked_parts(name: str, scope: Scope, engine: Any) -> list[Tracked]:
    """The module under `name`, and the rest under `name:optimizer`."""
    is_split = engine.pipeline_parallelism or engine.has_moe_layers or engine.mpu is not None
    if obstacle := obstacle_in(engine.config) or ("its model is split among the ranks" if is_split else ""):
        raise TypeError(f"the DeepSpeed engine {name!r} cannot be saved: {obstacle}")
    kind = Zero3Module if engine.zero_optimization_stage() == 3 else Module
    return [kind(name, scope, engine.module), EngineState(f"{name}:optimizer", engine)]
