"""One call of Lightning's Trainer.fit().

A step ends when an update's last batch has, just before Lightning decides whether to validate. A resumed run enters
the loop at that very place, so that it validates again and ends the epoch as the first would.
"""

from __future__ import annotations

import inspect
from typing import Any

from supervise._adapters import fingerprints, lightning_state, settings
from supervise._adapters.gathered import Gathered
from supervise._adapters.hooks import Hooks, Method
from supervise._adapters.lightning_checkpoints import best_fingerprints, carry_over, disown_overwritten
from supervise._adapters.lightning_data import Data
from supervise._adapters.lightning_passes import FitPasses
from supervise._adapters.lightning_schedules import EpochSchedules
from supervise._adapters.link import Stateful, record_metrics, step_or_exit
from supervise._adapters.model_changes import ModelChanges
from supervise._adapters.optimizer_settings import OptimizerSettings
from supervise._adapters.plain_values import Original
from supervise._data.plan import divide_up, planned_ranks
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout
from supervise._worker import Worker

TRAINER_SETTINGS = ["max_epochs", "max_steps", "min_epochs", "min_steps", "limit_train_batches", "precision"]
TRAINER_SETTINGS += ["gradient_clip_val", "gradient_clip_algorithm", "val_check_interval", "check_val_every_n_epoch"]


class Fit:
    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, data: Data) -> None:
        self.trainer, self.worker, self.hooks, self.data = trainer, worker, hooks, data
        self.loop = loop = trainer.fit_loop.epoch_loop
        self.gathered = Gathered(worker)
        self.schedules = EpochSchedules(trainer.lightning_module, lambda: data.given_loader)
        self.losses: list[Any] = []
        self.in_epoch = False
        self.validation_due = False
        self.updated = True  # Whether the last batch ended an update.
        self.accumulating = False  # Whether there has been a backward pass since an optimizer last stepped.
        self.own_checkpoint = 0  # The step of the last one that Lightning has written.
        self.must_enter = False  # The iterator that Lightning has made is not the one to go on with.
        self.settings: settings.Settings = {}
        self.restored = self.finished = False
        self.saved: dict[str, Any] | None = None
        self.random_state: dict[str, Any] | None = None  # Set while a resumed run has yet to enter its epoch.

        # Its SIGTERM handler would end the run with 0 and save nothing, and its Slurm handler would requeue the job.
        hooks.wrap(trainer._signal_connector, "register_signal_handlers", lambda _: None)
        hooks.wrap(trainer._checkpoint_connector, "restore_training_state", self.note_optimizer_settings)
        hooks.wrap(trainer.strategy, "backward", self.backward)
        hooks.wrap(trainer.fit_loop, "run", self.run)
        hooks.wrap(trainer.fit_loop, "on_run_start", self.start)
        hooks.wrap(trainer.fit_loop, "on_run_end", self.end)
        hooks.wrap(trainer.fit_loop, "on_advance_start", self.schedules.watch)
        hooks.wrap(trainer.fit_loop, "on_advance_end", self.schedules.watch)
        hooks.wrap(loop, "reset", self.reset_epoch)
        hooks.wrap(loop, "on_run_start", self.enter_epoch)
        hooks.wrap(loop, "on_advance_end", self.after_batch)
        hooks.wrap(loop, "_should_check_val_fx", self.should_validate)
        hooks.wrap(loop.val_loop, "run", self.validate)

    def note_optimizer_settings(self, original: Method) -> None:
        schedulers = [config.scheduler for config in self.trainer.lr_scheduler_configs]
        self.optimizer_settings = OptimizerSettings(self.trainer.optimizers, schedulers)
        original()

    def current_settings(self) -> settings.Settings:
        trainer, loader = self.trainer, self.data.given_loader
        found = {name: getattr(trainer, name) for name in TRAINER_SETTINGS}
        found.update(accumulate_grad_batches=self.data.accumulation, batch_size=getattr(loader, "batch_size", None))
        found["training samples"] = (
            len(loader.dataset) if self.data.is_indexed() and hasattr(loader.dataset, "__len__") else None
        )
        found[settings.RANKS] = planned_ranks(trainer.world_size)
        found.update(hparams=trainer.lightning_module.hparams, data=getattr(trainer.datamodule, "hparams", {}))
        return settings.flatten(found)

    def val_loaders(self) -> list[Any]:
        return list(getattr(self.loop.val_loop._combined_loader, "flattened", ()))

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.data.seed,
            "in_epoch": self.in_epoch,
            "validation_due": self.validation_due,
            "progress": lightning_state.save_progress(self.trainer),
            "logged": lightning_state.save_logged(self.trainer),
            "extras": self.constants.left_out_of(self.extras.save()),
            "data": self.data.state_dict(self.loop.batch_progress.current.ready),
            "has_workers": [getattr(loader, "_iterator", None) is not None for loader in self.val_loaders()],
            "settings": self.settings,
            "optimizer": self.optimizer_settings.given,
            "changes": self.changes.save(),
            "gathered": self.gathered.save(),
            "schedules": self.schedules.save(),
            "kind_of_loss": self.data.batch_knob.state_dict(),
            "data_fingerprint": self.data_fingerprint,
            "best_fingerprints": best_fingerprints(self.trainer) if self.finished else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.changes.load(state.get("changes"))
        self.saved = state

    def restore(self) -> None:
        trainer, worker = self.trainer, self.worker
        if trainer.enable_validation:  # Its loaders have knobs, which must be declared now.
            trainer.validating = True
            self.loop.val_loop.setup_data()
            trainer.training = True
        self.settings = self.current_settings()
        self.passes = FitPasses(trainer, worker, self.hooks, self.data)
        self.data.close_knobs()
        self.extras = lightning_state.Extras(trainer, self.hooks)
        self.constants = lightning_state.Constants(trainer.lightning_module)
        self.changes = ModelChanges(trainer.lightning_module, trainer.optimizers)
        loader = self.data.given_loader
        self.data_fingerprint = fingerprints.of_data(getattr(loader, "dataset", None), getattr(loader, "sampler", None))
        layout = Layout.RESIZABLE if self.data.resizable else Layout.PER_RANK
        worker.track("trainer", Stateful(self.state_dict, self.load_state_dict), layout)
        worker.track("model", trainer.lightning_module, Layout.DATA_PARALLEL)
        for index, optimizer in enumerate(trainer.optimizers):
            worker.track(f"optimizer-{index}" if index else "optimizer", optimizer, Layout.DATA_PARALLEL)
            if not trainer.lightning_module.automatic_optimization and hasattr(optimizer, "register_step_post_hook"):
                hook = optimizer.register_step_post_hook(lambda *_: setattr(self, "accumulating", False))
                self.hooks.callback(hook.remove)
        worker.restore()
        self.restored = True
        # Only now do all ranks have the same snapshot for certain, and what follows may talk to the others.
        if saved := self.saved:
            self.saved, self.random_state, self.must_enter = None, global_state(), True
            self.start_from_snapshot(saved)
        worker.total_steps(self.total_steps())

    def start_from_snapshot(self, saved: dict[str, Any]) -> None:
        """A snapshot of the first releases has a seed, and lacks all that comes after "extras"."""
        trainer, data = self.trainer, self.data
        data.seed, self.in_epoch, self.validation_due = saved["seed"], saved["in_epoch"], saved["validation_due"]
        lightning_state.load_progress(trainer, saved["progress"])
        for loader, has_workers in zip(self.val_loaders(), saved.get("has_workers", ())):
            if has_workers:  # Persistent workers draw their seed in the first validation only.
                iter(loader)
        data.load_state_dict(saved.get("data", {}))
        if data.plan is not None:
            lightning_state.rescale_progress(trainer, saved["progress"]["accumulation"])
        lightning_state.load_logged(trainer, saved["logged"])
        for callback in trainer.checkpoint_callbacks:
            carry_over(trainer, callback, saved["extras"].get("callbacks", {}).get(callback.state_key, {}))
        self.extras.load(saved["extras"])
        self.gathered.load(saved.get("gathered", {}))
        self.schedules.load(saved.get("schedules", {}))
        data.batch_knob.load_state_dict(saved.get("kind_of_loss", {}))
        disown_overwritten(trainer, self.worker, saved.get("best_fingerprints", []))
        fingerprints.warn_of_other_data(self.worker, saved.get("data_fingerprint", ""), self.data_fingerprint)
        self.changes.load_modes(saved.get("changes"))

        changed = settings.changes(saved.get("settings", self.settings), self.settings)
        then = saved.get("optimizer") or self.optimizer_settings.as_loaded()
        applied = self.optimizer_settings.apply(then, schedule_changed=bool(changed))
        notes = dict.fromkeys(("batch_size", "accumulate_grad_batches", "training samples"), settings.NEXT_EPOCH)
        if not self.in_epoch and 0 < self.loop.batch_progress.current.ready < trainer.num_training_batches:
            notes["max_steps"] = "it had cut an epoch short, whose other samples are skipped"
        notes.update(dict.fromkeys(applied, "takes effect now"))
        # A text is often a path or a run's name, which may be new at each start.
        recipe = {name for name, (_, new) in changed.items() if not isinstance(new, str)} | applied.keys()
        settings.report(self.worker, {**changed, **applied}, notes, recipe)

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
        scheduled = self.schedules.save()
        original()
        self.schedules.load(scheduled)  # on_train_start() may have given them their first values again.
        self.gathered.begin(self.trainer.lightning_module, self.trainer.callbacks, make_again=self.start_epoch_again)
        fit_loop = self.trainer.fit_loop
        if self.random_state and self.in_epoch:
            # As in Lightning's own restarts, the epoch's start hooks do not run twice. These two need theirs.
            if bar := self.trainer.progress_bar_callback:
                bar.on_train_epoch_start(self.trainer, self.trainer.lightning_module)
            for scheduler in self.data.accumulation_schedulers():
                scheduler.on_train_epoch_start(self.trainer, self.trainer.lightning_module)
            fit_loop.advance()
            fit_loop.on_advance_end()
            lightning_state.end_restart(fit_loop)
        elif self.random_state:
            set_global_state(self.random_state)
            self.random_state = None

    def start_epoch_again(self, owner: Any, missing: set[str]) -> bool:
        """Runs one object's on_train_epoch_start(), if that may make what the rest of the epoch cannot do without."""
        trainer, module = self.trainer, self.trainer.lightning_module
        code = getattr(inspect.unwrap(owner.on_train_epoch_start), "__code__", None)
        if not self.in_epoch or code is None or missing.isdisjoint(code.co_names):
            return False

        def weights_and_rates() -> list[Any]:
            rates = [group["lr"] for optimizer in trainer.optimizers for group in optimizer.param_groups]
            return [module.state_dict(), rates]

        before = Original(weights_and_rates())
        with self.hooks.nested() as hooks:
            hooks.assign(module, _current_fx_name="on_train_epoch_start")  # It may call self.log().
            owner.on_train_epoch_start(*(() if owner is module else (trainer, module)))
        if before.differs_from(weights_and_rates()):
            self.worker.changed_results(f"{type(owner).__name__}.on_train_epoch_start ran twice in an epoch")
        return True

    def reset_epoch(self, original: Method) -> None:
        if not self.random_state:
            original()

    def enter_epoch(self, original: Method, fetcher: Any) -> None:
        self.in_epoch = True
        epoch, done = self.trainer.current_epoch, self.loop.batch_progress.current.ready
        self.worker.epoch(epoch + 1)
        self.data.batch_knob.watch_counters(self.gathered.integers)
        if not (self.must_enter or done or self.data.seed is not None):
            self.data.begin_epoch(epoch)
            original(fetcher)
            return
        self.must_enter = False
        self.data.enter_epoch(fetcher, done)
        fetcher._start_profiler, fetcher._stop_profiler = self.loop._on_before_fetch, self.loop._on_after_fetch
        if self.random_state:
            set_global_state(self.random_state)
            self.random_state = None
            # A first batch would clear the logged sums. Lightning 2.0 tells it by the index.
            vars(self.trainer._logger_connector).update(_first_loop_iter=False, _batch_idx=done - 1)
            on_advance_end = type(self.loop).on_advance_end
            on_advance_end(*(self.loop, fetcher)[: len(inspect.signature(on_advance_end).parameters)])
            self.validation_due = False

    def backward(self, original: Method, loss: Any, *arguments: Any, **options: Any) -> Any:
        scale, self.accumulating = self.passes.scale, True
        self.passes.training.before_backward(loss)
        if piece := self.data.piece(self.loop.batch_idx):
            self.data.batch_knob.on_backward(loss, self.passes.training.size if piece.share else 0)
        result = original(loss if scale == 1 else loss * scale, *arguments, **options)
        self.losses.append(loss.detach().sum() * scale)
        return result

    def after_batch(self, original: Method, *arguments: Any) -> None:
        module = self.trainer.lightning_module
        if (piece := self.data.piece(self.loop.batch_idx)) and piece.share and self.data.is_indexed():
            self.worker._trace.samples(piece.samples)
        self.updated = not self.loop._should_accumulate()
        if not module.automatic_optimization and self.accumulating:  # It accumulates gradients by itself.
            self.updated = all(parameter.grad is None for parameter in module.parameters())
        if self.updated:
            self.passes.training.end_update()
            self.gathered.after_step()
            step_or_exit(self.worker, self.losses)
            self.follow_own_checkpoint()
        original(*arguments)
        self.validation_due &= not self.updated

    def follow_own_checkpoint(self) -> None:
        """Takes a snapshot, so that a restart does not go back further than Lightning's own would."""
        steps = [getattr(callback, "_last_global_step_saved", 0) for callback in self.trainer.checkpoint_callbacks]
        if max(steps, default=0) > self.own_checkpoint:
            self.own_checkpoint = max(steps)
            self.worker.evaluate(lambda: None)

    def should_validate(self, original: Method, *arguments: Any) -> bool:
        """In a run that an early release began, validation goes on waiting for the end of the update."""
        if self.loop.restarting or self.data.seed is None:
            return bool(original(*arguments))
        self.validation_due |= bool(original(*arguments))
        return self.validation_due and not self.loop._should_accumulate()

    def validate(self, original: Method) -> Any:
        if not self.restored:  # The sanity check.
            return original()
        # A snapshot would lack the gradients that have been accumulated so far.
        with self.passes.validating():
            results = self.worker.evaluate(original, snapshot=self.updated)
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
