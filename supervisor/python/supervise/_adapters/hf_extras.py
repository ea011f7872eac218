"""What TRL and PEFT keep outside the model's and the optimizer's state_dict()."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from supervise._state.tracking import unwrap
from supervise._state.tree import Flat

TRL_ATTRIBUTES = ("_total_train_tokens", "_metrics", "_step", "_last_world_entropy")
ADALORA_ATTRIBUTES = ("ipt", "exp_avg_ipt", "exp_avg_unc")


def _is_trl(trainer: Any) -> bool:
    return any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)


def _unused_generations(trainer: Any) -> Any:
    """GRPO generates the completions for several steps at once, with the weights of the first."""
    every = getattr(trainer.args, "steps_per_generation", 0) * getattr(trainer, "num_iterations", 1)
    return getattr(trainer, "_buffered_inputs", None) if every and trainer._step % every else None


def _rank_allocator(trainer: Any) -> Any:
    return getattr(getattr(unwrap(trainer.model), "base_model", None), "__dict__", {}).get("rankallocator")


def save_extras(trainer: Any, on_inexact: Callable[[str], None]) -> dict[str, Any]:
    extras: dict[str, Any] = {}
    if _is_trl(trainer):
        names = [*TRL_ATTRIBUTES, *(["entropy_coef"] if getattr(trainer, "use_adaptive_entropy", False) else [])]
        extras["trl"] = {name: vars(trainer)[name] for name in names if name in vars(trainer)}
        if generations := _unused_generations(trainer):
            extras["trl"]["_buffered_inputs"] = generations
        try:
            Flat(extras, "trainer")
        except TypeError:
            on_inexact(f"{type(trainer).__name__} keeps state that cannot be saved")
            extras["trl"] = {name: value for name, value in extras["trl"].items() if isinstance(value, (int, float))}
        if getattr(trainer.args, "sync_ref_model", False) and getattr(trainer, "ref_model", None) is not None:
            extras["reference"] = dict(unwrap(trainer.ref_model).state_dict())
        if getattr(trainer.args, "use_vllm", False):
            on_inexact("the random state of vLLM is not saved")
    if allocator := _rank_allocator(trainer):
        extras["adalora"] = {name: getattr(allocator, name) for name in ADALORA_ATTRIBUTES}
        extras["rank_pattern"] = allocator.peft_config.rank_pattern
    return extras


def load_extras(trainer: Any, extras: dict[str, Any]) -> None:
    vars(trainer).update(extras.get("trl", {}))
    if "reference" in extras and getattr(trainer, "ref_model", None) is not None:
        unwrap(trainer.ref_model).load_state_dict(extras["reference"])
    if "adalora" in extras and (allocator := _rank_allocator(trainer)):
        vars(allocator).update(extras["adalora"])
        allocator.peft_config.rank_pattern = extras["rank_pattern"]
