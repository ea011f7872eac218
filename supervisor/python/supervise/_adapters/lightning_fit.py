"""One call of Lightning's Trainer.fit().

A step ends when an update's last batch has, just before Lightning decides whether to validate. A resumed run enters
the loop at that very place, so that it validates again and ends the epoch as the first would.
"""

import importlib
import os
from functools import partial
from typing import Any

from supervise._adapters import lightning_state
from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.lightning_data import Data
from supervise._adapters.link import Pair, join, record_metrics, step_or_exit
from supervise._data.plan import divide_up, planned_ranks
from supervise._errors import Error
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout
from supervise._worker import Worker

TESTED = "2.6"


def attach(trainer: Any, worker: Worker | None) -> None:
    package = next(
        (name for name in ("lightning.pytorch", "pytorch_lightning") if is_a(trainer, name, "Trainer")), None
    )
    if package is None:
        raise TypeError(f"attach() takes a Lightning Trainer, not a {type(trainer).__name__}")
    uses = partial(is_a, trainer.strategy, f"{package}.strategies")
    if not (uses("SingleDeviceStrategy") or uses("DDPStrategy")) or uses("DeepSpeedStrategy"):
        raise Error(f"attach() supports one device and DDP, not {type(trainer.strategy).__name__}", DO_WITHOUT)
    if "_run" in vars(trainer):
        raise RuntimeError("this Trainer is attached already")
    hooks = Hooks(package, TESTED)
    hooks.require(trainer, "_run", "_signal_connector", "_checkpoint_connector", "_data_connector")
    hooks.warn_if_untested()
    _follow_the_pool(trainer)
    # Not a closure: the spawn strategies pickle the Trainer.
    trainer._run = partial(_run, package, trainer, worker)


def _follow_the_pool(trainer: Any) -> None:
    """The run may have other ranks or nodes now than the script asks for, which Lightning would refuse."""
    ranks, strategy = int(os.environ.get("WORLD_SIZE", 0)), trainer.strategy
    if ranks in (0, planned_ranks(ranks)) or not hasattr(strategy, "parallel_devices"):
        return
    local = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    strategy.parallel_devices, strategy.num_nodes = strategy.parallel_devices[:local], ranks // local
    strategy._configure_launcher()


def _run(package: str, trainer: Any, worker: Worker | None, *arguments: Any, **options: Any) -> Any:
    def set_up_environment(original: Method) -> None:
        original()
        hint = "give the Trainer devices= the number of ranks on this node"
        joined = hooks.enter_context(join(worker, trainer.global_rank, trainer.world_size, hint))
        connector = importlib.import_module(f"{package}.trainer.connectors.data_connector")
        Fit(trainer, joined, hooks, Data(trainer, joined, hooks, connector._get_distributed_sampler))

    with Hooks(package, TESTED) as hooks:
        if trainer.state.fn == "fit":
            hooks.wrap(trainer.strategy, "setup_environment", set_up_environment)
        return type(trainer)._run(trainer, *arguments, **options)


class Fit:
    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, data: Data) -> None:
        self.trainer, self.worker, self.data = trainer, worker, data
        self.loop = loop = trainer.fit_loop.epoch_loop
        self.losses: list[Any] = []
        self.in_epoch = False
        self.validation_due = False
        self.restored = self.finished = False
        self.saved: dict[str, Any] | None = None
        self.random_state: dict[str, Any] | None = None  # Set while a resumed run has yet to enter its epoch.

        # Its SIGTERM handler would end the run with 0 and save nothing, and its Slurm handler would requeue the job.
        hooks.wrap(trainer._signal_connector, "register_signal_handlers", lambda _: None)
        hooks.wrap(trainer.strategy, "backward", self.backward)
        hooks.wrap(trainer.fit_loop, "run", self.run)
        hooks.wrap(trainer.fit_loop, "on_run_start", self.start)
        hooks.wrap(trainer.fit_loop, "on_run_end", self.end)
        hooks.wrap(loop, "reset", self.reset_epoch)
        hooks.wrap(loop, "on_run_start", self.enter_epoch)
        hooks.wrap(loop, "on_advance_end", self.after_batch)
        hooks.wrap(loop, "_should_check_val_fx", self.should_validate)
        hooks.wrap(loop.val_loop, "run", self.validate)

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.data.seed,
            "in_epoch": self.in_epoch,
            "validation_due": self.validation_due,
            "progress": lightning_state.save_progress(self.trainer),
            "logged": lightning_state.save_logged(self.trainer),
            "extras": lightning_state.save_extras(self.trainer),
        }

    def restore(self) -> None:
        trainer, worker = self.trainer, self.worker
        if trainer.enable_validation:
            trainer.validating = True
            self.loop.val_loop.setup_data()
            trainer.training = True
        self.data.close_knobs()
        worker.track("model", trainer.lightning_module, Layout.DATA_PARALLEL)
        for index, optimizer in enumerate(trainer.optimizers):
            worker.track(f"optimizer-{index}" if index else "optimizer", optimizer, Layout.DATA_PARALLEL)
        layout = Layout.RESIZABLE if self.data.resizable else Layout.PER_RANK
        worker.track("trainer", Pair(self.state_dict, partial(setattr, self, "saved")), layout)
        worker.restore()
        worker.total_steps(self.total_steps())
        self.restored = True
        # Only now do all ranks have the same snapshot for certain, and what follows may talk to the others.
        if saved := self.saved:
            random_state = global_state()
            self.data.seed, self.in_epoch, self.validation_due = (
                saved["seed"],
                saved["in_epoch"],
                saved["validation_due"],
            )
            lightning_state.load_progress(trainer, saved["progress"], rescale=self.data.plan is not None)
            lightning_state.load_logged(trainer, saved["logged"])
            lightning_state.load_extras(trainer, saved["extras"])
            self.saved, self.random_state = None, random_state

    def total_steps(self) -> int:
        """Not Trainer's estimated_stepping_batches, which may set the data up anew. It is 0 if unknown."""
        trainer = self.trainer
        limits = []
        if trainer.max_steps > 0 and trainer.lightning_module.automatic_optimization:
            limits.append(trainer.max_steps)
        if (trainer.max_epochs or 0) > 0 and isinstance(batches := trainer.num_training_batches, int):
            limits.append(trainer.max_epochs * divide_up(batches, trainer.accumulate_grad_batches))
        return min(limits, default=0)

    def run(self, original: Method) -> None:
        original()
        if not self.restored:  # Lightning found nothing to do.
            self.restore()
        self.finish()

    def start(self, original: Method) -> None:
        self.restore()
        original()
        fit_loop = self.trainer.fit_loop
        if self.random_state and self.in_epoch:
            # As in Lightning's own restarts, the epoch's start hooks do not run twice. A progress bar needs its own.
            if bar := self.trainer.progress_bar_callback:
                bar.on_train_epoch_start(self.trainer, self.trainer.lightning_module)
            fit_loop.advance()
            fit_loop.on_advance_end()
            fit_loop.on_iteration_done()
        elif self.random_state:
            set_global_state(self.random_state)
            self.random_state = None

    def reset_epoch(self, original: Method) -> None:
        if not self.random_state:
            original()

    def enter_epoch(self, _: Method, fetcher: Any) -> None:
        self.in_epoch = True
        self.worker.epoch(self.trainer.current_epoch + 1)
        self.data.enter_epoch(fetcher, self.loop.batch_progress.current.ready)
        fetcher._start_profiler, fetcher._stop_profiler = self.loop._on_before_fetch, self.loop._on_after_fetch
        if self.random_state:
            set_global_state(self.random_state)
            self.random_state = None
            self.trainer._logger_connector._first_loop_iter = False  # A first batch would clear the logged sums.
            type(self.loop).on_advance_end(self.loop, fetcher)
            self.validation_due = False

    def backward(self, original: Method, loss: Any, *arguments: Any, **options: Any) -> Any:
        scale = self.data.scale(self.loop.batch_idx)
        self.losses.append(loss.detach().sum() * scale)
        return original(loss if scale == 1 else loss * scale, *arguments, **options)

    def after_batch(self, original: Method, fetcher: Any) -> None:
        if updated := not self.loop._should_accumulate():
            step_or_exit(self.worker, self.losses)
        original(fetcher)
        self.validation_due &= not updated

    def should_validate(self, original: Method, fetcher: Any) -> bool:
        """Validation waits for the end of the update: no snapshot could be taken of half-accumulated gradients."""
        if self.loop.restarting:
            return bool(original(fetcher))
        self.validation_due |= bool(original(fetcher))
        return self.validation_due and not self.loop._should_accumulate()

    def validate(self, original: Method) -> Any:
        if not self.restored:  # The sanity check.
            return original()
        results = self.worker.evaluate(original)
        record_metrics(self.worker, self.trainer.callback_metrics)
        return results

    def end(self, original: Method) -> None:
        # Before on_train_end() hooks, which may replace the weights of the last step with averaged ones.
        self.finish()
        original()

    def finish(self) -> None:
        finished, self.finished, self.in_epoch = self.finished, True, False
        if not finished and (code := self.worker.finish()):
            raise SystemExit(code)
