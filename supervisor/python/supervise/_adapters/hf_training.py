"""One call of transformers' Trainer.train().

A step ends just before Trainer logs, evaluates and saves. A resumed run enters the loop at that very place, with the
same flags pending, so that it evaluates again, draws the same random numbers and ends the epoch as the first would.
"""

from __future__ import annotations

import abc
import contextlib
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import transformers
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

from supervise._adapters import fingerprints, hf_settings, hf_sharding, settings
from supervise._adapters.frozen_base import FrozenBase
from supervise._adapters.gathered import Gathered
from supervise._adapters.hf_data import Data
from supervise._adapters.hf_export import Recipe, keep_tokenizer
from supervise._adapters.hf_extras import load_extras, save_extras
from supervise._adapters.hf_passes import TrainerPasses
from supervise._adapters.hooks import Hooks, Method
from supervise._adapters.link import Stateful, record_metrics, step_or_exit
from supervise._adapters.max_length import IGNORED
from supervise._adapters.model_changes import ModelChanges
from supervise._adapters.optimizer_settings import OptimizerSettings
from supervise._data.plan import planned_ranks
from supervise._errors import Error
from supervise._rescue.loss_graph import is_bare_mean
from supervise._state.arrays import is_a, is_dtensor
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout, unwrap
from supervise._worker import Worker

# The rest of TrainerState follows from the arguments and the rank, which may have changed.
PROGRESS = ["epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"]
PROGRESS += ["best_metric", "best_global_step", "best_model_checkpoint"]
LOSS_COUNTERS = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos", "_initial_global_step")
LOADERS = ("_load_optimizer_and_scheduler", "_load_scaler", "_load_rng_state")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _without_labels(batch: Any) -> Any:
    labels = [name for name in ("labels", "shift_labels") if torch.is_tensor(batch.get(name))]
    return {**batch, **{name: torch.full_like(batch[name], IGNORED) for name in labels}}


class Training(abc.ABC):
    """All that does not depend on the layout of Trainer's loop. hf_loops.py has the rest."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, given_checkpoint: Any) -> None:
        self.trainer, self.worker, self.hooks, self.given_checkpoint = trainer, worker, hooks, given_checkpoint
        self.settings = hf_settings.of_arguments(trainer.args)
        self.data = Data(trainer, worker, hooks)
        self.data_fingerprint = fingerprints.of_data(trainer.train_dataset)
        self.gathered = Gathered(worker)
        self.epoch = self.updates = self.batches = 0  # The last two count within the epoch.
        self.epoch_ended = self.step_ended = self.finished = False
        self.losses: list[Any] = []
        # Of the pass under way: what its samples weigh in a mean, and the factor on its loss.
        self.weight, self.scale, self.summed = 1.0, 1.0, False
        self.tokens: Any = None  # Of the update under way.
        self.to_log: list[Any] = [None, None]  # The last update's gradient norm and learning rate.
        self.items: Any = None  # The tokens in the batches that Trainer has fetched last.
        self.loaded: dict[str, Any] = {}
        self.base: FrozenBase | None = None
        # Of the snapshot or checkpoint to go on from. `saved` is None once its epoch has been entered.
        self.saved: dict[str, Any] | None = None
        self.saved_loss = 0.0
        self.planned_batches: int | None = None
        self.random_state: dict[str, Any] = {}

        hooks.wrap(trainer, "get_batch_samples", self.get_batch_samples)
        hooks.wrap(trainer, "training_step", self.training_step)
        hooks.wrap(trainer, "_maybe_log_save_evaluate", self.after_step_or_epoch)
        hooks.wrap(trainer, "_evaluate", self.evaluate)
        hooks.wrap(trainer.accelerator, "backward", self.backward)
        hooks.wrap(trainer.callback_handler, "on_step_end", self.on_step_end)
        hooks.wrap(trainer.callback_handler, "on_epoch_end", self.on_epoch_end)
        self.wrap_loop()

    @abc.abstractmethod
    def wrap_loop(self) -> None:
        """Makes the loop call restore(), begin_epoch() and finish()."""

    @abc.abstractmethod
    def running_loss(self) -> float:
        """The sum of the losses since Trainer last logged."""

    def track(self) -> None:
        trainer, worker = self.trainer, self.worker
        model = unwrap(trainer.model)
        parts = hf_sharding.parts_to_track(trainer, model)
        tokenizer = getattr(trainer, "processing_class", None)
        archive = keep_tokenizer(tokenizer, worker._native.run_dir(), writes=worker.rank == 0)
        recipe = Recipe(parts["model"], archive)
        if is_a(model, "peft", "PeftModel") and not hf_sharding.is_sharded(trainer):
            self.base = FrozenBase("model", model, recipe.get().get("names", {}).values(), omit=worker._attached)
        self.changes = ModelChanges(model, [trainer.optimizer])
        layout = Layout.RESIZABLE if self.data.resizable else Layout.PER_RANK
        worker.track("trainer", Stateful(self.state_dict, self.load_state_dict), layout)
        parts.update(
            model=self.base or parts["model"], scheduler=trainer.lr_scheduler, scaler=trainer.accelerator.scaler
        )
        for name, part in parts.items():
            if part is not None:
                worker.track(name, part, Layout.DATA_PARALLEL)
        # A plateau scheduler steps after Worker.step(), with the evaluation. A resume does both, so it cannot slip.
        worker._schedulers.clear()

        def describe_model() -> dict[str, Any]:
            return {**recipe.get(), "frozen": self.base.digest()} if self.base else recipe.get()

        def verify_base(saved: dict[str, Any]) -> None:
            if self.base:
                self.base.verify(saved.get("frozen", ""))

        worker.track("pretrained", Stateful(describe_model, verify_base), Layout.RESIZABLE)

    def restore(self, max_steps: int, updates_per_epoch: int) -> None:
        """Call it once Trainer has its optimizer and its scheduler."""
        trainer, worker = self.trainer, self.worker
        self.settings.update(hf_settings.of_model_and_data(trainer, self.data.samples))
        self.optimizer_settings = OptimizerSettings([trainer.optimizer], [trainer.lr_scheduler])
        self.passes = TrainerPasses(trainer, worker, self.hooks, self.data)
        self.track()
        worker.total_steps(max_steps)
        worker.restore()
        if self.loaded:
            self.start_from_snapshot(self.loaded, max_steps)
            self.loaded = {}
        else:
            self.start_from_given_checkpoint(updates_per_epoch)
        self.batches = self.batches_before(self.updates)
        if self.saved is not None:
            self.random_state = global_state()
            self.hooks.assign(trainer.args, ignore_data_skip=False)
            self.hooks.wrap(trainer, "_load_rng_state", lambda *_: None)
        if self.saved:
            self.hooks.assign(trainer.args, eval_on_start=False)

    def batches_before(self, updates: int) -> int:
        return int(updates * self.trainer.args.gradient_accumulation_steps)

    def start_from_snapshot(self, state: dict[str, Any], max_steps: int) -> None:
        """Restores the loop's position. In a snapshot from an early release, `state` has only the key "json"."""
        trainer, args = self.trainer, self.trainer.args
        self.saved = saved = json.loads(state["json"])
        self.epoch, self.updates, self.epoch_ended = saved["position"]
        self.to_log, self.saved_loss = saved.get("to_log", self.to_log), saved["loss"]
        self.planned_batches, self.items = saved.get("group", (None, None))
        trainer.model.train(saved.get("training", True))  # TRL tells by this which metrics are due to be logged.
        vars(trainer.state).update(saved["progress"])
        if (best := trainer.state.best_model_checkpoint) and not os.path.isdir(best):
            # Hydra may give each start a working directory of its own.
            trainer.state.best_model_checkpoint = os.path.join(saved.get("directory", ""), best)
        if self.worker.superseded and saved.get("best_fingerprint") not in (None, "", self.best_fingerprint()):
            raise Error(f"this Trainer has finished, but {fingerprints.OVERWRITTEN}", "then start over with --fresh")
        fingerprints.warn_of_other_data(self.worker, saved.get("data_fingerprint", ""), self.data_fingerprint)
        load_extras(trainer, state.get("extras", {}))
        self.gathered.load(state.get("gathered", {}))
        self.data.batch_knob.load_state_dict(saved.get("kind_of_loss", {}))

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
        hf_sharding.load_own_checkpoint(trainer, folder)
        for load in filter(partial(hasattr, trainer), LOADERS):
            getattr(trainer, load)(folder)
        vars(trainer.state).update({name: getattr(state, name) for name in PROGRESS if hasattr(state, name)})
        if trainer.args.restore_callback_states_from_checkpoint:
            own, trainer.state = trainer.state, state
            trainer._load_callback_state()
            trainer.state = own
        self.epoch, self.updates = divmod(state.global_step, updates_per_epoch)
        self.updates *= not trainer.args.ignore_data_skip
        self.saved = {}

    def callbacks(self) -> list[Any]:
        return [one for one in self.trainer.callback_handler.callbacks if isinstance(one, ExportableState)]

    def state_dict(self) -> dict[str, Any]:
        trainer = self.trainer
        state = {
            "position": [self.epoch, self.updates, self.epoch_ended],
            "progress": {name: getattr(trainer.state, name) for name in PROGRESS if hasattr(trainer.state, name)},
            "max_steps": trainer.state.max_steps,
            "control": vars(trainer.control),
            "callbacks": [[type(one).__name__, one.state().get("attributes", {})] for one in self.callbacks()],
            "loss": self.running_loss(),
            "group": [self.batches // (self.data.plan.per_fetch if self.data.plan else 1), self.items],
            "tallies": {name: getattr(trainer, name) for name in LOSS_COUNTERS if hasattr(trainer, name)},
            "to_log": self.to_log,
            "training": trainer.model.training,
            "eval_loaders": list(getattr(trainer, "_eval_dataloaders", ())),
            "directory": os.getcwd(),
            "settings": self.settings,
            "data_fingerprint": self.data_fingerprint,
            "kind_of_loss": self.data.batch_knob.state_dict(),
            "best_fingerprint": self.best_fingerprint() if self.finished else "",
        }
        return {
            # Trainer's own checkpoints hold these as JSON too, and a long log is far quicker to save that way.
            "json": json.dumps(state, default=_plain),
            "data": self.data.state_dict(self.batches),
            "extras": save_extras(trainer, self.data.report_inexact),
            "optimizer": self.optimizer_settings.given,
            "changes": self.changes.save(),
            "gathered": self.gathered.save(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.changes.load(state.get("changes"))
        self.loaded = state

    def best_fingerprint(self) -> str:
        needed = self.trainer.args.load_best_model_at_end
        return fingerprints.of_checkpoint(self.trainer.state.best_model_checkpoint) if needed else ""

    def load_what_training_resets(self, saved: dict[str, Any]) -> None:
        trainer = self.trainer
        vars(trainer.control).update(saved["control"])
        if saved["progress"]["global_step"] >= saved["max_steps"]:
            trainer.control.should_training_stop = False  # The run may have been made longer.
        # Newer releases divide the total loss by the steps since this one. Our total is that of all attempts.
        vars(trainer).update({"_initial_global_step": 0, **saved["tallies"]})
        for callback in self.callbacks():
            if found := next((one for one in saved["callbacks"] if one[0] == type(callback).__name__), None):
                saved["callbacks"].remove(found)
                vars(callback).update(found[1])

    def begin_epoch(self, epoch: int) -> bool:
        """Returns whether the run resumes in it. The caller must then do the logging and evaluation that are due."""
        trainer, saved, self.saved, self.epoch = self.trainer, self.saved, None, epoch
        self.worker.epoch(epoch + 1)
        self.gathered.begin(unwrap(trainer.model), [trainer, *trainer.callback_handler.callbacks], also=[trainer.state])
        if saved is None:
            self.updates, self.batches, self.epoch_ended = 0, 0, False
            return False
        if saved:
            self.load_what_training_resets(saved)
        trainer.control.should_training_stop |= trainer.state.global_step >= trainer.state.max_steps
        set_global_state(self.random_state)
        return True

    def is_told_to_stop(self) -> bool:
        return bool(self.trainer.control.should_epoch_stop or self.trainer.control.should_training_stop)

    def get_batch_samples(self, original: Method, batches: Iterator[Any], count: int, *rest: Any) -> Any:
        """Trainer also counts the tokens of these batches, and those of a filler must not count."""
        plan, fetched, batches = self.data.plan, [], map(self.passes.max_length.shorten, batches)
        if plan is None or not plan.is_remedy:
            return original(batches, count, *rest)

        def to_count() -> Iterator[Any]:
            for index, batch in enumerate(batches, self.batches):
                fetched.append(batch)
                yield batch if plan.pieces[index].share else _without_labels(batch)

        items = original(to_count(), count, *rest)[1]
        return fetched, items

    def is_summed(self, items: Any) -> bool:
        """Whether Trainer takes the loss to be divided by the tokens of the whole update, and so leaves it as it is."""
        trainer = self.trainer
        if hasattr(transformers.Trainer, "loss_is_scaled_for_ga") and trainer.loss_is_scaled_for_ga is not None:
            return bool(trainer.loss_is_scaled_for_ga)
        return trainer.compute_loss_func is not None or (items is not None and trainer.model_accepts_loss_kwargs)

    def training_step(self, original: Method, model: Any, inputs: Any, *rest: Any, **options: Any) -> Any:
        trainer, plan, piece = self.trainer, self.data.plan, self.data.piece(self.batches)
        self.data.batch_knob.watch_counters(self.gathered.integers)
        self.tokens = rest[0] if rest else options.get("num_items_in_batch")
        self.summed = self.is_summed(self.tokens)
        if self.passes.skips_batch():
            self.batches += 1
            self.losses.append(torch.zeros((), device=trainer.args.device))
            return self.losses[-1]
        if piece and piece.share and self.data.samples is not None:
            self.worker._trace.samples(piece.samples)
        weight = plan.scale(self.batches) if plan is not None and plan.is_remedy else 1.0

        def run(batch: Any, share: float, _: bool) -> Any:
            self.weight = weight * share
            loss = original(model, batch, *rest, **options)
            return loss if self.scale == 1 else loss * self.scale

        with contextlib.ExitStack() as undo:
            if plan is not None and plan.is_remedy:
                # Each release divides the loss in a way of its own, so it is shown the accumulation that was planned.
                planned = undo.enter_context(self.hooks.nested())
                planned.assign(trainer.args, gradient_accumulation_steps=plan.planned_accumulation)
                if pieces := getattr(trainer, "current_gradient_accumulation_steps", None):
                    left = plan.planned_length - self.updates * plan.planned_accumulation
                    batches = (
                        pieces // plan.per_fetch if plan.ranks_as_planned else min(plan.planned_accumulation, left)
                    )
                    planned.assign(trainer, current_gradient_accumulation_steps=batches)
            self.losses.append(self.passes.train(model, inputs, piece, run))
        self.batches += 1
        return self.losses[-1]

    def backward(self, original: Method, loss: Any, **options: Any) -> None:
        samples = self.passes.before_backward(loss)
        # A model such as BERT or T5 accepts the update's number of tokens, but ignores it and returns a mean.
        summed = self.summed and not is_bare_mean(loss, factors=(1, self.worker.ranks))
        self.scale = float(self.weight > 0) if summed else self.weight
        if self.summed and not summed:
            self.scale *= self.missing_ranks_factor()
        if piece := self.data.piece(self.batches):
            self.data.batch_knob.on_backward(
                loss, samples if piece.share else 0, summed=summed, tokens=self.tokens, is_cut=self.passes.is_cut
            )
        original(loss if self.scale == 1 else loss * self.scale, **options)

    def missing_ranks_factor(self) -> float:
        """Trainer multiplies what it takes for a sum by the number of ranks. A mean must get the planned number."""
        ranks, plan = self.worker.ranks, self.data.plan
        multiplies = ranks == 1 or getattr(self.trainer.args, "average_tokens_across_devices", False)
        return planned_ranks(ranks) / ranks if multiplies and plan is not None and not plan.ranks_as_planned else 1

    def on_step_end(self, original: Method, *arguments: Any) -> Any:
        self.passes.end_update()
        self.updates += 1
        self.step_ended = True
        return original(*arguments)

    def on_epoch_end(self, original: Method, *arguments: Any) -> Any:
        self.epoch_ended = True
        return original(*arguments)

    def after_step_or_epoch(self, original: Method, *arguments: Any, **options: Any) -> None:
        if self.step_ended:
            norm = arguments[1].full_tensor() if is_dtensor(arguments[1]) else arguments[1]  # All ranks come here.
            self.step_ended, self.to_log = False, [norm, options.get("learning_rate")]
            self.gathered.after_step()
            step_or_exit(self.worker, self.losses)
        if self.trainer.control.should_save and not self.losses:
            self.worker.evaluate(lambda: None)  # A restart must not go back further than Trainer's own would.
        original(*arguments, **options)

    def evaluate(self, original: Method, *arguments: Any, **options: Any) -> Any:
        # Old releases may end an epoch in the middle of an update, whose gradients a snapshot would lack.
        with self.passes.evaluating():
            metrics = self.worker.evaluate(partial(original, *arguments, **options), snapshot=not self.losses)
        record_metrics(self.worker, metrics)
        return metrics

    def finish(self) -> None:
        finished, self.finished = self.finished, True
        if not finished and (code := self.worker.finish()):
            raise SystemExit(code)

    def finish_before(self, original: Method, *arguments: Any) -> Any:
        """The last snapshot must come before load_best_model_at_end replaces the weights."""
        self.finish()
        return original(*arguments)
