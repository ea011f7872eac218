"""One call of transformers' Trainer.train().

A step ends just before Trainer logs, evaluates and saves. A resumed run enters the loop at that very place, with the
same flags pending, so that it evaluates again, draws the same random numbers and ends the epoch as the first would.
"""

import json
import os
from functools import partial
from typing import Any

import torch
import transformers
from accelerate.data_loader import BatchSamplerShard, DataLoaderShard
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import get_last_checkpoint

from supervise._adapters.hf_export import recipe_for
from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.link import Limit, Pair, join, record_metrics, step_or_exit
from supervise._data.loading import exact_loader, limit_workers
from supervise._data.plan import Plan, divide_up, planned_ranks, spread, warn_if_not_as_planned
from supervise._errors import Error
from supervise._state.generators import global_state, set_global_state
from supervise._state.tracking import Layout, unwrap
from supervise._worker import Worker

TESTED = "5.9"
# The rest of TrainerState follows from the arguments and the rank, which may have changed.
PROGRESS = ["epoch", "global_step", "num_input_tokens_seen", "total_flos", "log_history"]
PROGRESS += ["best_metric", "best_global_step", "best_model_checkpoint"]
TALLIES = ("_total_loss_scalar", "_globalstep_last_logged", "current_flos")


def attach(trainer: Any, worker: Worker | None) -> None:
    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"attach() takes a transformers.Trainer, not a {type(trainer).__name__}")
    hooks = Hooks("transformers", TESTED)
    hooks.require(trainer, "_init_training_state", "_prepare_for_training", "_run_epoch", "_finalize_training")
    hooks.warn_if_untested()
    if trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled or getattr(trainer.accelerator, "parallelism_config", 0):
        raise Error("attach() supports data parallelism only, not DeepSpeed, FSDP or tensor parallelism", DO_WITHOUT)
    if "train" in vars(trainer):
        raise RuntimeError("this Trainer is attached already")
    train = trainer.train

    def supervised_train(resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        hint = "on CPUs, set use_cpu=True"
        with join(worker, trainer.args.process_index, trainer.args.world_size, hint) as joined, hooks:
            Training(trainer, joined, hooks, resume_from_checkpoint)
            return train(None, *arguments, **options)

    trainer.train = supervised_train


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


class Training:
    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, given_checkpoint: Any) -> None:
        self.trainer, self.worker, self.hooks, self.given_checkpoint = trainer, worker, hooks, given_checkpoint
        self.seed = trainer.args.seed if trainer.args.data_seed is None else trainer.args.data_seed
        self.plan: Plan | None = None
        self.epoch = self.updates = self.batches = 0  # The last two count within the epoch.
        self.epoch_ended = self.step_ended = False
        self.losses: list[Any] = []
        self.scale = 1.0
        self.saved: dict[str, Any] | None = None
        self.random_state: dict[str, Any] = {}

        args = trainer.args
        hooks.assign(args, auto_find_batch_size=False)
        if trainer.eval_dataset is not None:
            args.per_device_eval_batch_size = worker.eval_batch(args.per_device_eval_batch_size)
        args.dataloader_num_workers = worker.loader_workers(args.dataloader_num_workers)
        if args.dataloader_num_workers == 0:
            args.dataloader_prefetch_factor, args.dataloader_persistent_workers = None, False
        hooks.wrap(trainer, "get_train_dataloader", self.get_train_dataloader)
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

    def get_train_dataloader(self, original: Method) -> Any:
        """A loader that cannot be planned, such as a stream, is left to Trainer, which skips ahead in it."""
        self.loader = loader = original()
        source = getattr(loader, "batch_sampler", None)
        indexed = type(loader) is DataLoaderShard
        if not indexed or isinstance(loader.dataset, torch.utils.data.IterableDataset) or source is None:
            warn_if_not_as_planned(self.worker)
            return loader
        args, config = self.trainer.args, self.trainer.accelerator.dataloader_config
        whole = source.batch_sampler if isinstance(source, BatchSamplerShard) else source
        ranks = planned_ranks(self.worker.ranks)
        shard = partial(BatchSamplerShard, whole, ranks, split_batches=config.split_batches)
        sources = [shard(rank, even_batches=config.even_batches) for rank in range(ranks)] if ranks > 1 else [whole]
        batch = getattr(whole, "batch_size", None) or self.trainer._train_batch_size
        batch //= ranks if config.split_batches else 1
        cuts = Limit(self.worker.micro_batch).cuts(batch)
        cuts = spread(cuts, batch, args.gradient_accumulation_steps, ranks, self.worker)
        self.plan = Plan(self.worker, sources, len(sources[0]), args.gradient_accumulation_steps, cuts)
        self.hooks.assign(args, gradient_accumulation_steps=self.plan.accumulation)
        self.hooks.assign(self.trainer, _train_batch_size=divide_up(batch, cuts))
        limit_workers(loader.base_dataloader, args.dataloader_num_workers)  # A subclass may have set its own.
        self.loader = exact_loader(loader.base_dataloader, self.plan)
        return self.loader

    def restore(self, original: Method, max_steps: int, updates_per_epoch: int, *rest: Any) -> tuple[int, int]:
        trainer, worker = self.trainer, self.worker
        original(max_steps, updates_per_epoch, *rest)
        # Trainer wants the position before it makes the optimizer, but both come from one restore().
        prepared = trainer._prepare_for_training(max_steps, self.loader, None)
        self.hooks.wrap(trainer, "_prepare_for_training", lambda *_: prepared)
        parts = {"model": trainer.model, "optimizer": trainer.optimizer, "scheduler": trainer.lr_scheduler}
        for name, part in (parts | {"scaler": trainer.accelerator.scaler}).items():
            if part is not None:
                worker.track(name, part, Layout.DATA_PARALLEL)
        recipe = recipe_for(unwrap(trainer.model))
        worker.track("pretrained", Pair(lambda: recipe, lambda _: None), Layout.RESIZABLE)
        layout = Layout.PER_RANK if self.plan is None else Layout.RESIZABLE
        worker.track("trainer", Pair(self.state_dict, self.load_state_dict), layout)
        worker.total_steps(max_steps)
        worker.restore()
        if self.saved is None:
            self.start_from_given_checkpoint(updates_per_epoch)
        if self.saved is not None:
            self.random_state = global_state()
            self.hooks.assign(trainer.args, eval_on_start=False)
            self.hooks.wrap(trainer, "_load_rng_state", lambda *_: set_global_state(self.random_state))
        self.hooks.assign(trainer.args, ignore_data_skip=False)
        return self.epoch, 0

    def start_from_given_checkpoint(self, updates_per_epoch: int) -> None:
        """One of Trainer's own counts only until the run has a snapshot."""
        trainer, folder = self.trainer, self.given_checkpoint
        if folder is True:
            folder = os.path.isdir(trainer.args.output_dir) and get_last_checkpoint(trainer.args.output_dir)
        if not folder:
            return
        state = transformers.TrainerState.load_from_json(os.path.join(folder, "trainer_state.json"))
        for load in ("_load_from_checkpoint", "_load_optimizer_and_scheduler", "_load_scaler", "_load_rng_state"):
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
            "tallies": {name: getattr(trainer, name, 0) for name in TALLIES},
        }
        # Trainer's own checkpoints hold these as JSON too, and a long log is far quicker to save that way.
        return {"json": json.dumps(state, default=_plain)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.saved = saved = json.loads(state["json"])
        self.epoch, self.updates, self.epoch_ended = saved["position"]
        vars(self.trainer.state).update(saved["progress"])

    def load_what_training_resets(self, saved: dict[str, Any]) -> None:
        trainer = self.trainer
        vars(trainer.control).update(saved["control"])
        if saved["progress"]["global_step"] >= saved["max_steps"]:
            trainer.control.should_training_stop = False  # The run may have been made longer.
        vars(trainer).update(saved["tallies"])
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
            passed = [call[name] for name in ("model", "trial", "epoch", "ignore_keys_for_eval", "start_time")]
            trainer._maybe_log_save_evaluate(trainer._tr_loss, None, *passed)
            self.random_state = global_state()
            every = call["num_update_steps_per_epoch"]
            over = self.updates >= every or trainer.control.should_epoch_stop or trainer.control.should_training_stop
            if over and self.epoch_ended:
                return
            self.epoch_ended = False
            skipped = (every if over else self.updates) * trainer.args.gradient_accumulation_steps
            call |= {"resume_from_checkpoint": "a snapshot", "steps_trained_in_current_epoch": skipped}
        self.batches = self.updates * trainer.args.gradient_accumulation_steps
        if self.plan is not None:
            self.plan.begin(self.seed, self.epoch)
        original(**call)

    def get_batch_samples(self, original: Method, *arguments: Any) -> Any:
        with Hooks("transformers", TESTED) as hooks:  # Evaluation counts items too.
            hooks.wrap(self.trainer, "_get_num_items_in_batch", self.count_items)
            return original(*arguments)

    def count_items(self, original: Method, batches: list[Any], *rest: Any) -> Any:
        """The tokens of a filler do not count."""
        counted = list(batches)
        for index, batch in enumerate(batches):
            if self.plan and self.plan.scale(self.batches + index) == 0 and torch.is_tensor(batch.get("labels")):
                counted[index] = {**batch, "labels": torch.full_like(batch["labels"], -100)}
        return original(counted, *rest)

    def training_step(self, original: Method, model: Any, inputs: Any, items: Any = None) -> Any:
        trainer, plan = self.trainer, self.plan
        if plan is not None:
            self.scale = plan.scale(self.batches)
            if trainer.compute_loss_func is None and (items is None or not trainer.model_accepts_loss_kwargs):
                planned = min(plan.planned_accumulation, plan.planned_length - self.updates * plan.planned_accumulation)
                self.scale *= trainer.current_gradient_accumulation_steps / planned
            else:
                self.scale = float(self.scale > 0)  # The loss is already divided by the tokens of the whole update.
        self.batches += 1
        self.losses.append(original(model, inputs, items) * self.scale)
        return self.losses[-1]

    def backward(self, original: Method, loss: Any, **options: Any) -> None:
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
            self.step_ended = False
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
