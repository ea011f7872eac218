"""Worker.accumulate() and Worker.in_pieces(), for a loop that no adapter runs."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

from supervise import _native
from supervise._rescue.jobs import Job
from supervise._rescue.loss_graph import BATCH_NORM, COUPLED, LossReader
from supervise._rescue.passes import Passes
from supervise._rescue.recompute import Recompute
from supervise._state.arrays import is_a

TIME_FIRST = "a layer has batch_first=False, so the batch may have been cut along time"


class Loaded(list):  # type: ignore[type-arg]
    """The (batch, weight) pairs of an update, which knows the indices of each batch's samples."""

    samples: Sequence[Sequence[int]] = ()


def _are_indices(batch: Any) -> bool:
    return isinstance(batch, list) and all(type(item) is int for item in batch)


class PlainLoop:
    """`batch_caveat` gives the reason, if the loop has named one, why a smaller micro-batch changes results."""

    def __init__(
        self, worker: _native.Worker, modules: Sequence[Any], optimizers: Sequence[Any], batch_caveat: Callable[[], str]
    ) -> None:
        self._worker, self._modules, self._optimizers = worker, modules, optimizers
        self._training, self._evaluation = (Passes(worker, modules, trains=trains) for trains in (True, False))
        self._training.recompute = next(filter(None, map(Recompute, modules)), None)
        self._training.flaw = lambda: self._flaw or self._doubt_of_axis or batch_caveat()
        is_time_first = any(
            getattr(one, "batch_first", True) is False for module in modules for one in module.modules()
        )
        self._time_first, self._doubt_of_axis = TIME_FIRST if is_time_first else "", ""
        self._batch_caveat = batch_caveat
        self._ddps = [one for one in modules if is_a(one, "torch.nn.parallel", "DistributedDataParallel")]
        self._reader, self._flaw = LossReader(), ""
        self._losses_to_read = 8

    def _weights(self) -> list[Any]:
        """Those of the optimizers are far quicker to list."""
        trained = [one for optimizer in self._optimizers for group in optimizer.param_groups for one in group["params"]]
        return trained or [one for module in self._modules for one in module.parameters()]

    def accumulate(
        self,
        parts: Sequence[tuple[Any, float]],
        forward: Callable[[Any], Any],
        backward: Callable[[Any], object] | None,
        count: Callable[[Any], float] | None,
    ) -> Any:
        if self._worker.skips_batch():
            return 0.0
        passes, weights = self._training, self._weights()

        def clear_gradients() -> None:
            for weight in weights:
                weight.grad = None

        def run(weight: float, batch: Any, share: float, _: bool) -> Any:
            loss = forward(batch)
            self._read(loss, is_counted=count is not None)
            scaled = loss if weight * share == 1 else loss * (weight * share)
            passes.before_backward(scaled)
            backward(scaled) if backward else scaled.backward()
            return scaled.detach()

        # Gradients that were there before could not be put back.
        passes.zero_grad = clear_gradients if weights and all(one.grad is None for one in weights) else None
        passes.end_update()
        losses = []
        known = getattr(parts, "samples", ())
        for index, (batch, weight) in enumerate(parts):
            samples = known[index] if known else batch if _are_indices(batch) else ()
            self._doubt_of_axis = "" if samples or count else self._time_first
            with contextlib.ExitStack() as stack:
                for ddp in self._ddps if index + 1 < len(parts) else ():
                    stack.enter_context(ddp.no_sync())
                job = Job(batch, partial(run, weight), samples=samples, rows=len(samples) or None, count=count)
                losses += [loss for loss, _ in passes.run(job)]
        passes.end_update()
        return sum(losses[1:], losses[0]) if losses else 0.0

    def _read(self, loss: Any, *, is_counted: bool) -> None:
        if self._flaw or not (self._losses_to_read or self._training.is_cut) or not self._training.size:
            return
        self._losses_to_read = max(0, self._losses_to_read - 1)
        flaw = self._reader.flaw(loss, self._training.size, summed=False) or ""
        if flaw and not self._batch_caveat():  # Micro-batches weigh as much as their samples, whatever `count` says.
            with contextlib.suppress(ValueError):  # The loop has no such knob.
                self._worker.describe_knob("micro_batch", flaw, "")
        self._flaw = "" if is_counted and flaw not in (COUPLED, BATCH_NORM) else flaw

    def in_pieces(self, batch: Any, run: Callable[[Any], Any]) -> list[Any]:
        job = Job(batch, lambda piece, *_: run(piece), samples=batch if _are_indices(batch) else ())
        return [result for result, _ in self._evaluation.run(job)]
