"""Watches a model's forward and backward passes, to count the samples of an update and to tell evaluation apart.

A global hook sees the calls of all modules, which slows each and may upset torch.compile. So it is in place only while
an answer is wanted, and is taken out again by the first call that gives one.
"""

from __future__ import annotations

import functools
import sys
import warnings
import weakref
from collections.abc import Mapping
from typing import Any, Callable

import torch

from .link import EVAL, TRAIN, Link

is_compiling: Callable[[], bool] = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
MAX_DEPTH = 3


def after(owner: Any, name: str, then: Callable[..., object]) -> Callable[[], None]:
    """Makes a function call `then` with its arguments once it has returned. Returns what undoes that."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        result = original(*arguments, **options)
        if not is_compiling():
            then(*arguments, **options)
        return result

    def undo() -> None:
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)

    setattr(owner, name, wrapper)
    return undo


def _shape_in(value: Any, depth: int = 0) -> list[int] | None:
    """The first two sizes of the first tensor. Either may count the samples. A list of images counts by its length."""
    if torch.is_tensor(value):
        return [*map(int, value.shape[:2]), 1][:2] if value.dim() and not getattr(value, "is_nested", False) else None
    if depth == 1 and isinstance(value, list) and len(value) > 0 and all(map(torch.is_tensor, value)):
        return [len(value), 1]
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else ()
    return next(filter(None, (_shape_in(item, depth + 1) for item in items)), None) if depth < MAX_DEPTH else None


class Passes:
    """`on_first` is called as the process's first training pass begins, which it may not survive."""

    def __init__(self, link: Link, on_first: Callable[[list[int]], None]) -> None:
        self._link, self._on_first = link, on_first
        self.shapes: list[list[int]] = []  # Of the forward passes that a backward pass has followed.
        self.has_batch_norm = False
        self._forward: list[int] | None = None
        self._model_class: type | None = None
        self._frozen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._hook: Any = None
        self._is_listening = False
        self._stop_counting: Callable[[], None] | None = None
        self._stop_awaiting_train: Callable[[], None] | None = None
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global hooks")
        after(torch.nn.Module, "eval", lambda _: self._listen())
        # A loss scaler may skip an update, whose passes then count for nothing.
        scaler = getattr(getattr(torch, "amp", None), "GradScaler", None) or torch.cuda.amp.GradScaler
        after(scaler, "update", lambda *_, **__: self.shapes.clear())

    def count(self, wanted: bool) -> None:
        """Call it between updates."""
        self.shapes, self._forward = [], None
        self._end_evaluation()
        if wanted and not self._stop_counting:
            self._stop_counting = after(torch.autograd, "backward", self._on_backward)
        elif self._stop_counting and not wanted:
            self._stop_counting()
            self._stop_counting = None
        self._listen() if wanted else self._stop_listening()

    @property
    def is_idle(self) -> bool:
        return not (self._hook or self._stop_counting or self._stop_awaiting_train)

    def _listen(self) -> None:
        self._is_listening = True
        self._hook = self._hook or torch.nn.modules.module.register_module_forward_pre_hook(self._on_call)

    def _stop_listening(self, *, in_hook: bool = False) -> None:
        self._is_listening = False
        # Before 2.0, torch cannot have a hook removed while it is calling them.
        if self._hook and not (in_hook and torch.__version__.startswith("1.")):
            self._hook.remove()
            self._hook = None

    def _on_call(self, module: Any, arguments: Any) -> None:
        if is_compiling() or not self._is_listening:
            return
        try:
            # A global hook is not given the keyword arguments, which are all that a model of transformers gets.
            self._classify(module, (*arguments, sys._getframe(1).f_locals.get("kwargs")))
        except Exception:
            self._stop_listening(in_hook=True)

    def _classify(self, module: Any, inputs: Any) -> None:
        if module in self._frozen:
            return
        is_trained = any(one.requires_grad for one in module.parameters())
        if is_trained and torch.is_grad_enabled():
            self._stop_listening(in_hook=True)
            self._link.show(TRAIN)
            self._forward = _shape_in(inputs)
            if self._model_class is None:
                self._model_class = type(module)
                batch_norm = torch.nn.modules.batchnorm._BatchNorm
                self.has_batch_norm = any(isinstance(one, batch_norm) and one.training for one in module.modules())
                self._on_first(self._forward or [])
        elif not module.training and not torch.is_grad_enabled() and (is_trained or type(module) is self._model_class):
            # A frozen copy of the model may hold its averaged weights.
            self._stop_listening(in_hook=True)
            self._link.show(EVAL)
            self._stop_awaiting_train = self._stop_awaiting_train or after(torch.nn.Module, "train", self._on_train)
        elif not is_trained and type(module) is not self._model_class:
            self._frozen.add(module)

    def _on_train(self, module: Any, mode: bool = True) -> None:
        if mode and self._stop_awaiting_train:
            self._end_evaluation()
            self._link.show(TRAIN)
            self._listen()

    def _end_evaluation(self) -> None:
        if self._stop_awaiting_train:
            self._stop_awaiting_train()
            self._stop_awaiting_train = None

    def _on_backward(self, *_: object, **__: object) -> None:
        if self._forward:  # Activation checkpointing calls backward() again from within.
            self.shapes.append(self._forward)
        self._forward = None
        if self._stop_counting:
            self._listen()
