"""Gradient checkpointing for the models of transformers, which can be turned on and off between two passes."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from supervise._state.arrays import is_a


class Recompute:
    """It is false if the model has no such part, or recomputes already."""

    def __init__(self, model: Any) -> None:
        modules = list(model.modules())
        supported = [one for one in modules if getattr(one, "supports_gradient_checkpointing", False) is True]
        supported = [one for one in supported if hasattr(one, "gradient_checkpointing_enable")]
        layers = {id(one): one for part in supported for one in part.modules() if "gradient_checkpointing" in dir(one)}
        # A second forward pass would update BatchNorm's running statistics again.
        has_batch_norm = any(is_a(one, "torch.nn.modules.batchnorm", "_BatchNorm") for one in modules)
        self._layers = [] if has_batch_norm else list(layers.values())

    def __bool__(self) -> bool:
        return bool(self._layers) and not any(layer.gradient_checkpointing for layer in self._layers)

    @contextlib.contextmanager
    def turned_on(self) -> Iterator[None]:
        # This kind needs no input with a gradient, which a frozen embedding would not give, and works under any DDP.
        checkpoint = partial(importlib.import_module("torch.utils.checkpoint").checkpoint, use_reentrant=False)
        for layer in self._layers:
            layer.gradient_checkpointing, layer._gradient_checkpointing_func = True, checkpoint
        try:
            yield
        finally:
            for layer in self._layers:
                layer.gradient_checkpointing = False
