"""What transformers' Trainer does with a batch that does not fit: do it again, shorten it, or leave it out."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Callable

import torch
import transformers
from transformers.trainer_pt_utils import nested_concat

from supervise._adapters.hf_data import Data, is_known, owner_of
from supervise._adapters.hooks import Hooks, Method
from supervise._adapters.max_length import IGNORED, MaxLength
from supervise._adapters.trl_gathers import Gathers
from supervise._adapters.trl_log import log_of
from supervise._adapters.trl_pairs import PAIRED_LOSSES, in_pairs, stacked
from supervise._data.plan import Piece
from supervise._rescue.jobs import Job
from supervise._rescue.loss_graph import UNEVEN_MEAN
from supervise._rescue.pass_log import weighted_mean
from supervise._rescue.passes import Passes
from supervise._rescue.recompute import Recompute
from supervise._state.tracking import unwrap
from supervise._worker import Worker

KNOWN_EVALUATIONS = {"transformers.Trainer", "transformers.Seq2SeqTrainer", "trl.SFTTrainer"}
UNKNOWN_WEIGHTS = "the loss is a weighted mean, and an evaluation does not show its weights"


class TrainerPasses:
    """Make it before Worker.restore(), since it offers knobs."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, data: Data) -> None:
        self._trainer, self._worker, self._hooks, self._data = trainer, worker, hooks, data
        self._training: Passes | None = None
        self._evaluation: Passes | None = None
        self._preprocess: Method | None = None  # The script's preprocess_logits_for_metrics.
        self._has_preprocessed = False
        self._loss = owner_of(trainer, "compute_loss")
        # A mixture of experts also gathers its auxiliary loss, which is not a sum over the pieces.
        gathers_sums = self._loss == "trl.SFTTrainer" and not getattr(trainer, "aux_loss_enabled", False)
        self._is_gathered = gathers_sums and worker.ranks > 1
        self._skipping = hooks.enter_context(hooks.nested())
        self._recompute = Recompute(unwrap(trainer.model))
        if self._recompute and not trainer.args.gradient_checkpointing and worker.gradient_checkpointing():
            hooks.enter_context(self._recompute.turned_on())
        has_evaluation = trainer.eval_dataset is not None
        keeps_logits = has_evaluation and trainer.compute_metrics is not None
        if keeps_logits and trainer.args.eval_accumulation_steps != 1 and worker.eval_offload():
            trainer.args.eval_accumulation_steps = 1
        reads_text = getattr(trainer.model, "main_input_name", "") == "input_ids"
        reads_text &= is_known(trainer, "get_batch_samples") and is_known(trainer, "_prepare_inputs")
        self.max_length = MaxLength(worker, "max_length", is_offered=reads_text)
        self._eval_max_length = MaxLength(worker, "eval_max_length", is_offered=reads_text and has_evaluation)

    def _tokens(self, batch: Any) -> float:
        """What a mean loss is divided by."""
        labels, model = batch.get("labels") if isinstance(batch, Mapping) else None, self._trainer.model
        if labels is None or not torch.is_tensor(labels) or labels.ndim != 2 or labels.dtype != torch.long:
            return 0
        is_causal = hasattr(model, "can_generate") and model.can_generate() and not model.config.is_encoder_decoder
        return float((labels[:, int(is_causal) :] != IGNORED).sum())

    def skips_batch(self) -> bool:
        """The update then has no gradients, which a loss scaler would take for a bug."""
        if self._data.plan is None or not self._data.batch_knob.is_offered or not self._worker.skips_batch():
            return False
        self._skipping.close()
        self._skipping.wrap(self._trainer.optimizer, "step", lambda *_: None)
        self._skipping.wrap(self._trainer.accelerator, "clip_grad_norm_", lambda *_: torch.zeros(()))
        return True

    def end_update(self) -> None:
        self._skipping.close()
        if self._training:
            self._training.end_update()

    @property
    def is_cut(self) -> bool:
        """Whether the pass under way is of a piece of a batch that did not fit."""
        return self._training is not None and self._training.is_cut

    def before_backward(self, loss: Any) -> int:
        """Returns the number of samples in the pass."""
        if self._training is None:  # A callback's own.
            return 0
        self._training.before_backward(loss)
        return self._training.size

    def train(self, model: Any, inputs: Any, piece: Piece | None, run: Callable[[Any, float, bool], Any]) -> Any:
        trainer, knob = self._trainer, self._data.batch_knob
        if self._training is None:
            self._training = passes = Passes(self._worker._native, [model], trains=True)
            passes.zero_grad = model.zero_grad
            passes.on_too_large = lambda batch: self.max_length.on_too_large(stacked(batch))
            passes.may_cut, passes.flaw = knob.is_offered, knob.caveat
            passes.log = log_of(trainer, self._tokens, is_gathered=self._is_gathered)
            # A trainer that regroups its batches, as GRPO does, counts its passes.
            passes.recompute = self._recompute if knob.is_offered else None
            own = (
                "" if is_known(trainer, "training_step") else f"{type(trainer).__name__} has a training_step of its own"
            )
            passes.side_effects = lambda: own or knob.counter
        knob.on_batch(inputs)
        samples = piece.samples if piece and self._data.samples is not None else ()
        rows = len(piece.samples) if piece else 0
        if self._is_gathered:
            run = partial(Gathers(trainer.accelerator, self._training, self._hooks).run, run)
        if self._loss in PAIRED_LOSSES:
            inputs = in_pairs(inputs, rows)
        job = Job(
            inputs, lambda batch, *rest: run(stacked(batch), *rest), samples=samples, rows=rows, count=self._tokens
        )
        losses = [loss for loss, _ in self._training.run(job)]
        return sum(losses[1:], losses[0])

    def evaluating(self) -> Hooks:
        """A context in which evaluation's batches are rescued too."""
        hooks = self._hooks.nested()
        if owner_of(self._trainer, "prediction_step") in KNOWN_EVALUATIONS:
            hooks.wrap(self._trainer, "prediction_step", self._predict)
            # Several ranks first pad their logits together, which needs them all in the same form.
            self._preprocess = self._trainer.preprocess_logits_for_metrics if self._worker.ranks == 1 else None
            if self._preprocess:
                hooks.wrap(self._trainer, "preprocess_logits_for_metrics", self._preprocess_once)
        return hooks

    def _preprocess_once(self, original: Method, logits: Any, labels: Any) -> Any:
        return logits if self._has_preprocessed else original(logits, labels)

    def _divisor_in_evaluation(self, batch: Any) -> float:
        """It is 0 if the loss is a mean over samples, or what it is over cannot be counted."""
        trainer, knob = self._trainer, self._data.batch_knob
        if knob.flaw == "" and not knob.is_summed:
            return 0
        if "_get_num_items_in_batch" in transformers.Trainer.prediction_step.__code__.co_names:
            return float(trainer._get_num_items_in_batch([batch], trainer.args.device) or self._tokens(batch))
        return self._tokens(batch)

    def _predict(self, original: Method, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        if self._evaluation is None:
            self._evaluation = Passes(self._worker._native, [model], trains=False)
            self._evaluation.on_too_large = self._eval_max_length.on_too_large
            self._evaluation.log = log_of(self._trainer, self._tokens)
        passes, knob = self._evaluation, self._data.batch_knob

        def flaw() -> str:
            return UNKNOWN_WEIGHTS if knob.flaw == UNEVEN_MEAN and not self._tokens(inputs) else knob.eval_caveat()

        def run(batch: Any, *_: object) -> Any:
            loss, logits, labels = original(model, batch, *arguments, **options)
            # The logits of all pieces together may be what did not fit.
            self._has_preprocessed = passes.is_cut and logits is not None
            if self._has_preprocessed and self._preprocess:
                logits = self._preprocess(logits, labels)
            return (loss, logits, labels), batch

        inputs = self._eval_max_length.shorten(inputs)
        # Unlike in training, a piece with no labels is needed for its logits.
        job = Job(inputs, run)
        with torch.no_grad(), self._hooks.nested() as hooks:
            hooks.assign(passes, flaw=flaw)
            pieces = passes.run(job)
        if len(pieces) == 1:
            return pieces[0][0][0]
        weights = [self._divisor_in_evaluation(batch) for (_, batch), _ in pieces]
        weights = weights if any(weights) else [share for _, share in pieces]
        losses, *outputs = zip(*(result for (result, _), _ in pieces))
        return (None if losses[0] is None else weighted_mean(losses, weights), *map(_concatenated, outputs))


def _concatenated(parts: tuple[Any, ...]) -> Any:
    whole = parts[0]
    for part in parts[1:] if whole is not None else ():
        whole = nested_concat(whole, part, padding_index=IGNORED)
    return whole
