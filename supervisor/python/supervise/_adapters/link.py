"""What both adapters do with their Worker."""

from __future__ import annotations

import contextlib
import functools
import numbers
import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from supervise._errors import Error
from supervise._state.arrays import is_tensor
from supervise._worker import Worker

# The parts of a folder's name that differ in each start: dates, times, identifiers and temporary folders.
VOLATILE_PARTS = re.compile(
    r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}|\d{2,4}([-_:.T]\d\d){2,}([-_.]\d{6})?|\d{6,}(\.\d+)?"
    r"|(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)\d\d|\bversion_\d+|\btmp(?=\w{0,7}\d)\w{8}\b"
)


def join(worker: Worker | None, rank: int, ranks: int, hint: str, stage: str, kind: type[Worker] = Worker) -> Worker:
    """Checks that the framework has become as many ranks as were started. `hint` says how to make it so."""
    started = worker.ranks if worker else int(os.environ.get("WORLD_SIZE", ranks))
    if started != ranks:
        raise Error(f"{started} ranks were started, but the Trainer counts {ranks}, so they would not cooperate", hint)
    return worker or kind(rank=rank, ranks=ranks, stage=stage)


def refuse_second_attach(worker: Worker | None) -> NoReturn:
    # A notebook keeps the last exception, and with it this Worker, which would block the next one.
    if worker:
        worker.close()
    raise RuntimeError("this Trainer is attached already; to go on after a stop, build the model and the Trainer again")


def stage_name(model: object, folder: str | os.PathLike[str]) -> str:
    """Tells one Trainer of a script from the others, and stays the same though the folder is new at each start."""
    path = str(folder)
    if path.startswith(os.getcwd() + os.sep) or path == os.getcwd():
        path = os.path.relpath(path)
    return f"{type(model).__name__} in {without_volatile_parts(path)[-120:]}"


def without_volatile_parts(text: str) -> str:
    return VOLATILE_PARTS.sub("*", text)


def say(worker: Worker, text: str) -> None:
    if worker.rank == 0:
        print(f"supervise: {text}", file=sys.stderr, flush=True)


def inexact_reporter(worker: Worker) -> Callable[[str], None]:
    """Passes on each reason why a resume may not be exact, once."""

    @functools.lru_cache(maxsize=None)
    def report_inexact(reason: str) -> None:
        worker.inexact(reason)
        say(worker, f"a resume may not be exact: {reason}")

    return report_inexact


class Stateful:
    """Makes an object that Worker.track() accepts out of a getter and a setter."""

    def __init__(self, state_dict: Callable[[], Any], load_state_dict: Callable[[Any], None]) -> None:
        self.state_dict, self.load_state_dict = state_dict, load_state_dict


class SharedKnob:
    """One knob for several loaders, or for one that is made anew each epoch. The first call declares it."""

    def __init__(self, worker: Worker, name: str, label: str) -> None:
        self._worker, self._name, self._label = worker, name, label
        self._open, self.declared = True, False
        self._maximum: int | None = None

    def __call__(self, wanted: int) -> int:
        if self._open:
            if (value := getattr(self._worker, self._name)(wanted)) < wanted:
                self._maximum = value
            self._open, self.declared = False, True
            self.describe("")
        return wanted if self._maximum is None else min(wanted, self._maximum)

    def close(self) -> None:
        self._open = False

    def describe(self, caveat: str) -> None:
        if self.declared:
            with contextlib.suppress(ValueError):  # A subclass of Worker may choose the value, and declare no knob.
                self._worker.describe_knob(self._name, changes_results=caveat, label=self._label)


def step_or_exit(worker: Worker, losses: list[Any]) -> None:
    """Ends an update. A stop must not return to a script that would go on to evaluate and publish half a training."""
    worker.step(sum(losses) if losses else None)
    losses.clear()
    if worker.stopping():
        raise SystemExit(worker.finish())


def record_metrics(worker: Worker, metrics: Mapping[str, Any]) -> None:
    for name, value in metrics.items():
        if isinstance(value, numbers.Real) or (is_tensor(value) and value.numel() == 1):
            with contextlib.suppress(ValueError):  # A name too long for the journal is no reason to stop training.
                worker.metric(name, value)
