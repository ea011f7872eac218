"""One call of fit() in Lightning 1.2 to 1.9, which is resumed at the start of the epoch in which it died.

The loops of these releases differ too much to be entered in mid-epoch. So a snapshot is taken before each epoch, and
holds what Lightning's own checkpoint would. A resume hands that to Lightning's own code for restoring one.
"""

from __future__ import annotations

import os
import re
from functools import partial
from typing import Any

from supervise._adapters import fingerprints, lightning_state, settings
from supervise._adapters.hooks import Hooks, Method, release_of
from supervise._adapters.lightning_checkpoints import (
    PATHS,
    best_fingerprints,
    carry_over,
    disown_overwritten,
    strategy_of,
)
from supervise._adapters.link import Stateful
from supervise._adapters.model_changes import ModelChanges
from supervise._data.sources import Randomness
from supervise._errors import Error
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout
from supervise._worker import Worker

OLDEST = "1.2"
STRATEGIES = {"SingleDevice", "DataParallel", "DDP", "DDPSpawn"}
# What a ModelCheckpoint needs to go on choosing the best. Its own state has only some of these.
RANKING = (*PATHS, "dirpath", "best_k_models", "best_model_score", "kth_value", "_last_global_step_saved")


def _connector(trainer: Any) -> Any:
    return getattr(trainer, "_checkpoint_connector", None) or trainer.checkpoint_connector


def _name(key: Any) -> str:
    """Up to 1.4, a callback's state is kept under its class."""
    return key if isinstance(key, str) else key.__qualname__


def _loops(loop: Any) -> list[Any]:
    inner = [one for one in vars(loop).values() if hasattr(one, "on_run_start") and hasattr(one, "advance")]
    return [loop, *(each for one in inner for each in _loops(one))]


def _ranking(callback: Any) -> dict[str, Any]:
    def absolute(path: Any) -> Any:  # Hydra may give each start a working directory of its own.
        return os.path.abspath(path) if path and "://" not in str(path) else path

    ranking = {name: getattr(callback, name) for name in RANKING if hasattr(callback, name)}
    ranking.update({name: absolute(ranking[name]) for name in (*PATHS, "dirpath") if name in ranking})
    if "best_k_models" in ranking:
        ranking["best_k_models"] = {absolute(path): score for path, score in ranking["best_k_models"].items()}
    return ranking


def check(trainer: Any, hooks: Hooks) -> None:
    hooks.require_version(OLDEST)
    hooks.require(trainer, "_pre_training_routine")
    hooks.require(_connector(trainer), "dump_checkpoint", "restore_training_state")
    name = type(strategy_of(trainer)).__name__
    if name.replace("Strategy", "").replace("Plugin", "") not in STRATEGIES:
        raise Error(f"the adapter supports one device, DP and DDP, not {name}")


class EpochFit:
    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks) -> None:
        self.trainer, self.worker, self.hooks = trainer, worker, hooks
        # It settles the folder for checkpoints, and before 1.4 loads one that the script has named.
        trainer._pre_training_routine()
        hooks.wrap(trainer, "_pre_training_routine", lambda _: None)
        self.has_loops = release_of(hooks.version) >= (1, 4)
        self.epoch = trainer.current_epoch  # The next to begin.
        self.saved: dict[str, Any] = {}
        self.random_state: dict[str, Any] | None = None  # Set while a resumed run has yet to begin its epoch.
        self.ended_early = self.finished = False
        self.changes = ModelChanges(trainer.lightning_module, trainer.optimizers)
        self.settings = settings.flatten(
            {
                "max_epochs": trainer.max_epochs,
                "max_steps": trainer.max_steps,
                "hparams": trainer.lightning_module.hparams,
            }
        )

    def run(self, train: Method) -> None:
        trainer, worker, hooks = self.trainer, self.worker, self.hooks
        worker.inexact("Lightning 1 goes back to the start of the epoch")
        worker.track("trainer", Stateful(self.state_dict, self.load_state_dict), Layout.RESIZABLE)
        worker.track("model", trainer.lightning_module, Layout.DATA_PARALLEL)
        for index, optimizer in enumerate(trainer.optimizers):
            plain = getattr(optimizer, "_optimizer", optimizer)
            worker.track(f"optimizer-{index}" if index else "optimizer", plain, Layout.DATA_PARALLEL)
        worker.derived_from_step(learning_rate=True)
        worker.restore()
        if self.saved:
            self.random_state = global_state()
            self.start_from_snapshot()
        self.counted = trainer.global_step
        if self.has_loops:
            hooks.wrap(trainer.fit_loop, "on_advance_start", self.begin_epoch)
            hooks.wrap(trainer.fit_loop.epoch_loop, "advance", self.train_batch)
            hooks.wrap(trainer.fit_loop.epoch_loop, "_run_validation", self.validate)
        else:
            hooks.wrap(trainer.train_loop, "on_train_epoch_start", self.begin_epoch)
            hooks.wrap(trainer.train_loop, "run_training_batch", self.train_batch)
            hooks.wrap(trainer, "run_evaluation", self.validate)
        if not (self.ended_early or 0 <= (trainer.max_epochs or -1) <= self.epoch):
            train()
            self.ended_early = trainer.should_stop or 0 <= (trainer.max_steps or -1) <= trainer.global_step
        if trainer.interrupted:  # Lightning has swallowed a KeyboardInterrupt, and the state is that of mid-epoch.
            raise SystemExit(130)
        self.count_steps()
        self.finished = True
        if code := worker.finish():
            raise SystemExit(code)

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        checkpoint = _connector(trainer).dump_checkpoint()
        extras = lightning_state.without_what_is_kept_elsewhere(checkpoint, trainer.lightning_module.state_dict())
        extras["callbacks"] = {_name(key): state for key, state in checkpoint.get("callbacks", {}).items()}
        return {
            # Lightning's own figures assume that it saves just before the end of an epoch.
            "checkpoint": {**extras, "epoch": self.epoch, "global_step": trainer.global_step},
            "loops": trainer.fit_loop.state_dict() if release_of(self.hooks.version) >= (1, 6) else None,
            "generators": Randomness(trainer.train_dataloader).get(own_only=True),
            "rankings": [_ranking(callback) for callback in trainer.checkpoint_callbacks],
            "ended_early": self.ended_early,
            "settings": self.settings,
            "changes": self.changes.save(),
            "data_fingerprint": self.data_fingerprint(),
            "best_fingerprints": best_fingerprints(trainer) if self.finished else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.changes.load(state["changes"])
        self.saved = state

    def data_fingerprint(self) -> str:
        loader = getattr(self.trainer.train_dataloader, "loaders", None)
        return fingerprints.of_data(getattr(loader, "dataset", None), getattr(loader, "sampler", None))

    def start_from_snapshot(self) -> None:
        trainer, connector, saved = self.trainer, _connector(self.trainer), self.saved
        checkpoint = {**connector.dump_checkpoint(), **saved["checkpoint"], "optimizer_states": []}
        checkpoint.pop("loops", None)
        if saved["loops"] is not None:
            checkpoint["loops"] = {"fit_loop": saved["loops"]}
        states = checkpoint["callbacks"]
        if release_of(self.hooks.version) < (1, 5):
            kinds = map(type, trainer.callbacks)
            checkpoint["callbacks"] = {kind: states[_name(kind)] for kind in kinds if _name(kind) in states}
        trainer.lightning_module.on_load_checkpoint(checkpoint)
        if self.has_loops:
            connector._loaded_checkpoint = checkpoint
            connector.restore_datamodule()
            getattr(connector, "restore_callbacks", lambda: None)()
            connector.restore_training_state()
            connector._loaded_checkpoint = {}
            for loop in _loops(trainer.fit_loop):  # It would finish the epoch before, which is over.
                vars(loop)["_restarting" if "_restarting" in vars(loop) else "restarting"] = False
        else:
            if trainer.datamodule is not None:
                trainer.datamodule.on_load_checkpoint(checkpoint)
            connector.restore_training_state(checkpoint)
        for callback, ranking in zip(trainer.checkpoint_callbacks, saved["rankings"]):
            carry_over(trainer, callback, ranking)
            vars(callback).update(ranking)
        disown_overwritten(trainer, self.worker, saved["best_fingerprints"])
        self.epoch, self.ended_early = checkpoint["epoch"], saved["ended_early"]
        changed = settings.changes(saved["settings"], self.settings)
        self.ended_early &= "max_steps" not in changed
        recipe = {name for name, (_, new) in changed.items() if not isinstance(new, str)}
        of_optimizer = filter(re.compile(r"\blr|rate|decay|momentum|warmup").search, recipe)
        settings.report(
            self.worker, changed, dict.fromkeys(of_optimizer, "the optimizer keeps its saved value"), recipe
        )

    def count_steps(self) -> None:
        while self.counted < self.trainer.global_step:
            self.counted += 1
            self.worker.step()

    def begin_epoch(self, original: Method, *arguments: Any) -> Any:
        self.count_steps()
        self.worker.epoch(self.epoch + 1)
        if self.random_state is None:
            self.worker.evaluate(lambda: None)
        else:
            Randomness(self.trainer.train_dataloader).set(self.saved["generators"])
            fingerprints.warn_of_other_data(self.worker, self.saved["data_fingerprint"], self.data_fingerprint())
            set_global_state(self.random_state)
            self.random_state, self.saved = None, {}
        self.epoch += 1
        return original(*arguments)

    def train_batch(self, original: Method, *arguments: Any, **options: Any) -> Any:
        self.count_steps()
        self.worker.heartbeat()
        return original(*arguments, **options)

    def validate(self, original: Method, *arguments: Any, **options: Any) -> Any:
        return self.worker.evaluate(partial(original, *arguments, **options), snapshot=False)
