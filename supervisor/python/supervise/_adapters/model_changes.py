"""What callbacks do to a model in the course of training, and no state_dict() holds.

They freeze and unfreeze weights, put layers into eval mode, and give the optimizer more groups of weights. Only the
changes since the start of training are saved, so a user who edits what the script freezes still gets that on a resume.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class ModelChanges:
    def __init__(self, model: Any, optimizers: Sequence[Any]) -> None:
        self._model, self._optimizers = model, list(optimizers)
        self._trainable = {name: weight.requires_grad for name, weight in model.named_parameters()}
        self._groups = [len(optimizer.param_groups) for optimizer in optimizers]

    def _added_groups(self, weights: dict[str, Any]) -> list[list[list[str | None]]]:
        added = [optimizer.param_groups[count:] for optimizer, count in zip(self._optimizers, self._groups)]
        names = {id(weight): name for name, weight in weights.items()} if any(added) else {}
        return [[[names.get(id(weight)) for weight in group["params"]] for group in groups] for groups in added]

    def save(self) -> dict[str, Any]:
        weights = dict(self._model.named_parameters())
        toggled = [name for name, one in weights.items() if one.requires_grad != self._trainable.get(name)]
        return {
            "trainable": {name: weights[name].requires_grad for name in toggled},
            "groups": self._added_groups(weights),
            "in_eval_mode": [name for name, layer in self._model.named_modules() if not layer.training],
        }

    def load(self, saved: dict[str, Any] | None) -> None:
        """Call it before the optimizers are loaded. A snapshot of an early release has nothing for it."""
        if saved is None:
            return
        weights = dict(self._model.named_parameters())
        for name, trainable in {**self._trainable, **saved["trainable"]}.items():
            if name in weights:
                weights[name].requires_grad = trainable
        for optimizer, count, groups in zip(self._optimizers, self._groups, saved["groups"]):
            del optimizer.param_groups[count:]  # A snapshot that turned out to be damaged may have added others.
            for names in groups:
                optimizer.add_param_group({"params": [weights[name] for name in names if name in weights]})

    def load_modes(self, saved: dict[str, Any] | None) -> None:
        """For a resume in mid-epoch, where the hooks that set them do not run again."""
        in_eval_mode = set(saved["in_eval_mode"]) if saved else set()
        for name, layer in self._model.named_modules() if saved else ():
            layer.training = name not in in_eval_mode
