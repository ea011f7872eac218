"""Runs the passes of an update, or of an evaluation, and does one again in pieces if an allocation is refused."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import operator
import sys
import time
import traceback
from collections.abc import Sequence
from typing import Any, Callable

from supervise import _native
from supervise._rescue import batches
from supervise._rescue.peers import Peers, UnsafeRetryError
from supervise._rescue.recompute import Recompute
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state

# Of an update's earlier batches, which a failed backward pass has to do again. They may be on the GPU.
MAX_KEPT_BYTES = 64 << 20


def _versions(tensors: Sequence[Any]) -> list[int]:
    """Each rises when its tensor is changed in place."""
    return [0 if tensor.is_inference() else tensor._version for tensor in tensors]


def _indices(samples: Sequence[Any]) -> list[int]:
    try:
        return list(map(operator.index, samples))
    except TypeError:  # A data set may take other keys.
        return []


class Job:
    """One batch, as the trainer would have run it.

    `run(batch, share, begins)` makes a pass over all of it or a piece. `share` is the piece's part of the batch's
    weight, and `begins` says whether the piece has its first row. `rows` is the number of samples, if that is known, and
    `count` weighs a piece, if its rows do not.
    """

    def __init__(
        self,
        batch: Any,
        run: Callable[[Any, float, bool], Any],
        *,
        samples: Sequence[Any] = (),
        rows: int | None = None,
        count: Callable[[Any], float] | None = None,
    ) -> None:
        self.given, self.run, self.samples, self.count = batch, run, _indices(samples), count
        sizes = batches.sizes(batch)
        self.is_plain, self._batch = -1 not in sizes, batch
        try:  # A pass may take an entry out of its batch, or change a tensor in it.
            self._batch = batches.take_rows(batch, batches.ALL_ROWS) if self.is_plain else batch
        except Exception:  # A container of the trainer's own cannot be copied, which is no reason to fail.
            self.is_plain = False
        # Another first axis, such as that of packed tokens, must not be cut.
        is_cuttable = self.is_plain and len(sizes) == 1 and (rows is None or sizes == {rows})
        self.size = max(sizes) if is_cuttable else rows or 0
        self.rows = self.size if is_cuttable else 1
        self._tensors = batches.tensors_in(batch)
        self._versions = _versions(self._tensors)
        self.bytes = sum(tensor.numel() * tensor.element_size() for tensor in self._tensors)

    def is_unchanged(self) -> bool:
        return self.is_plain and _versions(self._tensors) == self._versions

    def take(self, rows: range) -> Any:
        return batches.take_rows(self._batch, batches.ALL_ROWS if len(rows) == self.rows else slice(rows[0], rows.stop))


@dataclasses.dataclass
class _Piece:
    job: Job
    rows: range
    share: float = 1.0
    recomputed: bool = False
    random_state: dict[str, Any] | None = None  # From when it was first begun.
    result: Any = None

    def cut(self, pieces: int) -> list[_Piece]:
        size, pieces = len(self.rows), min(pieces, len(self.rows))
        if pieces <= 1:
            return [self]
        parts = [self.rows[size * index // pieces : size * (index + 1) // pieces] for index in range(pieces)]
        counts: list[float] = [len(part) for part in parts]
        if self.job.count and any(weighed := [float(self.job.count(self.job.take(part))) for part in parts]):
            counts = weighed
        # The mean loss of a piece with nothing to count is not a number.
        shares = [(part, self.share * count / sum(counts)) for part, count in zip(parts, counts) if count]
        cut = [_Piece(self.job, part, share, self.recomputed) for part, share in shares]
        cut[0].random_state = self.random_state
        return cut


class Passes:
    """For one phase: training or evaluation. `modules` are what is trained, with DDP around them where there is one."""

    def __init__(self, worker: _native.Worker, modules: Sequence[Any], *, trains: bool) -> None:
        self._worker, self._peers = worker, Peers(worker.ranks)
        inner = [one for module in modules for one in module.modules()]
        self._ddps = [one for one in inner if is_a(one, "torch.nn.parallel", "DistributedDataParallel")]
        self._buffers = [(one._buffers, name) for one in inner for name in one._buffers if trains]
        self._buffers_before: list[tuple[int, int]] = []
        self._earlier: list[_Piece] | None = []  # Of this update. It is None once they are too large to keep.
        self._in_backward = self._is_retrying = False
        self._refusal = ""
        self.recompute: Recompute | None = None
        self.zero_grad: Callable[[], object] | None = None
        """Without it, a backward pass that fails is not done again."""
        self.may_cut = True
        self.side_effects: Callable[[], str] = str
        """Says why doing a pass again can change results, if it can."""
        self.flaw: Callable[[], str] = str
        """The same for doing it in pieces, beyond what the batch knob says."""
        self.on_too_large: Callable[[Any], None] = lambda _: None
        """Is given a single sample that does not fit."""
        self.size = 0
        """The samples in the pass under way."""
        self.is_cut = False

    def end_update(self) -> None:
        self._earlier = []

    def before_backward(self, loss: Any) -> None:
        self._peers.before_backward(loss)
        self._in_backward = True

    def run(self, job: Job) -> list[tuple[Any, float]]:
        """Returns the result and the share of each piece."""
        if not self._earlier and self._earlier is not None:
            self._buffers_before = self._buffer_versions()
        self._peers.begin_batch(self._ddps)
        pieces, recomputed = self._worker.first_split()
        due = _Piece(job, range(job.rows), recomputed=recomputed and bool(self.recompute)).cut(pieces)
        done: list[_Piece] = []
        start, lost, self._is_retrying = time.monotonic(), 0.0, False
        while due:
            began = time.monotonic()
            try:
                self._run_piece(due[0], is_last=len(due) == 1)
            except UnsafeRetryError as error:
                raise RuntimeError(f"{self._refusal}\nThe batch could not be done in pieces: {error}") from None
            except (MemoryError, RuntimeError) as error:
                if not self._plan_retry(error, done, due):
                    raise
                # The frames hold the activations.
                traceback.clear_frames(error.__traceback__)
            else:
                done.append(due.pop(0))
                continue
            lost = time.monotonic() - start if self._in_backward else lost + time.monotonic() - began
            self._free_memory()
        own = [piece for piece in done if piece.job is job]
        if self._is_retrying:
            pieces = 1 << (-(-job.rows // min(len(piece.rows) for piece in own)) - 1).bit_length()
            recomputed = any(piece.recomputed for piece in own)
            self._worker.rescued(min(pieces, job.rows), recomputed, lost, self._caveat(in_pieces=len(own) > 1))
        results = [(piece.result, piece.share) for piece in own]
        self._keep(done)
        return results

    def _keep(self, done: list[_Piece]) -> None:
        for piece in done:
            piece.result = None
        if self._earlier is not None and self.zero_grad:
            self._earlier += done
            if sum(job.bytes for job in {piece.job for piece in self._earlier}) > MAX_KEPT_BYTES:
                self._earlier = None

    def _run_piece(self, piece: _Piece, *, is_last: bool) -> None:
        job, rows = piece.job, piece.rows
        self.is_cut = len(rows) < job.rows
        self.size = len(rows) if self.is_cut else job.size
        batch = job.take(rows) if self.is_cut or piece.random_state else job.given
        samples = job.samples[rows[0] : rows.stop] if self.is_cut else job.samples
        self._worker.describe_batch(samples, batches.describe_shapes(batch), self.size)
        if piece.random_state:
            set_global_state(piece.random_state)
        piece.random_state, self._in_backward = piece.random_state or global_state(), False
        with contextlib.ExitStack() as stack:
            if not is_last:
                stack.enter_context(self._peers.unsynchronised())
            if piece.recomputed and self.recompute:
                stack.enter_context(self.recompute.turned_on())
            self._peers.begin_pass()
            piece.result = job.run(batch, piece.share, rows[0] == 0)
            self._peers.end_pass(is_extra=self._is_retrying or self.is_cut)

    def _plan_retry(self, error: Exception, done: list[_Piece], due: list[_Piece]) -> bool:
        """Changes `done` and `due` so that the next try needs less memory. Returns False if there is no safe way."""
        piece, message = due[0], f"{type(error).__name__}: {error}"
        half = len(piece.rows) // 2 if self.may_cut else 0
        may_cut = half > 0 and self._worker.may_retry(message, half, self._caveat(in_pieces=True))
        may_repeat = self._worker.may_retry(message, 0, self._caveat(in_pieces=False))
        may_recompute = may_repeat and bool(self.recompute) and not piece.recomputed
        if may_repeat and not may_recompute and self.size == 1:
            self.on_too_large(piece.job.take(piece.rows))
        # A backward pass that fails has added some of its gradients, so the whole update is done again.
        again = [*(self._earlier or ()), *done] if self._in_backward else []
        can_undo = not self._in_backward or (self.zero_grad is not None and self._earlier is not None)
        is_unchanged = all(one.job.is_unchanged() for one in (*again, piece))
        if not ((may_cut or may_recompute) and can_undo and is_unchanged and self._peers.allows_retry()):
            return False

        if may_recompute and (not may_cut or self.flaw()):
            piece.recomputed = True
        else:
            due[:1] = piece.cut(2)
        if self._in_backward and self.zero_grad:
            self.zero_grad()
            due[:0], done[:], self._earlier = again, [], []
        self._is_retrying, self._refusal = True, message
        return True

    def _buffer_versions(self) -> list[tuple[int, int]]:
        buffers = [one for owner, name in self._buffers if (one := owner.get(name)) is not None]
        return list(zip(map(id, buffers), _versions(buffers)))

    def _caveat(self, *, in_pieces: bool) -> str:
        caveat = (self.flaw() if in_pieces else "") or self.side_effects()
        if caveat or self._buffer_versions() == self._buffers_before:
            return caveat
        return "the model changes its buffers in each pass"

    @staticmethod
    def _free_memory() -> None:
        gc.collect(1)  # A full collection would take longer than many a step.
        if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
            cuda.empty_cache()
