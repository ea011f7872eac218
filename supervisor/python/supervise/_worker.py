"""A rank's link to the supervisor."""

from __future__ import annotations

import atexit
import dataclasses
import datetime
import os
import signal
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType
from typing import Any, SupportsFloat, TypeVar

from supervise import _native
from supervise._errors import Error
from supervise._rescue.plain_loop import PlainLoop
from supervise._state import deepspeed, fsdp, kinds, tracking
from supervise._state.arrays import is_a, is_tensor, local_of
from supervise._state.coverage import CoverageChecker
from supervise._state.fencing import fence_updates
from supervise._state.flight_recorder import begun_collectives
from supervise._state.late_schedulers import LateSchedulers
from supervise._state.tracking import Layout
from supervise._trace import Trace

T = TypeVar("T")
Self = TypeVar("Self", bound="Worker")

NOTHING_TRAINED = (
    "supervise: warning: this run had finished, so NOTHING WAS TRAINED with the new settings\n"
    "  to train with them, give --fresh or another run directory"
)


@dataclasses.dataclass(frozen=True)
class Keep:
    """Which checkpoints stay on disk. Two that share no file always do."""

    last: int = 3
    every: int = 0
    """Also the first checkpoint at or after each multiple of this many steps."""
    lowest: str = ""
    """Also the one with the lowest value of this Worker.metric()."""
    highest: str = ""
    """Also the one with the highest value of this Worker.metric()."""


class _Interrupt:
    """Stands in for Python's own SIGINT handler: the first Ctrl-C asks for a stop, and the second interrupts."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.swap(signal.default_int_handler, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        pid, self.pid = self.pid, 0
        if pid != os.getpid():
            raise KeyboardInterrupt
        _native.ask_to_stop(number)

    def remove(self) -> None:
        self.pid = 0
        self.swap(self, signal.default_int_handler)

    @staticmethod
    def swap(old: object, new: Callable[[int, FrameType | None], object]) -> None:
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGINT) is old:
            signal.signal(signal.SIGINT, new)


def _weakly(method: Callable[[], None]) -> Callable[[], None]:
    """Calls the method for as long as something else keeps its object alive."""
    reference = weakref.WeakMethod(method)

    def call() -> None:
        if alive := reference():
            alive()

    return call


def _number(value: SupportsFloat) -> float:
    return float(local_of(value).item() if is_tensor(value) else value)


def _start_reading(loss: Any) -> Callable[[], float]:
    """Queues the copy of a CUDA tensor's value. The result waits for that copy alone, and not for later work."""
    cuda = sys.modules["torch"].cuda
    on_host = loss.detach().to("cpu", non_blocking=True)  # torch pins the memory of such a copy.
    copied = cuda.current_stream(loss.device).record_event()

    def read() -> float:
        copied.synchronize()
        return _number(on_host)

    return read


class Worker:
    """Use it in this order: knobs and track(), restore(), the loop, finish(). A call out of order raises RuntimeError.

    A process has one Worker at a time, and one thread calls it. The first SIGINT, SIGTERM and the other signals that
    schedulers send ask for a stop, unless the program handles them itself. The global generators of Python, NumPy and
    torch are tracked as "rng".
    """

    # As in the C++ WorkerOptions. Only the Workers that the hook attaches set them.
    _attached = _on_request = False
    _has_been_linked = False  # Whether the program has made a Worker itself. The hook then keeps out.

    def __init__(
        self,
        *,
        rank: int | None = None,
        ranks: int | None = None,
        run_dir: str | os.PathLike[str] | None = None,
        checkpoint_every: int | datetime.timedelta | None = None,
        keep: Keep | None = None,
        stage: str = "",
    ) -> None:
        """Joins the supervisor that started this process or, if there is none, opens a run directory.

        `rank` and `ranks` are for ranks that the trainer spawns itself; by default they are RANK and WORLD_SIZE. The
        next three apply only with no supervisor. `checkpoint_every` is a number of steps or a time.

        `stage` names one of several trainings that the program runs in turn. Once finish() has returned 0, the process
        may create a Worker for the next. Keep the name the same in each start.
        """
        steps = milliseconds = 0
        if isinstance(checkpoint_every, datetime.timedelta) and checkpoint_every > datetime.timedelta():
            milliseconds = max(1, checkpoint_every // datetime.timedelta(milliseconds=1))
        elif checkpoint_every is None or (isinstance(checkpoint_every, int) and checkpoint_every > 0):
            steps = checkpoint_every or 0
        else:
            raise ValueError(f"checkpoint_every is {checkpoint_every!r}, not a positive int or timedelta")
        Worker._has_been_linked |= not self._attached
        stage, retention = stage.encode(errors="backslashreplace").decode(), dataclasses.astuple(keep or Keep())
        self._native = _native.Worker(
            rank, ranks, stage, run_dir or "", (steps, milliseconds), retention, self._attached, self._on_request
        )
        self._rank, self._ranks, self._superseded = self._native.rank, self._native.ranks, self._native.superseded
        self._coverage, self._trace = CoverageChecker(self._native), Trace(self._rank)
        self._schedulers = LateSchedulers(self._native)
        self._interrupt = _Interrupt()
        self._restored = False
        self._has_new_settings = (
            False  # An adapter has found them changed since the snapshot, and no step has used them.
        )
        self._unhook: list[Callable[[], None]] = []
        self._modules: list[Any] = []
        self._optimizers: list[Any] = []
        self._engines: list[Any] = []
        self._generators: list[tracking.Generators] = []
        self._loop: PlainLoop | None = None
        self._batch_caveat = ""
        self._data_rank: int | None = None
        self._data_ranks = self._ranks
        self._same_samples: list[int] = []  # The ranks that a tracked model seems to need the same samples on.
        self._has_sampler = False
        self._native.count_collectives_with(begun_collectives)
        self._add(tracking.Generators("rng", _native.Scope.RESIZABLE))

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def ranks(self) -> int:
        return self._ranks

    @property
    def superseded(self) -> bool:
        """Whether this stage has finished before and a later one has begun. restore() then loads its final state,
        step() raises Error, and nothing is saved."""
        return self._superseded

    # Knobs. Each call offers the supervisor a remedy, and returns the value for this attempt. Every rank makes the
    # same calls.

    def cap(self, name: str, *, first: int, floor: int = 1, changes_results: bool = True) -> int | None:
        """A limit on the work that one sample may cause. It is None until a memory failure makes it `first`.

        With `first=-1`, it is not used before describe_cap().
        """
        return self._native.cap(name, first, floor, changes_results)

    def local_eval(self) -> bool:
        """Whether to evaluate on each rank's own share, rather than gathering from all ranks."""
        return self._native.local_eval()

    def gradient_checkpointing(self) -> bool:
        """Whether to compute activations again in the backward pass, rather than keep them."""
        return self._native.gradient_checkpointing()

    def eval_offload(self) -> bool:
        """Whether to move each evaluation batch's outputs off the GPU."""
        return self._native.eval_offload()

    def micro_batch(self, wanted: int, floor: int = 1, *, changes_results: str = "", label: str = "") -> int:
        """For a trainer that keeps its global batch whatever this returns. Sampler calls it for you.

        If another value can change what is trained, `changes_results` says why. `label` is what the trainer's user
        calls this setting, for messages.
        """
        self._batch_caveat = self._batch_caveat or changes_results
        return self._native.micro_batch(wanted, floor, changes_results, label)

    def eval_batch(self, wanted: int, floor: int = 1, *, changes_results: str = "", label: str = "") -> int:
        return self._native.eval_batch(wanted, floor, changes_results, label)

    def loader_workers(self, wanted: int, *, label: str = "") -> int:
        """Sampler.loader() calls it for you."""
        return self._native.loader_workers(wanted, label)

    # What the supervisor may promise. A reason is a short clause, which the user is shown.

    def couples_samples(self, reason: str) -> None:
        """Says that a sample's loss depends on the others in its micro-batch, so that a smaller micro-batch, or fewer
        ranks, can change results. Tracking a model that trains BatchNorm layers calls it for you."""
        self._native.couples_samples(reason)

    def describe_knob(self, name: str, *, changes_results: str = "", label: str = "") -> None:
        """Replaces the reason why a declared knob changes results, for a trainer that learns that only as it runs.

        An empty reason says that it does not, and an empty label keeps the old one.
        """
        self._native.describe_knob(name, changes_results, label)
        if name == "micro_batch":
            self._batch_caveat = changes_results

    def describe_cap(self, name: str, *, first: int) -> None:
        """Replaces a cap's `first`, for a trainer that learns the sizes of its samples as it runs."""
        self._native.describe_cap(name, first)

    def inexact(self, reason: str) -> None:
        """Says that a resumed run may differ from one that was never stopped. A restart shows it in place of "exact".

        The Worker calls it by itself if a DataLoader's position or a scheduler is evidently not tracked.
        """
        self._native.inexact(reason)

    def changed_results(self, reason: str) -> None:
        """Says that this run has left the course that it would have had with no restart, as when its data is not what
        it was. The reason is shown wherever the run's outcome is."""
        self._native.changed_results(reason)

    def derived_from_step(self, *, data: bool = False, learning_rate: bool = False) -> None:
        """Says that the trainer computes these from the step, so that the Worker does not call inexact() for them."""
        self._coverage.data_is_covered |= data
        self._coverage.schedule_is_covered |= learning_rate

    def holds_shards(self) -> None:
        """Says that the ranks divide the model or the optimizer among them. Fewer ranks are then no remedy, no rank
        does a batch again on its own, and none stands in for a dead one. track() calls it for the shards that it knows.
        """
        self._native.holds_shards()

    def data_parallel(self, rank: int, ranks: int) -> None:
        """For tensor or pipeline parallelism, where several ranks work on the same samples: this rank's place among the
        groups that work on different ones. Call it before making a Sampler, which otherwise gives each rank its own."""
        self._native.data_parallel(rank, ranks)
        self._data_rank, self._data_ranks = rank, ranks

    def _random_stream(self) -> tracking.Stream:
        if self._data_rank is None:
            return tracking.Stream(min(self._same_samples, default=self._rank), len(self._same_samples) or 1)
        return tracking.Stream(self._data_rank, self._ranks // self._data_ranks)

    def track(self, name: str, state: object, layout: Layout) -> None:
        """Adds state to every snapshot: anything with state_dict() and load_state_dict(), a random generator, a dict,
        a tensor or a NumPy array. Raises TypeError if it holds something that only pickle could save, or if its
        state_dict() communicates with other ranks.

        With DATA_PARALLEL, the DTensors in any of these, FSDP1, ZeroRedundancyOptimizer and a DeepSpeed engine are
        stored as their shards. A torch optimizer is also made to call fence().
        """
        tracked, *_ = parts = kinds.tracked_parts(name, state, layout)
        for part in parts:
            self._add(part)
            self._coverage.add(part, state)
        if any(part.is_sharded for part in parts):
            self.holds_shards()
        if isinstance(tracked, tracking.Module) and tracked.is_sharded and layout is not Layout.PER_RANK:
            self._same_samples = max(self._same_samples, fsdp.tensor_parallel_ranks(tracked.module), key=len)
        if is_a(state, "torch.nn", "Module"):
            self._modules.append(state)
        if type(tracked) is tracking.Tracked:  # It is saved by its own state_dict(), and is no module or optimizer.
            self._schedulers.watch(state)
        if is_a(state, "deepspeed", "DeepSpeedEngine"):
            self._engines.append(state)
        if isinstance(tracked, tracking.Optimizer):
            self._optimizers.append(state)
            self._unhook.append(self._trace.watch(state))
            self._unhook.append(fence_updates(state, _weakly(self.fence)))

    def _add(self, state: tracking.Tracked) -> None:
        if isinstance(state, tracking.Generators):
            self._generators.append(state)
        self._native.track(state.name, state.save, state.load)

    def restore(self) -> int:
        """Loads the last good step, the same on every rank, and returns it: the number of finished updates.

        Raises StateMismatch for another model's checkpoint, and Error if there are checkpoints but none loads.
        """
        if self._has_sampler and len(self._same_samples) > 1 and self._data_rank is None:
            raise Error(
                "the model is tensor-parallel, but the Sampler would give each rank other samples",
                "before making the Sampler, call worker.data_parallel(mesh.get_local_rank(), mesh.size()) with the "
                "data-parallel mesh, or with (0, 1) if there is none",
            )
        for one in self._generators:
            one.stream = self._random_stream()
        done = self._native.restore()
        for one in self._generators:
            one.follow_groups(done)
        self._restored, self._trace.step = True, done
        self._schedulers.has_resumed = done > 0
        self._unhook.append(partial(atexit.unregister, atexit.register(_weakly(self._native.save_after_failure))))
        return done

    def accumulate(
        self,
        parts: Sequence[tuple[Any, float]],
        forward: Callable[[Any], Any],
        *,
        backward: Callable[[Any], object] | None = None,
        count: Callable[[Any], float] | None = None,
    ) -> Any:
        """Runs an update's forward and backward passes, and returns its loss. A batch that does not fit is done again
        in pieces, with no restart. If one sample is too much, the exception goes on.

        `parts` are (batch, weight) pairs, as a Sampler gives them; for one batch, pass `[(batch, 1)]`. A batch is a
        list of indices, or arrays in plain containers with a row for each sample. `forward(batch)` gives its mean loss.
        `backward(loss)` replaces loss.backward(), as for a GradScaler. If you divide a sum by a count of your own,
        `count(batch)` gives that count. A tracked DDP sums the gradients in the last pass only.
        """
        self._schedulers.check()
        return self._plain_loop().accumulate(parts, forward, backward, count)

    def in_pieces(self, batch: Any, run: Callable[[Any], T]) -> list[T]:
        """For evaluation: `[run(batch)]` or, if that does not fit, the results for consecutive pieces of the batch."""
        return self._plain_loop().in_pieces(batch, run)

    def _plain_loop(self) -> PlainLoop:
        if self._loop is None:
            me = weakref.proxy(self)
            self._loop = PlainLoop(self._native, self._modules, self._optimizers, lambda: me._batch_caveat)
        return self._loop

    def describe_batch(self, samples: Sequence[int], shapes: str = "") -> None:
        """Names what the rank is about to work on, for the message about a failure. accumulate() calls it for you."""
        self._native.describe_batch(samples, shapes, 0)

    def skips_batch(self) -> bool:
        """Whether --skip-batches leaves out the next update's batch: read it, do not train on it, and call step().

        accumulate() and Sampler see to that themselves.
        """
        return self._native.skips_batch()

    def step(self, loss: SupportsFloat | None = None) -> None:
        """Counts one finished update, and takes a snapshot if one is due. It never waits for other ranks.

        Call it when the tracked state is what the next update should start from. A step whose loss is not finite is
        never saved, and many in a row mean that training has diverged. A loss on a GPU is read one step later,
        unless a snapshot is due, so that training does not wait for the device in every step.
        """
        for engine in self._engines:
            deepspeed.require_finished_update(engine)
        self._has_new_settings = False
        self._trace.end_step()
        self._coverage.on_step()
        self._schedulers.on_step()
        if is_tensor(loss) and getattr(loss, "is_cuda", False):
            self._native.step_deferred(_start_reading(local_of(loss)))
        else:
            self._native.step(None if loss is None else _number(loss))

    def fence(self) -> None:
        """For an update that no tracked torch optimizer makes: call it in every step, just before the state changes.

        Snapshots are then copied beside the forward and backward pass, and this waits until they have been. It does
        not bear on results: a snapshot whose state changes too soon is noticed and taken again.
        """
        self._schedulers.check()
        self._native.fence()

    def heartbeat(self) -> None:
        """Shows that the rank is alive during long work between steps, such as rebuilding a data set."""
        self._native.heartbeat()

    def evaluate(self, body: Callable[[], T], *, snapshot: bool = True) -> T:
        """Takes a snapshot, then returns `body()`, run as the eval phase. A crash in it loses no training.

        In the middle of an update, the state is not one to resume from. If a Sampler, accumulate(), describe_batch() or
        a tracked optimizer has shown that, it takes no snapshot. Otherwise pass `snapshot=False`.
        """
        results = []
        self._native.evaluate(lambda: results.append(body()), snapshot)
        return results[0]

    def epoch(self, number: int) -> None:
        """Names the epoch in messages. Sampler calls it for you."""
        self._native.epoch(number)

    def total_steps(self, count: int) -> None:
        """Says at which step the run will end, so that `supervise status` can tell the time left. 0 means unknown."""
        self._native.total_steps(count)

    def metric(self, name: str, value: SupportsFloat) -> None:
        """Records a result for the current step, by which Keep picks the best checkpoint. Rank 0's value counts."""
        self._native.metric(name, _number(value))

    def stopping(self) -> bool:
        """Whether to leave the loop because the run was told to stop. All ranks see it after the same step."""
        return self._native.stopping()

    def finish(self) -> int:
        """Makes the last step durable, closes the Worker, and returns the exit code: 0, or 75 after a stop."""
        self._schedulers.check()
        code = self._native.finish()
        if code == 0 and self._has_new_settings and self._rank == 0:
            print(NOTHING_TRAINED, file=sys.stderr, flush=True)
        self.close()
        return code

    def close(self) -> None:
        """Gives back the signals, the run directory and the tracked objects.

        Before finish(), the supervisor takes that for a failure, and may first save the last finished step.
        """
        self._interrupt.remove()
        while self._unhook:
            self._unhook.pop()()
        self._coverage.clear()
        self._schedulers.clear()
        self._modules, self._optimizers, self._engines, self._generators, self._loop = [], [], [], [], None
        self._native.close()
