"""Lets an edited learning rate, or any other setting of an optimizer or scheduler, take effect on a resume.

Their saved state mixes settings with progress, and loading it would put the old settings back. So a snapshot also holds
the values that the script gave them at first. Where the script now gives another value, that one wins.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any

from torch.optim import lr_scheduler

PROGRESS = ("params", "param_names", "last_epoch")


def _is_setting(value: Any) -> bool:
    if type(value) in (list, tuple):
        return all(map(_is_setting, value))
    return type(value) in (bool, int, float, str)


def _settings(values: dict[str, Any]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if isinstance(value, numbers.Real) and not _is_setting(value):
            return float(value)
        return type(value)(map(plain, value)) if type(value) in (list, tuple) else value

    found = {name: plain(value) for name, value in values.items() if name not in PROGRESS and name[0] != "_"}
    return {name: value for name, value in found.items() if _is_setting(value)}


def _with_nested(schedulers: Sequence[Any]) -> list[Any]:
    return [each for one in schedulers for each in (one, *_with_nested(getattr(one, "_schedulers", ())))]


def _active(scheduler: Any) -> Any:
    """The part of a SequentialLR that sets the rate at its present step."""
    while hasattr(scheduler, "_milestones"):
        scheduler = scheduler._schedulers[sum(scheduler.last_epoch >= one for one in scheduler._milestones)]
    return scheduler


def _rates_from_step(scheduler: Any) -> list[Any] | None:
    """For a scheduler whose rates follow from its step alone."""
    scheduler = _active(scheduler)
    if isinstance(scheduler, lr_scheduler.CosineAnnealingLR):
        return list(scheduler._get_closed_form_lr())
    if isinstance(scheduler, lr_scheduler.LambdaLR):
        pairs = zip(scheduler.base_lrs, scheduler.lr_lambdas)
        return [base * factor(scheduler.last_epoch) for base, factor in pairs]
    return None


class OptimizerSettings:
    """Make it before any state is loaded."""

    def __init__(self, optimizers: Sequence[Any], schedulers: Sequence[Any]) -> None:
        self._optimizers, self._schedulers = list(optimizers), list(schedulers)
        self.given = {name: _settings(values) for name, values in self._parts().items()}
        for part in self.given.values():
            if "initial_lr" in part:  # The scheduler has already replaced the given rate with that of its first step.
                part.pop("lr", None)

    def _parts(self) -> dict[str, dict[str, Any]]:
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        parts = {f"group {index}": group for index, group in enumerate(groups)}
        parts.update({f"scheduler {index}": vars(one) for index, one in enumerate(_with_nested(self._schedulers))})
        return parts

    def as_loaded(self) -> dict[str, dict[str, Any]]:
        """For a snapshot that lacks the given values. Only those that a scheduler keeps as they were can be told."""
        loaded = {name: _settings(values) for name, values in self._parts().items()}
        kept = ("initial_lr", "base_lrs", "max_lr", "min_lr", "weight_decay")
        return {
            name: {key: value for key, value in part.items() if key in kept and key in self.given.get(name, {})}
            for name, part in loaded.items()
        }

    def apply(self, then: dict[str, dict[str, Any]], *, schedule_changed: bool) -> dict[str, tuple[Any, Any]]:
        """Call it after the state is loaded. Returns what has changed, as the old and the new value."""
        changed = {}
        for name, values in self._parts().items():
            for key, new in self.given.get(name, {}).items():
                if (old := then.get(name, {}).get(key, new)) == new:
                    continue
                if key in ("lr", "initial_lr"):  # What decay there has been so far stays.
                    values["lr"] = new if old in (0, values["lr"]) else values["lr"] * new / old
                if key != "lr":
                    values[key] = new
                if key != "base_lrs":
                    changed[f"{key.replace('initial_', '', 1)} of {name}"] = (old, new)
        for scheduler in self._schedulers if changed or schedule_changed else ():
            groups = getattr(getattr(scheduler, "optimizer", None), "param_groups", [])
            for group, rate in zip(groups, _rates_from_step(scheduler) or ()):
                group["lr"] = rate
            if hasattr(scheduler, "_last_lr"):
                scheduler._last_lr = [group["lr"] for group in groups]
        return changed
