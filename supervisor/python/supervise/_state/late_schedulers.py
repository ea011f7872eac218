"""Notices a tracked scheduler that steps after Worker.step(), as at the end of a loop over one epoch.

A restart goes on with the next update, so it can skip what a script does between two. Whether it has done so depends on
the script's loop, which we cannot see. So any run that has resumed with such a scheduler is marked.
"""

from __future__ import annotations

from typing import Any

from supervise import _native
from supervise._state.arrays import is_a


def is_scheduler(value: object) -> bool:
    """The base class has had its public name since torch 2.0."""
    return any(is_a(value, "torch.optim.lr_scheduler", name) for name in ("LRScheduler", "_LRScheduler"))


class LateSchedulers:
    def __init__(self, worker: _native.Worker) -> None:
        self._worker = worker
        self._watched: list[Any] = []
        self.has_resumed = False
        self._at_step: list[Any] = []  # How far each had got at the last step. It is empty once that is checked.

    def watch(self, state: object) -> None:
        """Takes a scheduler, or an object that saves one among its attributes. Anything else is ignored."""
        self._watched += filter(is_scheduler, (state, *getattr(state, "__dict__", {}).values()))

    def clear(self) -> None:
        self._watched, self._at_step = [], []

    def on_step(self) -> None:
        self._at_step = self._progress()

    def check(self) -> None:
        """Call it when the next update begins, or the training ends. Only the first call after a step counts."""
        at_step, self._at_step = self._at_step, []
        if not at_step or at_step == self._progress():
            return
        self._worker.inexact("the schedule may slip: a scheduler steps after step()")
        if self.has_resumed:
            self._worker.changed_results("a restart may have skipped a scheduler's step; step it before Worker.step()")
        self.clear()

    def _progress(self) -> list[Any]:
        return [getattr(scheduler, "last_epoch", None) for scheduler in self._watched]
