"""The settings that a script's hooks change between two epochs, such as dropout's `p` or a data set's difficulty.

A run that resumes in mid-epoch does not run those hooks again, and no state_dict() holds what they set. So the plain
values of the model's layers, of its hparams and of the training data are compared before and after the hooks, and
those that have changed go into each snapshot. gathered.py sees to the attributes of the module itself.
"""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any

from supervise._adapters.hooks import Method

PLAIN = (bool, int, float, str)


class EpochSchedules:
    def __init__(self, module: Any, loader: Callable[[], Any]) -> None:
        self._module, self._loader = module, loader
        self._changed: dict[str, dict[str, None]] = {}  # The names of the values, in order, by their owner.
        self._owners_now: dict[str, MutableMapping[str, Any]] = {}

    def _owners(self) -> dict[str, MutableMapping[str, Any]]:
        owners = {f"model.{path}": vars(layer) for path, layer in self._module.named_modules() if path}
        if isinstance(self._module.hparams, dict):
            owners["hparams"] = self._module.hparams
        # A Subset holds the data set that it was taken from under the same name.
        holder, label = self._loader(), "loader"
        while hasattr(holder := getattr(holder, "__dict__", {}).get("dataset"), "__dict__"):
            if any(vars(holder) is one for one in owners.values()):
                break
            label += ".dataset"
            owners[label] = vars(holder)
        return owners

    def watch(self, hooks_of_epoch: Method) -> None:
        owners = self._owners()
        before = {label: dict(values) for label, values in owners.items()}
        hooks_of_epoch()
        self._owners_now = self._owners()
        for label, values in owners.items():
            for name, value in values.items():
                if type(value) in PLAIN and name != "training" and before[label].get(name) is not value:
                    self._changed.setdefault(label, {})[name] = None

    def save(self) -> dict[str, dict[str, Any]]:
        saved = {}
        for label, names in self._changed.items():
            values = self._owners_now.get(label, {})
            saved[label] = {name: values[name] for name in names if type(values.get(name)) in PLAIN}
        return saved

    def load(self, saved: dict[str, dict[str, Any]]) -> None:
        self._changed, self._owners_now = {label: dict.fromkeys(saved[label]) for label in saved}, self._owners()
        for label, values in saved.items():
            self._owners_now.get(label, {}).update(values)
