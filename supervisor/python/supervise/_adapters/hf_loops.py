"""How a Training enters Trainer's loop in mid-epoch. That depends on how the release has laid the loop out."""

from __future__ import annotations

import inspect
import logging
import os
import sys
import tempfile
from typing import Any

import torch
import transformers

from supervise._adapters.hf_training import Training
from supervise._adapters.hooks import Hooks, Method

EPOCH_ARGUMENTS = ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")
RESUME_ARGUMENTS = ("resume_from_checkpoint", "steps_trained_in_current_epoch", "num_update_steps_per_epoch")


class SplitLoop(Training):
    """From transformers 5.3 on, each part of the loop is a method."""

    @staticmethod
    def require(trainer: Any, hooks: Hooks) -> None:
        hooks.require(trainer, "_init_training_state", "_prepare_for_training", "_run_epoch", "_finalize_training")
        hooks.require(sys.modules["transformers.trainer"], "skip_first_batches")
        run_epoch = transformers.Trainer._run_epoch
        hooks.require_parameters(run_epoch, "train_dataloader", *EPOCH_ARGUMENTS, *RESUME_ARGUMENTS)
        hooks.require_parameters(transformers.Trainer._maybe_log_save_evaluate, "learning_rate")

    def wrap_loop(self) -> None:
        self.hooks.wrap(self.trainer, "_init_training_state", self.init_state)
        self.hooks.wrap(self.trainer, "_run_epoch", self.run_epoch)
        self.hooks.wrap(self.trainer, "_finalize_training", self.finish_before)

    def init_state(self, original: Method, max_steps: int, updates_per_epoch: int, *rest: Any) -> tuple[int, int]:
        trainer = self.trainer
        original(max_steps, updates_per_epoch, *rest)
        # Trainer wants the position before it makes the optimizer, but both come from one restore().
        prepared = trainer._prepare_for_training(max_steps, self.data.loader, None)
        self.hooks.wrap(trainer, "_prepare_for_training", lambda *_: prepared)
        self.restore(max_steps, updates_per_epoch)
        if self.saved is not None:
            # Our loader starts at the right batch by itself.
            self.hooks.wrap(sys.modules["transformers.trainer"], "skip_first_batches", lambda _, loader, *__: loader)
        return self.epoch, 0

    def running_loss(self) -> float:
        return float(getattr(self.trainer, "_tr_loss", 0))

    def run_epoch(self, original: Method, **call: Any) -> None:
        trainer, accumulation = self.trainer, self.trainer.args.gradient_accumulation_steps
        if self.begin_epoch(call["epoch"]):
            trainer._tr_loss.fill_(self.saved_loss)
            passed, (grad_norm, rate) = [call[name] for name in EPOCH_ARGUMENTS], self.to_log
            trainer._maybe_log_save_evaluate(trainer._tr_loss, grad_norm, *passed, learning_rate=rate)
            every = call["num_update_steps_per_epoch"]
            over = self.updates >= every or self.is_told_to_stop()
            if over and self.epoch_ended:
                return
            self.epoch_ended = False
            skipped = (every if over else self.updates) * accumulation
            call.update(resume_from_checkpoint="a snapshot", steps_trained_in_current_epoch=skipped)
        self.data.enter_epoch(self.epoch, self.batches)
        original(**call)


class _StepInEpoch(int):
    """A global step from which Trainer works out that it is at the start of the given epoch."""

    epoch = 0

    def __floordiv__(self, updates_per_epoch: int) -> int:
        return self.epoch

    def __mod__(self, updates_per_epoch: int) -> int:
        return 0


def _is_no_warning_of_an_empty_epoch(record: logging.LogRecord) -> bool:
    return "not to be a single sample" not in str(record.msg)


class SingleLoop(Training):
    """Before 5.3 the loop is one method, whose position is in local variables.

    Its own way of skipping batches miscounts an epoch's last update in most of these releases. So it is told to start
    the epoch from the beginning, and is given a loader that holds only what is left of it.
    """

    @staticmethod
    def require(trainer: Any, hooks: Hooks) -> None:
        hooks.require(trainer, "_inner_training_loop", "_load_callback_state", "_load_best_model")
        hooks.require_parameters(transformers.Trainer._maybe_log_save_evaluate, "tr_loss", "grad_norm", "epoch")

    def wrap_loop(self) -> None:
        trainer, hooks = self.trainer, self.hooks
        source = inspect.getsource(transformers.Trainer._inner_training_loop)
        # Up to 4.51, the size of an epoch's last group of batches is worked out from the number of samples. In 4.46.1,
        # updates also run on from one epoch into the next, and so do not coincide with those groups.
        self.groups_by_samples, self.runs_on = "num_examples %" in source, "total_batched_samples %" in source
        self.data.may_resize = not self.runs_on
        self.loss: Any = 0.0
        self.next_epoch, self.is_over, self.skips_epoch_end, self.was_stopping = 0, False, False, None
        self.folder = hooks.enter_context(tempfile.TemporaryDirectory())
        hooks.wrap(trainer, "_inner_training_loop", self.run_loop)
        hooks.wrap(trainer, "_load_optimizer_and_scheduler", self.load_state)
        hooks.wrap(trainer, "_load_callback_state", self.take_back_state)
        hooks.wrap(trainer, "_load_best_model", self.finish_before)
        hooks.wrap(trainer.callback_handler, "on_train_begin", self.on_train_begin)
        hooks.wrap(trainer.callback_handler, "on_epoch_begin", self.on_epoch_begin)
        hooks.wrap(trainer, "log", self.log)

    def run_loop(self, original: Method, *arguments: Any, **options: Any) -> Any:
        return original(*arguments, **{**options, "resume_from_checkpoint": self.folder})

    def load_state(self, original: Method, folder: str) -> Any:
        """Trainer calls this once it has made the optimizer. It then resumes if the folder holds a state."""
        trainer, args = self.trainer, self.trainer.args
        if folder != self.folder:  # The checkpoint that the script has passed.
            return original(folder)
        loop = next(one.frame for one in inspect.stack(0) if one.function == "_inner_training_loop").f_locals
        self.restore(loop["max_steps"], loop["num_update_steps_per_epoch"])
        self.hooks.wrap(trainer, "_load_rng_state", lambda *_: None)
        if hasattr(trainer, "_load_scaler"):
            self.hooks.wrap(trainer, "_load_scaler", lambda *_: None)
        if self.runs_on and self.data.length(otherwise=sys.maxsize) < args.gradient_accumulation_steps:
            self.data.report_inexact("an epoch is shorter than an update")
        self.state, self.fraction = trainer.state, trainer.state.epoch
        if self.saved is not None:
            # It only has to agree with the arguments, or Trainer would warn.
            intervals = {name: getattr(args, name) for name in ("logging_steps", "eval_steps", "save_steps")}
            stub = transformers.TrainerState(**intervals, train_batch_size=args.train_batch_size)
            stub.save_to_json(os.path.join(self.folder, "trainer_state.json"))
        return None

    def take_back_state(self, original: Method) -> None:
        if not hasattr(self, "state"):
            original()
            return
        self.trainer.state, self.state.epoch = self.state, self.fraction
        self.state.global_step = _StepInEpoch(self.state.global_step)
        self.state.global_step.epoch = self.next_epoch = self.epoch
        return None

    def on_train_begin(self, original: Method, *arguments: Any) -> Any:
        state, accumulation = self.trainer.state, self.trainer.args.gradient_accumulation_steps
        state.global_step = self.trainer._globalstep_last_logged = int(state.global_step)
        # Trainer ends an update with the batch that the loader's length makes the last.
        self.data.hide_from_length(0 if self.runs_on else self.batches // accumulation * accumulation)
        return original(*arguments)

    def running_loss(self) -> float:
        return float(self.loss)

    def on_epoch_begin(self, original: Method, *arguments: Any) -> Any:
        trainer = self.trainer
        trainer.control = original(*arguments)
        self.data.hide_from_length(0)
        self.is_over = self.skips_epoch_end = False
        epoch, self.next_epoch = self.next_epoch, self.next_epoch + 1
        if self.begin_epoch(epoch):
            self.loss = torch.tensor(self.saved_loss, device=trainer.args.device)
            loop = next(one.frame for one in inspect.stack(0) if one.function == "_inner_training_loop").f_locals
            known = {**loop, "tr_loss": self.loss, "grad_norm": self.to_log[0], "learning_rate": self.to_log[1]}
            names = list(inspect.signature(transformers.Trainer._maybe_log_save_evaluate).parameters)[1:]
            rate = {"learning_rate": known[names.pop()]} if names[-1] == "learning_rate" else {}
            trainer._maybe_log_save_evaluate(*(known[name] for name in names), **rate)
            loop["tr_loss"] += self.loss
            self.is_over = self.batches >= self.data.length(otherwise=sys.maxsize) or self.is_told_to_stop()
            self.skips_epoch_end, self.epoch_ended = self.is_over and self.epoch_ended, False
            # If nothing is left of the epoch, Trainer takes the data for empty, and stops.
            self.was_stopping = trainer.control.should_training_stop
            logger = logging.getLogger("transformers.trainer")
            logger.addFilter(_is_no_warning_of_an_empty_epoch)
            self.hooks.callback(logger.removeFilter, _is_no_warning_of_an_empty_epoch)
        self.data.enter_epoch(self.epoch, self.batches)
        return trainer.control

    def get_batch_samples(self, original: Method, batches: Any, count: int, *rest: Any) -> Any:
        """Trainer's `count` is for an epoch that it has run from the start, in batches that were not cut."""
        accumulation, plan = self.trainer.args.gradient_accumulation_steps, self.data.plan
        start, length = self.batches // accumulation * accumulation, self.data.length(otherwise=sys.maxsize)
        size = min(accumulation, length - start)
        if size < accumulation and self.groups_by_samples:
            planned = plan.planned_accumulation if plan else accumulation
            batches_in_last = self.trainer.num_examples(self.data.loader) % planned or planned
            size = min(size, plan.pieces_for(batches_in_last) if plan else batches_in_last)
        count = 0 if self.is_over else max(0, start + size - self.batches)
        samples, items = super().get_batch_samples(original, batches, count, *rest)
        if samples:
            self.was_stopping = None
        if samples and self.batches > start and self.items is not None:  # The rest of the snapshot's group.
            items = type(items)(self.items) if isinstance(items, int) else items.new_tensor(self.items)
        self.items = items
        return samples, items

    def on_step_end(self, original: Method, *arguments: Any) -> Any:
        args = self.trainer.args
        length = self.data.length(otherwise=args.max_steps * args.gradient_accumulation_steps)
        self.trainer.state.epoch = self.epoch + self.batches / length
        return super().on_step_end(original, *arguments)

    def on_epoch_end(self, original: Method, *arguments: Any) -> Any:
        if self.was_stopping is not None:
            self.trainer.control.should_training_stop, self.was_stopping = self.was_stopping, None
        if not self.skips_epoch_end:
            return super().on_epoch_end(original, *arguments)
        self.epoch_ended = True
        return self.trainer.control

    def after_step_or_epoch(self, original: Method, *arguments: Any, **options: Any) -> None:
        self.loss = arguments[0]
        super().after_step_or_epoch(original, *arguments, **options)

    def log(self, original: Method, logs: dict[str, Any], *arguments: Any, **options: Any) -> Any:
        if "train_runtime" in logs:  # The summary, which is the first thing to follow the loop.
            self.finish()
        return original(logs, *arguments, **options)

    def batches_before(self, updates: int) -> int:
        plan = self.data.plan
        if self.runs_on and self.planned_batches is not None:
            return self.planned_batches * (plan.per_fetch if plan else 1)
        return super().batches_before(updates)
