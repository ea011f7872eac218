"""Places Worker.fence() before each update of an optimizer."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, Dict, Tuple

Arguments = Tuple[Tuple[Any, ...], Dict[str, Any]]


class _Fenced:
    """A closure that ends in the fence. An optimizer may look at its attributes."""

    def __init__(self, closure: Callable[..., Any], fence: Callable[[], None]) -> None:
        self.__wrapped__, self.__fence = closure, fence

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        loss = self.__wrapped__(*arguments, **options)
        self.__fence()
        return loss

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


def before_each_update(optimizer: Any, hook: Callable[..., Any]) -> Callable[[], None]:
    """Registers a step pre-hook, and returns what removes it. An optimizer that takes no hooks is left as it is."""
    torch = sys.modules["torch"]
    # Wrappers, such as Accelerate's and Lightning's, hand step() on to the optimizer that has the hooks.
    while isinstance(inner := getattr(optimizer, "optimizer", None), torch.optim.Optimizer) and inner is not optimizer:
        optimizer = inner
    if not hasattr(optimizer, "_optimizer_step_pre_hooks"):
        return lambda: None
    remove: Callable[[], None] = optimizer.register_step_pre_hook(hook).remove
    return remove


def fence_updates(optimizer: Any, fence: Callable[[], None]) -> Callable[[], None]:
    """Returns what undoes it. With an optimizer that takes no hooks, snapshots do not overlap with training."""
    cuda = sys.modules["torch"].cuda
    is_compiling = getattr(getattr(sys.modules["torch"], "compiler", None), "is_compiling", bool)

    def before_step(_: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> Arguments | None:
        if is_compiling():  # A call into the Worker would break the graph.
            return None
        if cuda.is_initialized() and cuda.is_current_stream_capturing():  # The update does not run now.
            return None
        # A closure is the forward and backward pass. The first argument is the optimizer.
        if callable(options.get("closure")):
            return arguments, {**options, "closure": _Fenced(options["closure"], fence)}
        if len(arguments) > 1 and callable(arguments[1]):
            return (arguments[0], _Fenced(arguments[1], fence), *arguments[2:]), options
        fence()
        return None

    return before_each_update(optimizer, before_step)
