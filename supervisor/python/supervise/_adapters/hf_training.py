"""One call of transformers' Trainer.train().

A step ends just before Trainer logs, evaluates and saves. A resumed run enters the loop at that very place, with the
same flags pending, so that it evaluates again, draws the same random numbers and ends the epoch as the first would.
"""

import json
import os
import sys
from functools import partial
from typing import Any

import torch
import transformers
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

from supervise._adapters import hf_settings, settings
from supervise._adapters.hf_data import Data
from supervise._adapters.hf_export import Recipe
from supervise._adapters.hf_extras import load_extras, save_extras
from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.link import Stateful, join, record_metrics, stage_name, step_or_exit
from supervise._adapters.optimizer_settings import OptimizerSettings
from supervise._errors import Error
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout, unwrap
from supervise._worker import Worker

TESTED, OLDEST, NEWEST = "5.9", "5.0", "5.27"
# The rest of TrainerState follows from the arguments and the rank, which may have changed.
PROGRESS = ["epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"]
PROGRESS += ["best_metric", "best_global_step", "best_model_checkpoint"]
LOSS_COUNTERS = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos", "_initial_global_step")
EPOCH_ARGUMENTS = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
RESUME_ARGUMENTS = ("resume_from_checkpoint", "steps_trained_in_current_epoch", "num_update_steps_per_epoch")
LOADERS = ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_scaler", "_load_rng_state")


def attach(trainer: Any, worker: Worker | None) -> None:
    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"attach() takes a transformers.Trainer, not a {type(trainer).__name__}")
    hooks = Hooks("transformers", TESTED)
    # Also what only a resume needs, so that a release which lacks it is refused before any training.
    hooks.require(trainer, "_init_training_state", "_prepare_for_training", "_run_epoch", "_finalize_training")
    hooks.require(trainer, *LOADERS)
    hooks.require(sys.modules["transformers.trainer"], "skip_first_batches")
    hooks.require_parameters(transformers.Trainer._run_epoch, "train_dataloader", *EPOCH_ARGUMENTS, *RESUME_ARGUMENTS)
    hooks.require_parameters(transformers.Trainer._maybe_log_save_evaluate, "learning_rate")
    hooks.check_version(OLDEST, NEWEST)
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or getattr(trainer.accelerator, "parallelism_config", 0):
        raise Error("attach() supports data parallelism only, not DeepSpeed, FSDP or tensor parallelism", DO_WITHOUT)
    if "train" in vars(trainer):
        raise RuntimeError("this Trainer is attached already")
    train = trainer.train

    def supervised_train(resume_from_checkpoint: Any = None, trial: Any = None, *arguments: Any, **options: Any) -> Any:
        if trial is not None:  # A search draws other settings in each start, and abandons trials halfway.
            return train(resume_from_checkpoint, trial, *arguments, **options)
        args, hint = trainer.args, "on CPUs, set use_cpu=True"
        stage = stage_name(trainer.model, args.output_dir)
        with join(worker, args.process_index, args.world_size, hint, stage) as joined, hooks:
            Training(trainer, joined, hooks, resume_from_checkpoint)
            return train(None, None, *arguments, **options)

    trainer.train = supervised_train


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Training:
    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, given_checkpoint: Any) -> None:
        self.trainer, self.worker, self.hooks, self.given_checkpoint = trainer, worker, hooks, given_checkpoint
        self.settings = hf_settings.of_arguments(trainer.args)
        self.data = Data(trainer, worker, hooks)
        self.epoch = self.updates = self.batches = 0  # The last two count within the epoch.
        self.epoch_ended = self.step_ended = False
        self.losses: list[Any] = []
        self.scale, self.summed = 1.0, False
        self.to_log: list[Any] = [None, None]  # The last update's gradient norm and learning rate.
        self.loaded: dict[str, Any] = {}
        self.saved: dict[str, Any] | None = None
        self.random_state: dict[str, Any] = {}

        hooks.wrap(trainer, "_init_training_state", self.restore)
        hooks.wrap(trainer, "_run_epoch", self.run_epoch)
        hooks.wrap(trainer, "get_batch_samples", self.get_batch_samples)
        hooks.wrap(trainer, "training_step", self.training_step)
        hooks.wrap(trainer, "_maybe_log_save_evaluate", self.after_step_or_epoch)
        hooks.wrap(trainer, "_evaluate", self.evaluate)
        hooks.wrap(trainer, "_finalize_training", self.finish)
        hooks.wrap(trainer.accelerator, "backward", self.backward)
        hooks.wrap(trainer.callback_handler, "on_step_end", self.on_step_end)
        hooks.wrap(trainer.callback_handler, "on_epoch_end", self.on_epoch_end)

    def restore(self, original: Method, max_steps: int, updates_per_epoch: int, *rest: Any) -> tuple[int, int]:
        trainer, worker = self.trainer, self.worker
        original(max_steps, updates_per_epoch, *rest)
        # Trainer wants the position before it makes the optimizer, but both come from one restore().
        prepared = trainer._prepare_for_training(max_steps, self.data.loader, None)
        self.hooks.wrap(trainer, "_prepare_for_training", lambda *_: prepared)
        parts = {"model": trainer.model, "optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler}
        for name, part in (parts | {"scaler": trainer.accelerator.scaler}).items():
            if part is not None:
                worker.track(name, part, Layout.DATA_PARALLEL)
        self.settings |= hf_settings.of_model_and_data(trainer, self.data.samples)
        self.optimizer_settings = OptimizerSettings([trainer.optimizer], [trainer.lr_scheduler])
        worker.track("pretrained", Stateful(Recipe(unwrap(trainer.model)).get, lambda _: None), Layout.RESIZABLE)
        layout = Layout.RESIZABLE if self.data.resizable else Layout.PER_RANK
        worker.track("trainer", Stateful(self.state_dict, partial(setattr, self, "loaded")), layout)
        worker.total_steps(max_steps)
        worker.restore()
        if self.loaded:
            self.start_from_snapshot(self.loaded, max_steps)
            self.loaded = {}
        else:
            self.start_from_given_checkpoint(updates_per_epoch)
        if self.saved is not None:
            self.random_state = global_state()
            self.hooks.assign(trainer.args, eval_on_start=False)
            self.hooks.wrap(trainer, "_load_rng_state", lambda *_: None)
            # Our loader starts at the right batch by itself.
            self.hooks.wrap(sys.modules["transformers.trainer"], "skip_first_batches", lambda _, loader, *__: loader)
        self.hooks.assign(trainer.args, ignore_data_skip=False)
        return self.epoch, 0

    def start_from_snapshot(self, state: dict[str, Any], max_steps: int) -> None:
        """Restores the loop's position. In a snapshot from an early release, `state` has only the key "json"."""
        trainer, args = self.trainer, self.trainer.args
        self.saved = saved = json.loads(state["json"])
        self.epoch, self.updates, self.epoch_ended = saved["position"]
        self.to_log = saved.get("to_log", self.to_log)
        trainer.model.train(saved.get("training", True))  # TRL tells by this which metrics are due to be logged.
        vars(trainer.state).update(saved["progress"])
        if (best := trainer.state.best_model_checkpoint) and not os.path.isdir(best):
            # Hydra may give each start a working directory of its own.
            trainer.state.best_model_checkpoint = os.path.join(saved.get("directory", ""), best)
        load_extras(trainer, state.get("extras", {}))

        changed = settings.changes(saved.get("settings", self.settings), self.settings)
        then = state.get("optimizer") or self.optimizer_settings.as_loaded()
        reshaped = saved["max_steps"] != max_steps or any(name.startswith(("warmup", "lr_")) for name in changed)
        hf_settings.report(self.worker, changed, self.optimizer_settings.apply(then, schedule_changed=reshaped))

        random_state = global_state()
        for name in saved.get("eval_loaders", ()):  # Persistent workers draw their seed in the first evaluation only.
            if args.dataloader_persistent_workers:
                loader = trainer.get_eval_dataloader(None if name == "eval" else name)
                iter(getattr(loader, "base_dataloader", loader))
        set_global_state(random_state)
        seed = args.seed if args.data_seed is None else args.data_seed
        self.data.load_state_dict(state.get("data", {"seed": seed}))

    def start_from_given_checkpoint(self, updates_per_epoch: int) -> None:
        """Loads the checkpoint that the script passed to train(). It is used only until the run has a snapshot."""
        trainer, folder = self.trainer, self.given_checkpoint
        if folder is True:
            folder = os.path.isdir(trainer.args.output_dir) and get_last_checkpoint(trainer.args.output_dir)
        if not folder:
            return
        state = transformers.TrainerState.load_from_json(os.path.join(folder, "trainer_state.json"))
        for load in LOADERS:
            getattr(trainer, load)(folder)
        vars(trainer.state).update({name: getattr(state, name) for name in PROGRESS})
        self.epoch, self.updates = divmod(state.global_step, updates_per_epoch)
        self.saved = {}

    def callbacks(self) -> list[Any]:
        return [one for one in self.trainer.callback_handler.callbacks if isinstance(one, ExportableState)]

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        state = {
            "position": [self.epoch, self.updates, self.epoch_ended],
            "progress": {name: getattr(trainer.state, name) for name in PROGRESS},
            "max_steps": trainer.state.max_steps,
            "control": vars(trainer.control),
            "callbacks": [[type(one).__name__, one.state().get("attributes", {})] for one in self.callbacks()],
            "loss": float(getattr(trainer, "_tr_loss", 0)),
            "tallies": {name: getattr(trainer, name) for name in LOSS_COUNTERS if hasattr(trainer, name)},
            "to_log": self.to_log,
            "training": trainer.model.training,
            "eval_loaders": list(getattr(trainer, "_eval_dataloaders", ())),
            "directory": os.getcwd(),
            "settings": self.settings,
        }
        return {
            # Trainer's own checkpoints hold these as JSON too, and a long log is far quicker to save that way.
            "json": json.dumps(state, default=_plain),
            "data": self.data.state_dict(self.batches),
            "extras": save_extras(trainer, self.data.report_inexact),
            "optimizer": self.optimizer_settings.given,
        }

    def load_what_training_resets(self, saved: dict[str, Any]) -> None:
        trainer = self.trainer
        vars(trainer.control).update(saved["control"])
        if saved["progress"]["global_step"] >= saved["max_steps"]:
            trainer.control.should_training_stop = False  # The run may have been made longer.
        # Newer releases divide the total loss by the steps since this one. Our total is that of all attempts.
        vars(trainer).update({"_initial_global_step": 0} | saved["tallies"])
        trainer._tr_loss.fill_(saved["loss"])
        for callback in self.callbacks():
            if found := next((one for one in saved["callbacks"] if one[0] == type(callback).__name__), None):
                saved["callbacks"].remove(found)
                vars(callback).update(found[1])

    def run_epoch(self, original: Method, **call: Any) -> None:
        trainer, saved, self.saved = self.trainer, self.saved, None
        self.epoch = call["epoch"]
        self.worker.epoch(self.epoch + 1)
        if saved is None:
            self.updates, self.epoch_ended = 0, False
        else:
            if saved:
                self.load_what_training_resets(saved)
            trainer.control.should_training_stop |= trainer.state.global_step >= trainer.state.max_steps
            set_global_state(self.random_state)
            passed, (grad_norm, rate) = [call[name] for name in EPOCH_ARGUMENTS], self.to_log
            trainer._maybe_log_save_evaluate(trainer._tr_loss, grad_norm, *passed, learning_rate=rate)
            every = call["num_update_steps_per_epoch"]
            over = self.updates >= every or trainer.control.should_epoch_stop or trainer.control.should_training_stop
            if over and self.epoch_ended:
                return
            self.epoch_ended = False
            skipped = (every if over else self.updates) * trainer.args.gradient_accumulation_steps
            call |= {"resume_from_checkpoint": "a snapshot", "steps_trained_in_current_epoch": skipped}
        self.batches = self.updates * trainer.args.gradient_accumulation_steps
        call["train_dataloader"] = self.data.enter_epoch(call["train_dataloader"], self.epoch, self.batches)
        original(**call)

    def get_batch_samples(self, original: Method, *arguments: Any) -> Any:
        with Hooks("transformers", TESTED) as hooks:  # Evaluation counts items too.
            hooks.wrap(self.trainer, "_get_num_items_in_batch", self.count_items)
            return original(*arguments)

    def count_items(self, original: Method, batches: list[Any], *rest: Any) -> Any:
        """The tokens of a filler do not count."""
        counted = list(batches)
        for index, batch in enumerate(batches):
            if (piece := self.data.piece(self.batches + index)) and piece.share == 0:
                labels = [name for name in ("labels", "shift_labels") if torch.is_tensor(batch.get(name))]
                counted[index] = {**batch, **{name: torch.full_like(batch[name], -100) for name in labels}}
        return original(counted, *rest)

    def is_summed(self, items: Any) -> bool:
        """Whether Trainer takes the loss to be divided by the tokens of the whole update, and so leaves it as it is."""
        trainer = self.trainer
        if hasattr(transformers.Trainer, "loss_is_scaled_for_ga") and trainer.loss_is_scaled_for_ga is not None:
            return bool(trainer.loss_is_scaled_for_ga)
        return trainer.compute_loss_func is not None or (items is not None and trainer.model_accepts_loss_kwargs)

    def training_step(self, original: Method, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        trainer, plan, piece = self.trainer, self.data.plan, self.data.piece(self.batches)
        self.summed = self.is_summed(num_items_in_batch)
        if piece and piece.share:
            self.worker._trace.samples(piece.samples)
        if plan is not None and plan.is_remedy:
            self.scale = plan.scale(self.batches)
            if not self.summed:
                planned = min(plan.planned_accumulation, plan.planned_length - self.updates * plan.planned_accumulation)
                self.scale *= trainer.current_gradient_accumulation_steps / planned
            else:
                self.scale = float(self.scale > 0)
        self.losses.append(original(model, inputs, num_items_in_batch) * self.scale)
        self.batches += 1
        return self.losses[-1]

    def backward(self, original: Method, loss: Any, **options: Any) -> None:
        if piece := self.data.piece(self.batches):
            self.data.batch_knob.on_backward(loss, piece, summed=self.summed)
        original(loss if self.scale == 1 else loss * self.scale, **options)

    def on_step_end(self, original: Method, *arguments: Any) -> Any:
        self.updates += 1
        self.step_ended = True
        return original(*arguments)

    def on_epoch_end(self, original: Method, *arguments: Any) -> Any:
        self.epoch_ended = True
        return original(*arguments)

    def after_step_or_epoch(self, original: Method, *arguments: Any, **options: Any) -> None:
        if self.step_ended:
            self.step_ended, self.to_log = False, [arguments[1], options.get("learning_rate")]
            step_or_exit(self.worker, self.losses)
        original(*arguments, **options)

    def evaluate(self, original: Method, *arguments: Any, **options: Any) -> Any:
        metrics = self.worker.evaluate(partial(original, *arguments, **options))
        record_metrics(self.worker, metrics)
        return metrics

    def finish(self, original: Method, *arguments: Any) -> Any:
        # Before load_best_model_at_end replaces the weights of the last step.
        if code := self.worker.finish():
            raise SystemExit(code)
        return original(*arguments)
