"""Which sharded setups of transformers' Trainer the adapter takes, and what it has to do differently for them."""

from __future__ import annotations

from typing import Any

import transformers

from supervise._adapters.hooks import DO_WITHOUT
from supervise._errors import Error
from supervise._state import deepspeed
from supervise._state.arrays import is_dtensor


def _parallel_size(trainer: Any, kind: str) -> int:
    """Accelerate may have set it up, or from_pretrained()."""
    model = trainer.model
    loaded_with = getattr(getattr(model, "config", None), "distributed_config", None)
    configs = getattr(trainer.accelerator, "parallelism_config", None), loaded_with, model
    return max(int(getattr(config, f"{kind}_size", None) or 1) for config in configs)


def is_tensor_parallel(trainer: Any) -> bool:
    return max(_parallel_size(trainer, kind) for kind in ("tp", "ep")) > 1


def is_sharded(trainer: Any) -> bool:
    by_accelerate = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
    return bool(by_accelerate or is_tensor_parallel(trainer) or any(map(is_dtensor, trainer.model.parameters())))


def check(trainer: Any, *, has_split_loop: bool) -> None:
    if (
        getattr(trainer, "is_fsdp_xla_enabled", False)
        or max(_parallel_size(trainer, kind) for kind in ("cp", "sp", "pp")) > 1
    ):
        raise Error("the adapter does not support XLA's FSDP, or context, sequence or pipeline parallelism", DO_WITHOUT)
    if is_sharded(trainer) and not has_split_loop:
        raise Error(f"a sharded model needs transformers 5.3 or later, not {transformers.__version__}", DO_WITHOUT)
    if is_tensor_parallel(trainer) and not any(map(is_dtensor, trainer.model.parameters())):
        raise Error("this tensor parallelism does not say where its shards lie, as DTensors do", DO_WITHOUT)
    if trainer.is_deepspeed_enabled and (
        obstacle := deepspeed.obstacle_in(trainer.accelerator.state.deepspeed_plugin.deepspeed_config)
    ):
        raise Error(f"DeepSpeed's state cannot be saved: {obstacle}", DO_WITHOUT)


def parts_to_track(trainer: Any, model: Any) -> dict[str, Any]:
    """A DeepSpeed engine holds the optimizer."""
    if trainer.is_deepspeed_enabled:
        return {"model": trainer.model_wrapped}
    return {"model": model, "optimizer": trainer.optimizer}


def load_own_checkpoint(trainer: Any, folder: str) -> None:
    """The weights in one of Trainer's own. With DeepSpeed that includes the optimizer."""
    if trainer.is_deepspeed_enabled:
        is_whole = not hasattr(trainer.model, "peft_config")
        transformers.trainer.deepspeed_load_checkpoint(trainer.model_wrapped, folder, load_module_strict=is_whole)
    elif trainer.is_fsdp_enabled:
        trainer._load_from_checkpoint(folder, trainer.model_wrapped)
    else:
        trainer._load_from_checkpoint(folder)
