"""The Worker and the Sampler."""

from __future__ import annotations

import collections
import copy
import ctypes
import os
from ctypes import POINTER, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p, pointer
from typing import Any, Callable, Sequence

from supervise._native.library import Handle, callback, function, to_c
from supervise._native.state import Reader, Writer, state_callbacks


class _Options(ctypes.Structure):
    _fields_ = (
        ("rank", POINTER(c_int)),
        ("ranks", POINTER(c_int)),
        ("stage", c_char_p),
        ("run_dir", c_char_p),
        ("checkpoint_every_steps", c_int64),
        ("checkpoint_every_milliseconds", c_int64),
        ("keep_last", POINTER(c_int)),
        ("keep_every", c_int64),
        ("keep_lowest", c_char_p),
        ("keep_highest", c_char_p),
        ("attached", c_bool),
        ("snapshots_on_request", c_bool),
    )


class _SamplerOptions(ctypes.Structure):
    _fields_ = (
        ("samples", c_int64),
        ("global_batch", c_int64),
        ("micro_batch", c_int64),
        ("seed", c_uint64),
        ("shuffle", c_bool),
        ("micro_batch_floor", c_int64),
        ("adapt_micro_batch", c_bool),
        ("changes_results", c_char_p),
    )


class _Piece(ctypes.Structure):
    _fields_ = (("samples", POINTER(c_int64)), ("count", c_size_t), ("weight", c_double))


INTEGER_OUT, PIECES_OUT = POINTER(c_int64), (POINTER(POINTER(_Piece)), POINTER(c_size_t))
_open = function("open", POINTER(_Options), POINTER(c_void_p), waits=True)
_close = function("close", c_void_p, result=None, waits=True)
_rank = function("rank", c_void_p, result=c_int)
_ranks = function("ranks", c_void_p, result=c_int)
_superseded = function("superseded", c_void_p, result=c_bool)
_cap = function("cap", c_void_p, c_char_p, c_int64, c_int64, c_bool, INTEGER_OUT)
_local_eval = function("local_eval", c_void_p, POINTER(c_bool))
_gradient_checkpointing = function("gradient_checkpointing", c_void_p, POINTER(c_bool))
_eval_offload = function("eval_offload", c_void_p, POINTER(c_bool))
_micro_batch = function("micro_batch", c_void_p, c_int64, c_int64, c_char_p, c_char_p, INTEGER_OUT)
_eval_batch = function("eval_batch", c_void_p, c_int64, c_int64, c_char_p, c_char_p, INTEGER_OUT)
_loader_workers = function("loader_workers", c_void_p, c_int64, c_char_p, INTEGER_OUT)
_couples_samples = function("couples_samples", c_void_p, c_char_p)
_describe_knob = function("describe_knob", c_void_p, c_char_p, c_char_p, c_char_p)
_describe_cap = function("describe_cap", c_void_p, c_char_p, c_int64)
_holds_shards = function("holds_shards", c_void_p)
_data_parallel = function("data_parallel", c_void_p, c_int, c_int)
_run_dir = function("run_dir", c_void_p, result=c_char_p)
_inexact = function("inexact", c_void_p, c_char_p)
_changed_results = function("changed_results", c_void_p, c_char_p)
_track = function("track", c_void_p, c_char_p, c_void_p, c_void_p, c_void_p)
_restore = function("restore", c_void_p, INTEGER_OUT, waits=True)
_step = function("step", c_void_p, POINTER(c_double), waits=True)
_step_deferred = function("step_deferred", c_void_p, c_void_p, c_void_p, waits=True)
_fence = function("fence", c_void_p, waits=True)
_heartbeat = function("heartbeat", c_void_p)
_evaluate = function("evaluate", c_void_p, c_void_p, c_void_p, c_bool, waits=True)
_epoch = function("epoch", c_void_p, c_int64)
_total_steps = function("total_steps", c_void_p, c_int64)
_metric = function("metric", c_void_p, c_char_p, c_double, waits=True)
_stopping = function("stopping", c_void_p, POINTER(c_bool), waits=True)
_finish = function("finish", c_void_p, POINTER(c_int), waits=True)
_follows_ranks = function("follows_ranks", c_void_p, waits=True)
_reorders_sums = function("reorders_sums", c_void_p, waits=True)
_detach = function("detach", c_void_p, c_char_p, c_bool, waits=True)
_restarts = function("restarts", c_void_p, result=c_bool)
_save_after_failure = function("save_after_failure", c_void_p, waits=True)
_count_collectives_with = function("count_collectives_with", c_void_p, c_void_p, c_void_p)
_add_collectives = function("add_collectives", c_void_p, c_char_p, c_int64, c_char_p)
_describe_batch = function("describe_batch", c_void_p, POINTER(c_int64), c_size_t, c_char_p, c_int64)
_skips_batch = function("skips_batch", c_void_p, POINTER(c_bool))
_first_split = function("first_split", c_void_p, INTEGER_OUT, POINTER(c_bool))
_may_retry = function("may_retry", c_void_p, c_char_p, c_int64, c_char_p, POINTER(c_bool))
_rescued = function("rescued", c_void_p, c_int64, c_bool, c_double, c_char_p)
ask_to_stop: Callable[[int], None] = function("ask_to_stop", c_int, result=None)
_sampler_open = function("sampler_open", c_void_p, c_char_p, POINTER(_SamplerOptions), POINTER(c_void_p))
_sampler_copy = function("sampler_copy", c_void_p, POINTER(c_void_p))
_sampler_close = function("sampler_close", c_void_p, result=None)
_sampler_next = function("sampler_next", c_void_p, *PIECES_OUT, waits=True)
_sampler_peek = function("sampler_peek", c_void_p, c_int64, *PIECES_OUT)
_sampler_position = function("sampler_position", c_void_p, result=c_int64)
_sampler_epoch = function("sampler_epoch", c_void_p, result=c_int64)
_sampler_micro_batch = function("sampler_micro_batch", c_void_p, result=c_int64)


class Worker:
    def __init__(
        self,
        rank: int | None,
        ranks: int | None,
        stage: str,
        run_dir: str | os.PathLike[str],
        every: tuple[int, int],
        keep: tuple[int, int, str, str],
        attached: bool,
        snapshots_on_request: bool,
    ) -> None:
        """`every` is in steps and in milliseconds, of which at most one is not 0."""
        place = [None if number is None else pointer(c_int(number)) for number in (rank, ranks)]
        retention = pointer(c_int(keep[0])), keep[1], to_c(keep[2]), to_c(keep[3])
        options = _Options(
            *place, to_c(stage), os.fsencode(run_dir), *every, *retention, attached, snapshots_on_request
        )
        _open(options, opened := c_void_p())
        # The library asks for each deferred loss once, in the order in which they were given.
        self._losses: collections.deque[Callable[[], float]] = collections.deque()
        next_loss = self._losses.popleft
        self._read_loss = callback(lambda loss: loss.__setitem__(0, next_loss()()), POINTER(c_double))
        self._open_handle: Handle | None = Handle(opened, _close, self._read_loss)
        self.rank: int = _rank(opened)
        self.ranks: int = _ranks(opened)
        self.superseded: bool = _superseded(opened)
        self.restarts = False

    @property
    def handle(self) -> Handle:
        if self._open_handle is None:
            raise RuntimeError("the Worker has finished, or was closed")
        return self._open_handle

    def close(self) -> None:
        self.save_after_failure()
        self._open_handle = None

    def save_after_failure(self) -> None:
        if self._open_handle is not None:
            _save_after_failure(self._open_handle)

    def cap(self, name: str, first: int, floor: int, changes_results: bool) -> int | None:
        _cap(self.handle, to_c(name), first, floor, changes_results, value := c_int64())
        return value.value or None

    def local_eval(self) -> bool:
        _local_eval(self.handle, value := c_bool())
        return value.value

    def gradient_checkpointing(self) -> bool:
        _gradient_checkpointing(self.handle, value := c_bool())
        return value.value

    def eval_offload(self) -> bool:
        _eval_offload(self.handle, value := c_bool())
        return value.value

    def micro_batch(self, wanted: int, floor: int, changes_results: str, label: str) -> int:
        _micro_batch(self.handle, wanted, floor, to_c(changes_results), to_c(label), value := c_int64())
        return value.value

    def eval_batch(self, wanted: int, floor: int, changes_results: str, label: str) -> int:
        _eval_batch(self.handle, wanted, floor, to_c(changes_results), to_c(label), value := c_int64())
        return value.value

    def loader_workers(self, wanted: int, label: str) -> int:
        _loader_workers(self.handle, wanted, to_c(label), value := c_int64())
        return value.value

    def couples_samples(self, reason: str) -> None:
        _couples_samples(self.handle, to_c(reason))

    def describe_knob(self, name: str, changes_results: str, label: str) -> None:
        _describe_knob(self.handle, to_c(name), to_c(changes_results), to_c(label))

    def describe_cap(self, name: str, first: int) -> None:
        _describe_cap(self.handle, to_c(name), first)

    def holds_shards(self) -> None:
        _holds_shards(self.handle)

    def data_parallel(self, rank: int, ranks: int) -> None:
        _data_parallel(self.handle, rank, ranks)

    def run_dir(self) -> str:
        return os.fsdecode(_run_dir(self.handle))

    def inexact(self, reason: str) -> None:
        _inexact(self.handle, to_c(reason))

    def changed_results(self, reason: str) -> None:
        _changed_results(self.handle, to_c(reason))

    def track(self, name: str, save: Callable[[Writer], None], load: Callable[[Reader], None]) -> None:
        callbacks = state_callbacks(save, load)
        _track(self.handle, to_c(name), *callbacks, None)
        self.handle.needs.append(callbacks)

    def restore(self) -> int:
        _restore(self.handle, step := c_int64())
        return step.value

    def step(self, loss: float | None) -> None:
        _step(self.handle, None if loss is None else c_double(loss))

    def step_deferred(self, read_loss: Callable[[], float]) -> None:
        self._losses.append(read_loss)
        _step_deferred(self.handle, self._read_loss, None)

    def fence(self) -> None:
        _fence(self.handle)

    def heartbeat(self) -> None:
        _heartbeat(self.handle)

    def evaluate(self, body: Callable[[], object], snapshot: bool) -> None:
        _evaluate(self.handle, callback(body), None, snapshot)

    def epoch(self, number: int) -> None:
        _epoch(self.handle, number)

    def total_steps(self, count: int) -> None:
        _total_steps(self.handle, count)

    def metric(self, name: str, value: float) -> None:
        _metric(self.handle, to_c(name), value)

    def stopping(self) -> bool:
        _stopping(self.handle, value := c_bool())
        return value.value

    def finish(self) -> int:
        _finish(self.handle, code := c_int())
        self.restarts = _restarts(self.handle)
        return code.value

    def follows_ranks(self) -> None:
        _follows_ranks(self.handle)

    def reorders_sums(self) -> None:
        _reorders_sums(self.handle)

    def detach(self, reason: str, restart: bool) -> None:
        _detach(self.handle, to_c(reason), restart)

    def count_collectives_with(self, count: Callable[[], list[tuple[str, int, str]]]) -> None:
        def add_all(out: int) -> None:
            for group, begun, last in count():
                _add_collectives(out, to_c(group), begun, to_c(last))

        self.handle.needs.append(adder := callback(add_all, c_void_p))
        _count_collectives_with(self.handle, adder, None)

    def describe_batch(self, samples: Sequence[int], shapes: str, count: int) -> None:
        _describe_batch(self.handle, (c_int64 * len(samples))(*samples), len(samples), to_c(shapes), count)

    def skips_batch(self) -> bool:
        _skips_batch(self.handle, value := c_bool())
        return value.value

    def first_split(self) -> tuple[int, bool]:
        _first_split(self.handle, pieces := c_int64(), recomputed := c_bool())
        return pieces.value, recomputed.value

    def may_retry(self, message: str, samples: int, changes_results: str | None) -> bool:
        caveat = None if changes_results is None else to_c(changes_results)
        _may_retry(self.handle, message.encode(errors="replace"), samples, caveat, value := c_bool())
        return value.value

    def rescued(self, pieces: int, recomputed: bool, seconds_lost: float, changes_results: str | None) -> None:
        caveat = None if changes_results is None else to_c(changes_results)
        _rescued(self.handle, pieces, recomputed, seconds_lost, caveat)


class Sampler:
    def __init__(self, worker: Worker, name: str, *options: Any, changes_results: str) -> None:
        """`options` are those of supervise_sampler_options, in their order."""
        given = _SamplerOptions(*options, to_c(changes_results))
        _sampler_open(worker.handle, to_c(name), given, opened := c_void_p())
        self._worker, self._own = worker, Handle(opened, _sampler_close)
        worker.handle.needs.append(self._own)

    def copy(self) -> Sampler:
        _sampler_copy(self._own, copied := c_void_p())
        other = copy.copy(self)
        other._own = Handle(copied, _sampler_close)
        return other

    def next(self) -> list[tuple[list[int], float]]:
        return self._pieces(_sampler_next)

    def peek(self, updates_ahead: int) -> list[tuple[list[int], float]]:
        return self._pieces(_sampler_peek, updates_ahead)

    def _pieces(self, give: Callable[..., None], *arguments: int) -> list[tuple[list[int], float]]:
        assert self._worker.handle  # It raises if the Worker is closed, which the library would not notice.
        give(self._own, *arguments, pieces := POINTER(_Piece)(), count := c_size_t())
        return [(piece.samples[: piece.count], piece.weight) for piece in pieces[: count.value]]

    @property
    def position(self) -> int:
        return int(_sampler_position(self._own))

    @property
    def epoch(self) -> int:
        return int(_sampler_epoch(self._own))

    @property
    def micro_batch(self) -> int:
        return int(_sampler_micro_batch(self._own))
