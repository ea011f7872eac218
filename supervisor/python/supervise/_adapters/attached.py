"""The Worker of a trainer that did not ask for one. Whatever goes wrong with it, training goes on.

The start-up hook calls hf_attach.py and lightning_attach.py in place of the frameworks' own
methods. They either decline before they have changed anything, or join the supervisor with an AttachedWorker. That
turns into a Worker that does nothing as soon as it fails, or the supervisor dismisses it.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import re
import signal
import sys
import traceback
from typing import Any, Callable, SupportsFloat, TypeVar

from supervise._adapters.link import join
from supervise._errors import Error
from supervise._state.arrays import package_of
from supervise._state.tracking import Layout
from supervise._worker import Worker

T = TypeVar("T")

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
EXIT_STOPPED = 75
# These draw other settings in each start, so a snapshot of one trial would be loaded into another.
SEARCHES = ("optuna.", "hyperopt.", "ray.", "wandb.agents.")
# What a mistake in Python code raises, as opposed to a lack of memory, a lost peer or a broken device.
BUGS = (AssertionError, AttributeError, ImportError, LookupError, NameError, NotImplementedError, TypeError, ValueError)


def is_wanted() -> bool:
    """False for a program with a Worker of its own, and for a Trainer that runs inside another one."""
    return not Worker._has_been_linked and AttachedWorker.current is None


@functools.lru_cache(maxsize=None)
def decline(reason: str) -> None:
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", "0")) == "0":
        print(f"supervise: observing the trainer instead of attaching: {reason}", file=sys.stderr, flush=True)


def passes_check(check: Callable[[], object]) -> bool:
    """Runs the checks that come before training. They must change nothing."""
    try:
        for frame, _ in traceback.walk_stack(None):
            if (module := str(frame.f_globals.get("__name__"))).startswith(SEARCHES):
                raise Error(f"{module.partition('.')[0]} runs this training")
        check()
    except Exception as error:
        decline(_summary(error))
        return False
    return True


def join_attached(kind: type[AttachedWorker], rank: int, ranks: int, hint: str, stage: str) -> Worker | None:
    try:
        return join(None, rank, ranks, hint, stage, kind)
    except Exception as error:
        if str(error):  # The supervisor gives no reason where it has told the user itself.
            decline(_summary(error))
        return None


def _summary(error: BaseException) -> str:
    text = str(error).partition("\n")[0]
    return text if isinstance(error, Error) else f"{type(error).__name__}: {text}"


def _is_our_bug(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    # The library raises RuntimeError for a call out of order, as when the script makes a Worker of its own.
    kinds = (*BUGS, RuntimeError) if frames[-1].f_code.co_name == "_check" else BUGS
    # The error of a loader's worker is raised again by torch, with the traceback in its text.
    files = [frames[-1].f_code.co_filename, *re.findall(r'File "(.*)", line', str(error))]
    return isinstance(error, kinds) and files[-1].startswith(PACKAGE)


def _may_be_intended(error: BaseException) -> bool:
    """Whether the script may have raised it to leave training early, as a time limit or a pruned trial does."""
    if isinstance(error, SystemExit):
        return not error.code
    is_own_class = package_of(type(error)) not in ("builtins", "torch", "numpy", "supervise")
    return is_own_class or isinstance(error, (StopIteration, TimeoutError))


def _flush_open_files() -> None:
    for one in gc.get_objects():
        if issubclass(type(one), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(OSError, ValueError):  # It is closed, or cannot be written.
                one.flush()


class AttachedWorker(Worker):
    _attached = True
    current: AttachedWorker | None = None

    def __init__(self, **options: Any) -> None:
        self._is_dismissed = self._is_stopping = self._is_closed = False
        super().__init__(**options)
        AttachedWorker.current = self

    def __exit__(self, *raised: Any) -> None:
        if (error := raised[1]) is not None and not self._is_closed:
            if _is_our_bug(error):
                self._native.detach(f"the adapter failed with {_summary(error)}", True)
            elif _may_be_intended(error):
                self.detach(f"training was left with {type(error).__name__}")
        self.close()

    def close(self) -> None:
        self._is_closed, AttachedWorker.current = True, None
        super().close()

    def detach(self, reason: str) -> None:
        if not self._is_dismissed:
            self._native.detach(reason, False)
        self._is_dismissed = True

    def _guarded(self, call: Callable[[], T], otherwise: T, errors: Any = (Error, OSError, *BUGS)) -> T:
        if not self._is_dismissed:
            try:
                return call()
            except errors as error:
                self.detach(_summary(error) or "it was dismissed")
        return otherwise

    def track(self, name: str, state: object, layout: Layout) -> None:
        self._guarded(functools.partial(super().track, name, state, layout), None, (Error, RuntimeError, *BUGS))

    def restore(self) -> int:
        # Any other error may have left half a snapshot in the model.
        return self._guarded(super().restore, 0, Error)

    def step(self, loss: SupportsFloat | None = None) -> None:
        if self.superseded:
            return super().step(loss)  # It raises: the script wants to train a finished stage on.
        return self._guarded(functools.partial(super().step, loss), None)

    def evaluate(self, body: Callable[[], T], *, snapshot: bool = True) -> T:
        # The snapshot comes apart from the body, whose errors are the trainer's.
        if snapshot:
            self._guarded(functools.partial(super().evaluate, lambda: None), None)
        return body() if self._is_dismissed else super().evaluate(body, snapshot=False)

    def metric(self, name: str, value: SupportsFloat) -> None:
        if not self._is_dismissed:
            with contextlib.suppress(TypeError, RuntimeError):  # Such as a complex number.
                super().metric(name, value)

    def stopping(self) -> bool:
        self._is_stopping = self._guarded(super().stopping, False)
        return self._is_stopping

    def finish(self) -> int:
        if self._is_stopping:
            _flush_open_files()
        code = self._guarded(super().finish, EXIT_STOPPED if self._is_stopping else 0)
        self.close()
        # For a planned restart, the supervisor kills the pool. A script around this one would go on after an exit.
        while self._native.restarts:
            signal.pause()
        return code


class EpochWorker(AttachedWorker):
    """For a framework that can be resumed only between epochs."""

    _on_request = True
