"""What a Lightning run holds besides its weights and optimizers."""

from __future__ import annotations

import contextlib
import functools
import io
import math
import pickle
from typing import Any

from supervise._adapters.hooks import Hooks
from supervise._state.arrays import is_tensor, local_of
from supervise._state.kinds import tracked_parts
from supervise._state.tracking import Layout, Tracked
from supervise._state.tree import Flat

# Tracked by themselves, or given again by the program.
KEPT_ELSEWHERE = ("optimizer_states", "loops", "epoch", "global_step", "hparams_name", "hparams_type")
LOG_OPTIONS = ("fx", "name", "prog_bar", "logger", "on_step", "on_epoch", "enable_graph", "add_dataloader_idx")


def require_what_a_resume_needs(trainer: Any, hooks: Hooks) -> None:
    """A release that lacks any of it is refused before it has trained, rather than at its first resume."""
    fit_loop, loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    hooks.require(fit_loop, "advance", "on_advance_start", "on_advance_end", "_combined_loader", "epoch_progress")
    hooks.require(
        loop, "_on_before_fetch", "_on_after_fetch", "_results", "automatic_optimization", "manual_optimization"
    )
    hooks.require(loop.batch_progress.current, "ready", "completed")
    hooks.require(trainer._logger_connector, "_callback_metrics", "should_reset_tensors")
    restorers = ("datamodule", "callbacks", "precision_plugin_state", "lr_schedulers")
    hooks.require(trainer._checkpoint_connector, "_loaded_checkpoint", *(f"restore_{name}" for name in restorers))
    hooks.require_parameters(loop._results.log, *LOG_OPTIONS, "sync_dist_fn", "rank_zero_only")


class Extras:
    """Schedulers, callbacks, the data module, the loss scaler, and whatever on_save_checkpoint() hooks add."""

    def __init__(self, trainer: Any, hooks: Hooks) -> None:
        self._trainer, self._hooks = trainer, hooks

    @functools.cached_property
    def _model(self) -> Tracked:
        return tracked_parts("model", self._trainer.lightning_module, Layout.DATA_PARALLEL)[0]

    @functools.cached_property
    def _is_sharded(self) -> bool:
        optimizers = (tracked_parts("optimizer", one, Layout.DATA_PARALLEL)[0] for one in self._trainer.optimizers)
        return self._model.is_sharded or any(one.is_sharded for one in optimizers)

    def _checkpoint(self) -> dict[str, Any]:
        """What Lightning would save. Of sharded state it gets only this rank's part, or it would gather the rest."""
        with self._hooks.nested() as hooks:
            if self._is_sharded:
                hooks.wrap(self._trainer.strategy, "lightning_module_state_dict", lambda _: self._model.get())
                hooks.wrap(self._trainer.strategy, "optimizer_state", lambda *_: {"state": {}, "param_groups": []})
            checkpoint: dict[str, Any] = self._trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        return checkpoint

    def save(self) -> dict[str, Any]:
        return without_what_is_kept_elsewhere(self._checkpoint(), self._model.get())

    def load(self, extras: dict[str, Any]) -> None:
        connector = self._trainer._checkpoint_connector
        connector._loaded_checkpoint = checkpoint = {**self._checkpoint(), **extras}
        self._trainer.lightning_module.on_load_checkpoint(checkpoint)
        connector.restore_datamodule()
        connector.restore_callbacks()
        connector.restore_precision_plugin_state()
        connector.restore_lr_schedulers()
        connector._loaded_checkpoint = {}


def without_what_is_kept_elsewhere(checkpoint: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    own = {local_of(value).data_ptr() for value in weights.values() if is_tensor(value)}
    # Weight averaging puts other weights in their place.
    if all(
        local_of(value).data_ptr() in own for value in checkpoint.get("state_dict", {}).values() if is_tensor(value)
    ):
        checkpoint.pop("state_dict", None)
    rebuilt = ("hyper_parameters", *KEPT_ELSEWHERE)
    return {name: value for name, value in checkpoint.items() if name.replace("datamodule_", "", 1) not in rebuilt}


class Constants:
    """The objects that on_save_checkpoint() adds for later use, such as the normaliser of a data set.

    A snapshot holds no pickle. But each start makes these again, so they can be left out for as long as training has
    not changed them. Their pickles only serve to tell that. Parts of the model may change, since they are restored.
    """

    def __init__(self, model: Any) -> None:
        self._parts = set(map(id, model.modules()))
        self._first: dict[str, bytes] | None = None

    def left_out_of(self, extras: dict[str, Any]) -> dict[str, Any]:
        if self._first is None:
            self._first = {}
            for name in filter(lambda name: not _is_plain(extras[name]), extras):
                with contextlib.suppress(pickle.PicklingError, AttributeError, TypeError):
                    self._first[name] = self._pickled(extras[name])
        first = self._first
        return {name: one for name, one in extras.items() if name not in first or self._pickled(one) != first[name]}

    def _pickled(self, value: Any) -> bytes:
        parts, file = self._parts, io.BytesIO()

        class Pickler(pickle.Pickler):
            def persistent_id(self, one: Any) -> int | None:
                return id(one) if id(one) in parts else None

        Pickler(file).dump(value)
        return file.getvalue()


def _is_plain(value: Any) -> bool:
    try:
        Flat(value, "")
    except TypeError:
        return False
    return True


def save_progress(trainer: Any) -> dict[str, Any]:
    counters = trainer.fit_loop.state_dict()
    del counters["state_dict"]  # The state of loaders that have read ahead.
    return {"counters": counters, "accumulation": trainer.accumulate_grad_batches, "should_stop": trainer.should_stop}


def end_restart(loop: Any) -> None:
    loop._restarting = False
    getattr(loop, "on_iteration_done", lambda: None)()  # From 2.5 on there are more flags.


def load_progress(trainer: Any, saved: dict[str, Any]) -> None:
    fit_loop, loop = trainer.fit_loop, trainer.fit_loop.epoch_loop
    fit_loop.load_state_dict(saved["counters"])
    # Lightning's own idea of a restart is what replays data.
    for each in (fit_loop, loop, loop.val_loop, loop.automatic_optimization, loop.manual_optimization):
        end_restart(each)
    trainer.should_stop = saved["should_stop"]


def rescale_progress(trainer: Any, saved_accumulation: int) -> None:
    """Lightning counts batches, and an update may now be cut into another number of them."""
    fit_loop, progress = trainer.fit_loop, trainer.fit_loop.epoch_loop.batch_progress
    if trainer.accumulate_grad_batches != saved_accumulation:
        for tracker, maximum in ((progress.current, fit_loop.max_batches), (progress.total, 2**63)):
            batches = min(math.ceil(tracker.ready / saved_accumulation) * trainer.accumulate_grad_batches, maximum)
            tracker.ready = tracker.started = tracker.processed = tracker.completed = batches


def save_logged(trainer: Any) -> dict[str, Any]:
    """Schedulers and callbacks monitor these: the latest value of each metric, and the sums of this epoch so far."""
    sums, objects = [], []
    for metric in trainer.fit_loop.epoch_loop._results.values():
        meta = metric.meta
        if not meta.on_epoch or metric.has_reset or meta.sync.group is not None:
            continue
        options = {name: getattr(meta, name) for name in LOG_OPTIONS}
        options.update(reduce_fx=meta.reduce_fx.__name__)
        options.update(sync_dist=meta.sync.should, rank_zero_only=meta.sync.rank_zero_only)
        if metric.is_tensor:
            sums.append((options, {name: getattr(metric, name) for name in metric._defaults}))
        elif meta.metric_attribute:
            # An object of torchmetrics holds its own sums. Lightning computes and resets it only if it was logged.
            objects.append({**options, "metric_attribute": meta.metric_attribute})
    latest = {name: value for name, value in trainer._logger_connector._callback_metrics.items() if is_tensor(value)}
    return {"sums": sums, "objects": objects, "latest": latest}


def load_logged(trainer: Any, saved: dict[str, Any]) -> None:
    results = trainer.fit_loop.epoch_loop._results
    results.clear()
    for options, sums in saved["sums"]:
        results.log(**options, value=sums["value"], batch_size=1, sync_dist_fn=trainer.strategy.reduce)
        vars(results[f"{options['fx']}.{options['name']}"]).update(sums)
    modules = dict(trainer.lightning_module.named_modules())
    for options in saved.get("objects", ()):
        if (metric := modules.get(options["metric_attribute"])) is not None:
            results.log(**options, value=metric, batch_size=1, sync_dist_fn=trainer.strategy.reduce)
    trainer._logger_connector._callback_metrics.update(saved["latest"])
