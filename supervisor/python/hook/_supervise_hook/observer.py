"""Reports on a PyTorch training that knows nothing of us. It changes no value, and no error of its own gets out.

Each update goes to a page of shared memory. The first few of the process, and those after each save, are also measured
and sent, since a restart that has other knobs is compared with them.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import math
import os
import sys
import traceback
import weakref
from typing import Any

import torch

from . import invocation, is_attached, is_linked, saves
from .link import TRAIN, Link
from .passes import Passes, after, is_compiling

MEASURED_UPDATES = 3
MAX_TRACEBACK = 8000
SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
SPAWN = "torch.multiprocessing.spawn"


def _place() -> tuple[int, int]:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def _is_accountable() -> bool:
    """Whether this process's death is an error. Other parents, such as `timeout` or a pool, end theirs on purpose."""
    if __file__.startswith(f"/proc/{os.getppid()}/"):  # The supervisor sees how its own children end.
        return False
    with open(f"/proc/{os.getppid()}/comm") as name, open(f"/proc/{os.getppid()}/cmdline") as command:
        parent = name.read().strip(), os.path.basename(command.read().partition("\0")[0])
    is_spawned = any(one.f_globals.get("__name__") == SPAWN for one, _ in traceback.walk_stack(None))
    return not set(parent).isdisjoint(SHELLS) or is_spawned or "TORCHELASTIC_RUN_ID" in os.environ


def _steps_in(optimizer: Any) -> int | None:
    """Adam and its kin count their updates."""
    step = next((state["step"] for state in optimizer.state.values() if "step" in state), None)
    return None if step is None else int(step)


class Observer:
    def __init__(self) -> None:
        self._rank, self._ranks = _place()
        self._link = link = Link(self._rank, _is_accountable())
        self._stepped: set[int] = set()  # The optimizers that have had their turn in this update.
        self._in_step = self._has_begun = False
        self._to_measure = 0
        self._resumed_shapes: list[Any] = []  # Of the weights of the optimizer that was loaded before training.
        self._made_after_resume: weakref.WeakSet[Any] = weakref.WeakSet()
        self._fatal_error: BaseException | None = None
        self._wrapped: weakref.WeakSet[type] = weakref.WeakSet()
        self._passes = Passes(link, self._on_first_pass)
        os.register_at_fork(after_in_child=link.close)
        atexit.register(self._on_exit)
        self._watch_exits()
        saves.watch(link, self._measure)
        after(torch.optim.Optimizer, "load_state_dict", self._on_loaded)
        if hooks := getattr(sys.modules["torch.optim.optimizer"], "register_optimizer_step_pre_hook", None):
            hooks(self._before_step)
            sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._after_step)
        self._has_hooks = bool(hooks)
        if self._rank == 0:
            link.ask("described", invocation=invocation.describe(self._ranks), edited="SUPERVISE_EDITED" in os.environ)
        self._measure()

    def watch(self, optimizer: Any) -> None:
        # It may take the place of the others, as in the next fold. Its first step then ends an update.
        self._stepped = set()
        if self._resumed_shapes:
            self._made_after_resume.add(optimizer)
        # torch before 2.0 has no hooks for a step.
        if not self._has_hooks and (kind := type(optimizer)) not in self._wrapped:
            self._wrapped.add(kind)
            original = kind.step

            @functools.wraps(original)
            def step(own: Any, *arguments: Any, **options: Any) -> Any:
                self._before_step(own)
                result = original(own, *arguments, **options)
                self._after_step(own)
                return result

            kind.step = step

    def _measure(self) -> None:
        if self._rank == 0 and not is_linked() and not is_attached():
            if self._to_measure == 0:
                self._passes.count(True)
            self._to_measure = MEASURED_UPDATES

    def _on_loaded(self, optimizer: Any, *_: object, **__: object) -> None:
        with contextlib.suppress(Exception):
            given = os.environ.get("SUPERVISE_RESUMED_STEP")
            shapes = [weight.shape for group in optimizer.param_groups for weight in group["params"]]
            if given and self._rank == 0 and optimizer in self._made_after_resume and shapes == self._resumed_shapes:
                self._link.tell("loaded_again")
            if not self._has_begun:
                self._resumed_shapes, self._link.step = shapes, _steps_in(optimizer) or int(given or 0)
                self._link.counts_from_start = self._link.step > 0

    def _on_first_pass(self, shape: list[int]) -> None:
        if shape and self._to_measure:
            self._link.ask("updated", update=self._update([shape], whole=False))

    def _update(self, shapes: list[list[int]], **fields: Any) -> dict[str, Any]:
        axes = list(zip(*shapes))
        sizes = {"passes": len(shapes), "total": list(map(sum, axes)), "largest": list(map(max, axes))}
        return {
            "step": self._link.step,
            "ranks": _place()[1],
            "batch_norm": self._passes.has_batch_norm,
            **sizes,
            **fields,
        }

    def _before_step(self, *_: object) -> None:
        if not is_compiling():
            self._in_step = True

    def _after_step(self, optimizer: Any, *_: object) -> None:
        # An optimizer that wraps another steps with it, and a trainer with several steps each of them in an update.
        if is_compiling() or not self._in_step:
            return
        self._in_step = False
        if self._stepped and id(optimizer) not in self._stepped:
            self._stepped.add(id(optimizer))
            return
        self._stepped, self._has_begun = {id(optimizer)}, True
        self._link.step += 1
        self._link.show(TRAIN)
        if self._to_measure or not self._passes.is_idle:
            self._end_update(optimizer)

    def _end_update(self, optimizer: Any) -> None:
        if is_linked() or is_attached():  # The script made its optimizer first.
            self._to_measure = 0
        if self._to_measure:
            self._to_measure -= 1
            rate = None
            with contextlib.suppress(LookupError, TypeError, ValueError):
                rate = math.fsum(float(group["lr"]) for group in optimizer.param_groups)
            # It waits, so that an update which was not as planned is never saved.
            self._link.ask("updated", update=self._update(self._passes.shapes, whole=True, rate=rate))
        self._passes.count(self._to_measure > 0)

    def _on_exit(self) -> None:
        # The interpreter sets last_value for an exception that nothing caught.
        error = getattr(sys, "last_value", self._fatal_error)
        lines = (
            traceback.format_exception(type(error), error, error.__traceback__) if isinstance(error, Exception) else []
        )
        self._link.tell("leaving", traceback="".join(lines)[-MAX_TRACEBACK:].encode(errors="replace").decode())

    def _watch_exits(self) -> None:
        usual, quick = sys.exit, os._exit

        @functools.wraps(usual)
        def leave(status: Any = None) -> Any:
            # mp.spawn and Hydra catch the trainer's exception, and then exit.
            self._fatal_error = (sys.exc_info()[1] or self._fatal_error) if status else None
            usual(status)

        @functools.wraps(quick)
        def leave_at_once(status: int) -> Any:
            if status == 0:
                self._link.tell("leaving")
            elif self._fatal_error:
                self._on_exit()
            quick(status)

        sys.exit, os._exit = leave, leave_at_once


@functools.lru_cache(maxsize=None)
def _observer() -> Observer | None:
    # A container or another user may have inherited the variables without being able to reach the agent.
    with contextlib.suppress(OSError, KeyError):
        return Observer()
    return None


def on_optimizer(optimizer: Any) -> None:
    if not is_linked() and (observer := _observer()):
        observer.watch(optimizer)
