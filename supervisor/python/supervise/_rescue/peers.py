"""Lets one rank make more passes than the others, without their noticing.

That works if the passes do not communicate, but for what DDP does. DDP broadcasts buffers before a forward pass and
sums gradients in the last backward pass. Both must happen once, however often the batch is begun.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from supervise._rescue.loss_graph import weights_under
from supervise._state.collectives import counts_by_group

BROADCASTS_TO_REBUILD_BUCKETS = 2


class UnsafeRetryError(Exception):
    """The retry has turned out to put the ranks out of step."""


def _has_begun_to_reduce(ddp: Any) -> bool:
    try:
        ddp.reducer._check_reducer_finalized()
    except (AttributeError, RuntimeError):
        return True
    return False


class Peers:
    """For one phase: training or evaluation. With a single rank, everything is allowed."""

    def __init__(self, ranks: int) -> None:
        self._is_alone = ranks == 1
        self._communicates: bool | None = None  # Unknown until a pass has been seen.
        self._ddps: Sequence[Any] = ()
        self._syncs = False
        self._awaits_backward = False  # DDP will sum the gradients of the next backward pass, even under no_sync().
        self._bypassed: set[int] = set()  # The weights that have got a gradient behind DDP's back.
        self._count = self._allowed = self._count_at_backward = 0
        self._had_rebuilt = self._expected = 0

    def begin_batch(self, ddps: Sequence[Any]) -> None:
        grad_enabled = "torch" in sys.modules and sys.modules["torch"].is_grad_enabled()
        self._ddps, self._awaits_backward, self._bypassed = ddps, False, set()
        self._syncs = grad_enabled and any(ddp.require_backward_grad_sync for ddp in ddps)

    def _counted(self) -> int:
        return 0 if self._is_alone else sum(counts_by_group().values()) - self._expected

    @contextlib.contextmanager
    def expecting(self) -> Iterator[None]:
        """For a collective that the caller makes once for each batch, however often that is begun."""
        before = self._counted()
        yield
        self._expected += self._counted() - before

    def _rebuilt(self) -> int:
        return sum(getattr(ddp, "_has_rebuilt_buckets", False) for ddp in self._ddps)

    def begin_pass(self) -> None:
        self._count, self._count_at_backward, self._had_rebuilt, self._allowed = self._counted(), -1, self._rebuilt(), 0
        for ddp in self._ddps:
            if ddp.will_sync_module_buffers():
                self._allowed += len({buffer.dtype for buffer in ddp.modules_buffers})
            # A forward pass that returns sets it to a bool again, which is the only sign that it has.
            ddp.require_forward_param_sync = int(ddp.require_forward_param_sync)

    def before_backward(self, loss: Any) -> None:
        self._count_at_backward = self._counted()
        is_last = any(ddp.require_backward_grad_sync for ddp in self._ddps)
        if is_last and self._bypassed and not self._bypassed <= set(map(id, weights_under(loss))):
            raise UnsafeRetryError("DDP would take a weight for unused that an earlier piece has used")

    def _has_communicated(self) -> bool:
        is_reduced = self._count_at_backward >= 0 and any(ddp.require_backward_grad_sync for ddp in self._ddps)
        made = (self._count_at_backward if is_reduced else self._counted()) - self._count
        return made > self._allowed + BROADCASTS_TO_REBUILD_BUCKETS * (self._rebuilt() - self._had_rebuilt)

    def end_pass(self, *, is_extra: bool) -> None:
        has_communicated = self._has_communicated()
        self._communicates = self._communicates or has_communicated
        if is_extra and has_communicated:
            raise UnsafeRetryError("a pass has communicated with other ranks")

    def allows_retry(self) -> bool:
        """After a pass has failed. If it does, DDP is left ready for the next."""
        distributed = sys.modules.get("torch.distributed")
        is_uncounted = distributed and distributed.is_available() and distributed.is_initialized()
        if not self._is_alone and (
            self._communicates is not False or self._has_communicated() or (is_uncounted and not counts_by_group())
        ):
            return False
        if any(ddp.static_graph or _has_begun_to_reduce(ddp) for ddp in self._ddps):
            return False
        self._awaits_backward |= any(ddp.require_forward_param_sync is True for ddp in self._ddps)
        if self._awaits_backward or self._counted() > self._count:  # Any broadcast that was due has been made.
            for ddp in self._ddps:
                ddp.require_forward_param_sync = False
        return True

    @contextlib.contextmanager
    def unsynchronised(self) -> Iterator[None]:
        """For every pass but the last of a batch."""
        with contextlib.ExitStack() as stack:
            for ddp in self._ddps if self._syncs else ():
                stack.enter_context(ddp.no_sync())
            if self._awaits_backward:
                autograd = sys.modules["torch"].autograd
                stack.callback(setattr, autograd, "backward", autograd.backward)
                autograd.backward = self._backward_past_ddp
            yield

    def _backward_past_ddp(self, loss: Any, gradient: Any = None, *_: Any, **__: Any) -> None:
        """DDP's hooks sit on the nodes that add to `grad`, which autograd.grad() does not run."""
        weights = list(weights_under(loss))

        def add_to(weight: Any) -> Any:
            def add(grad: Any) -> Any:
                self._bypassed.add(id(weight))
                weight.grad = grad.clone() if weight.grad is None else weight.grad.add_(grad)
                return grad.new_zeros(()).expand_as(grad)  # Otherwise all gradients would be held twice.

            return weight.register_hook(add)

        with contextlib.ExitStack() as stack:
            for weight in weights:
                stack.callback(add_to(weight).remove)
            sys.modules["torch"].autograd.grad(loss, weights, gradient, allow_unused=True)
