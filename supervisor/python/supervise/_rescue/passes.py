"""Runs the passes of an update, or of an evaluation, and does one again in pieces if an allocation is refused."""

from __future__ import annotations

import contextlib
import gc
import re
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial
from typing import Any, Callable

from supervise import _native
from supervise._rescue.batches import longest_row
from supervise._rescue.jobs import Job, Piece, are_close, true_shares, versions
from supervise._rescue.loss_graph import UNEVEN_MEAN, terms_in_means
from supervise._rescue.pass_log import PassLog
from supervise._rescue.peers import Peers, UnsafeRetryError
from supervise._rescue.recompute import Recompute
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state

# Of an update's earlier batches, which a failed backward pass has to do again. They may be on the GPU.
MAX_KEPT_BYTES = 64 << 20
UNCUTTABLE = "its parts are not all arrays with a row for each sample"


class _WrongSharesError(Exception):
    """The pieces have been given their true shares, and the update begins again."""


class Passes:
    """For one phase: training or evaluation. `modules` are what is trained, with DDP around them where there is one.

    A piece that fails in its forward pass is replaced by its halves. One that fails in its backward pass has added
    some of its gradients, so they are cleared, and all passes of the update are made again.

    A loss may be a mean over tokens, of which pieces have different numbers. Those show in the losses' graphs, so
    before the last backward pass it is known whether they were weighed rightly. If not, the update begins again too.
    """

    def __init__(self, worker: _native.Worker, modules: Sequence[Any], *, trains: bool) -> None:
        self._worker, self.peers, self._trains = worker, Peers(worker.ranks), trains
        inner = [one for module in modules for one in module.modules()]
        self._ddps = [one for one in inner if is_a(one, "torch.nn.parallel", "DistributedDataParallel")]
        self._buffers = [(one._buffers, name) for one in inner for name in one._buffers if trains]
        self._buffers_before: list[tuple[int, int]] = []
        self._earlier: list[Piece] | None = []  # Of this update. It is None once they are too large to keep.
        self._done: list[Piece] = []
        self._due: list[Piece] = []
        self._in_backward = self._is_retrying = self._has_reweighed = False
        self._is_even: bool | None = None  # Whether the shares have proved to be true.
        self._refusal = ""
        self.log = PassLog()
        self.recompute: Recompute | None = None
        self.zero_grad: Callable[[], object] | None = None
        """Without it, a backward pass that fails is not done again."""
        self.may_cut = True
        self.side_effects: Callable[[], str] = str
        """Says why doing a pass again can change results, if it can."""
        self.flaw: Callable[[], str | None] = lambda: None
        """The same for doing it in pieces. None leaves that to the caveat of the batch knob."""
        self.on_too_large: Callable[[Any], None] = lambda _: None
        """Is given a single sample that does not fit."""
        self.size = 0
        """The samples in the pass under way."""
        self.is_cut = False

    @property
    def is_last(self) -> bool:
        """Whether the batch is done if the pass under way succeeds."""
        return len(self._due) == 1

    def end_update(self) -> None:
        self._earlier = []

    def before_backward(self, loss: Any) -> None:
        if self.is_cut and self._due:
            self._due[0].terms = terms_in_means(loss)
            if self.is_last:
                self._check_shares()
        self.peers.before_backward(loss)
        self._in_backward = True

    def run(self, job: Job) -> list[tuple[Any, float]]:
        """Returns the result and the share of each piece."""
        if not self._earlier and self._earlier is not None:
            self._buffers_before = self._buffer_versions()
        self.peers.begin_batch(self._ddps)
        pieces, recomputed = self._worker.first_split()
        self._due = Piece(job, range(job.rows), recomputed=recomputed and bool(self.recompute)).cut(pieces)
        self._is_retrying, self._has_reweighed, self._is_even = False, False, None
        try:
            lost = self._run_pieces(job)
            own = [piece for piece in self._done if piece.job is job]
            if self._is_retrying:
                self._report(job, own, lost)
            if self.is_cut:
                self.log.merge([(piece.logged, piece.share) for piece in own])
            results = [(piece.result, piece.share) for piece in own]
            self._keep_for_replay()
            return results
        except UnsafeRetryError as error:
            refusal = re.sub("^RuntimeError: ", "", self._refusal)
            raise RuntimeError(f"{refusal}\nThe batch could not be done in pieces: {error}") from None
        finally:
            self._done, self._due, self.is_cut = [], [], False

    def _run_pieces(self, job: Job) -> float:
        """Returns the seconds that were spent in vain."""
        start, lost = time.monotonic(), 0.0
        while self._due:
            began = time.monotonic()
            try:
                self._run_piece(self._due[0], is_replay=self._due[0].job is not job)
            except _WrongSharesError:
                self._start_update_again()
            except (MemoryError, RuntimeError) as error:
                if not self._plan_retry(f"{type(error).__name__}: {error}"):
                    raise
                traceback.clear_frames(error.__traceback__)  # They hold the activations.
            else:
                self._done.append(self._due.pop(0))
                continue
            self._free_memory()
            lost = lost + time.monotonic() - began if self._done else time.monotonic() - start
        return lost

    def _run_piece(self, piece: Piece, *, is_replay: bool) -> None:
        job, rows = piece.job, piece.rows
        self.is_cut = len(rows) < job.rows
        self.size = len(rows) if self.is_cut else job.size
        batch = job.take(rows) if self.is_cut or piece.random_state else job.given
        self._worker.describe_batch(piece.suspects(), job.shapes, self.size)
        if piece.random_state:
            set_global_state(piece.random_state)
        piece.random_state, self._in_backward = piece.random_state or global_state(), False
        with contextlib.ExitStack() as stack:
            if not self.is_last:
                stack.enter_context(self.peers.unsynchronised())
            if piece.recomputed and self.recompute:
                stack.enter_context(self.recompute.turned_on())
            piece.logged = stack.enter_context(self.log.recording(batch, hold=self.is_cut or is_replay))
            for ddp in self._ddps if self._buffers else ():
                vars(ddp)["_sync_buffers"] = partial(self._broadcast_buffers, ddp._sync_buffers)
                stack.callback(vars(ddp).pop, "_sync_buffers")
            self.peers.begin_pass()
            piece.result = job.run(batch, piece.share, all(other.job is not job for other in self._done))
            self.peers.end_pass(is_extra=self._is_retrying or self.is_cut)

    def _plan_retry(self, message: str) -> bool:
        """Changes what is due so that the next try needs less memory. Returns False if there is no safe way."""
        piece = self._due[0]
        half = len(piece.rows) // 2 if self.may_cut else 0
        may_cut = half > 0 and self._worker.may_retry(message, half, self._caveat(in_pieces=True))
        may_repeat = self._worker.may_retry(message, 0, self._caveat(in_pieces=False))
        may_recompute = may_repeat and bool(self.recompute) and not piece.recomputed
        if may_repeat and not may_recompute and self.size == 1:
            self._give_up_on(piece)
        is_uncuttable = may_repeat and piece.job.rows == 1 and self.size != 1
        if not (may_cut or may_recompute or is_uncuttable):
            return False
        if obstacle := self._obstacle_to_retry(piece) if may_cut or may_recompute else UNCUTTABLE:
            print(f"supervise: the batch cannot be done again in this process, since {obstacle}", file=sys.stderr)
            return False
        if may_recompute and (not may_cut or self._caveat(in_pieces=True)):
            piece.recomputed = True
        else:
            self._due[:1], self._has_reweighed = piece.cut(2), False
        if self._in_backward:
            self._start_update_again()
        self._is_retrying, self._refusal = True, message
        return True

    def _give_up_on(self, piece: Piece) -> None:
        """A single sample has not fitted."""
        job = piece.job
        self.on_too_large(job.take(piece.rows))
        row = longest_row(job.given) if len(job.samples) == job.rows else None
        # The results of an evaluation's earlier pieces take memory too, so a smaller batch may still help.
        size = job.size if self.is_cut and not self._trains else 1
        self._worker.describe_batch(piece.suspects() if row is None else [job.samples[row]], job.shapes, size)

    def _obstacle_to_retry(self, piece: Piece) -> str:
        if not piece.job.is_unchanged():
            return "the pass has changed it, or it is not made of arrays in plain containers"
        if self._in_backward and not self._can_start_again():
            return "the gradients that the update had gathered cannot be made again"
        return "" if self.peers.allows_retry() else "the ranks could fall out of step"

    def _can_start_again(self) -> bool:
        if self.zero_grad is None or self._earlier is None:
            return False
        return all(piece.job.is_unchanged() for piece in (*self._earlier, *self._done, *self._due))

    def _start_update_again(self) -> None:
        assert self.zero_grad is not None
        self.zero_grad()
        self._due[:0], self._done, self._earlier = [*(self._earlier or ()), *self._done], [], []

    def _check_shares(self) -> None:
        """Before the last backward pass of a batch that was cut."""
        own = [piece for piece in (*self._done, *self._due) if piece.job is self._due[0].job]
        shares = true_shares(own)
        self._is_even = shares is not None and are_close(shares, [piece.share for piece in own])
        if shares is None or self._is_even or self._has_reweighed:
            return
        if self._can_start_again() and self.peers.allows_retry():
            for piece, share in zip(own, shares):
                piece.share = share
            # The mean loss of a piece with nothing to count is not a number.
            self._done, self._due = ([one for one in pieces if one.share] for pieces in (self._done, self._due))
            self._has_reweighed, self._is_even = True, None
            raise _WrongSharesError

    def _report(self, job: Job, own: list[Piece], lost: float) -> None:
        smallest = min(len(piece.rows) for piece in own)
        caveat = self._caveat(in_pieces=smallest < job.rows)
        # Some flaws show only in the pieces' losses.
        if caveat and not self._worker.may_retry(self._refusal, 0, caveat):
            raise UnsafeRetryError(f"--keep-recipe forbids it, since {caveat}")
        pieces = min(job.rows, -(-job.rows // smallest))
        self._worker.rescued(pieces, any(piece.recomputed for piece in own), lost, caveat)

    def _keep_for_replay(self) -> None:
        if self._earlier is None or self.zero_grad is None:
            return
        for piece in self._done:
            piece.result = None
        self._earlier += self._done
        if sum(job.bytes for job in {piece.job for piece in self._earlier}) > MAX_KEPT_BYTES:
            self._earlier = None

    def _buffer_versions(self) -> list[tuple[int, int]]:
        buffers = [one for owner, name in self._buffers if (one := owner.get(name)) is not None]
        return list(zip(map(id, buffers), versions(buffers)))

    def _broadcast_buffers(self, broadcast: Callable[[], None]) -> None:
        """DDP writes to every buffer before a pass, which older releases count as a change. It is not the model's."""
        were_unchanged = self._buffer_versions() == self._buffers_before
        broadcast()
        if were_unchanged:
            self._buffers_before = self._buffer_versions()

    def _caveat(self, *, in_pieces: bool) -> str | None:
        flaw = self.flaw() if in_pieces else ""
        if flaw == UNEVEN_MEAN and self._is_even is not False:
            flaw = ""
        if flaw or self.side_effects():
            return flaw or self.side_effects()
        return flaw if self._buffer_versions() == self._buffers_before else "the model changes its buffers in each pass"

    @staticmethod
    def _free_memory() -> None:
        gc.collect(1)  # A full collection would take longer than many a step.
        if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
            cuda.empty_cache()
