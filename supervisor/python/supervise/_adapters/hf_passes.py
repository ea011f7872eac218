"""What transformers' Trainer does with a batch that does not fit: do it again, shorten it, or leave it out."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Callable

import torch
from transformers.trainer_pt_utils import nested_concat

from supervise._adapters.hf_data import Data, is_known, owner_of
from supervise._adapters.hooks import Hooks, Method
from supervise._data.plan import Piece
from supervise._rescue.passes import Job, Passes
from supervise._rescue.recompute import Recompute
from supervise._state.tracking import unwrap
from supervise._worker import Worker

IGNORED = -100
MIN_LENGTH = 16
MAX_LENGTH = "max_length"
KNOWN_EVALUATIONS = {"transformers.Trainer", "transformers.Seq2SeqTrainer", "trl.SFTTrainer"}


def _token_parts(batch: Any) -> list[str]:
    """The entries that have a value for each token. There are none if some other entry depends on the length."""
    if not isinstance(batch, Mapping) or not torch.is_tensor(ids := batch.get("input_ids")) or ids.ndim != 2:
        return []
    others = [one for one in batch.values() if not torch.is_tensor(one) or one.shape != ids.shape]
    if not all(torch.is_tensor(one) and one.shape == ids.shape[:1] for one in others):
        return []
    return [name for name, one in batch.items() if one.shape == ids.shape]


def _shortened(batch: Any, length: int) -> Any:
    names = _token_parts(batch)
    if not names or batch["input_ids"].shape[1] <= length:
        return batch
    # A long prompt may leave nothing to learn from in the first tokens, and the loss would then not be a number.
    is_prompt = "labels" in names and not (batch["labels"][:, 1:length] != IGNORED).any()
    kept = slice(-length, None) if is_prompt else slice(length)
    return {name: one[:, kept].contiguous() if name in names else one for name, one in batch.items()}


class TrainerPasses:
    """Make it before Worker.restore(), since it offers knobs."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, data: Data) -> None:
        self._trainer, self._worker, self._hooks, self._data = trainer, worker, hooks, data
        self._training: Passes | None = None
        self._evaluation: Passes | None = None
        self._skipping = hooks.enter_context(Hooks("transformers", hooks.tested))
        self._max_length: int | None = None
        self._recompute = Recompute(unwrap(trainer.model))
        if self._recompute and not trainer.args.gradient_checkpointing and worker.gradient_checkpointing():
            hooks.enter_context(self._recompute.turned_on())
        keeps_logits = trainer.eval_dataset is not None and trainer.compute_metrics is not None
        if keeps_logits and trainer.args.eval_accumulation_steps != 1 and worker.eval_offload():
            trainer.args.eval_accumulation_steps = 1
        self._reads_text = getattr(trainer.model, "main_input_name", "") == "input_ids"
        self._reads_text &= is_known(trainer, "get_batch_samples") and is_known(trainer, "_prepare_inputs")
        if self._reads_text:
            self._max_length = worker.cap(MAX_LENGTH, first=-1, floor=MIN_LENGTH)
            worker.describe_knob(MAX_LENGTH, changes_results="longer samples are cut off")

    def within_max_length(self, batches: Iterator[Any]) -> Iterator[Any]:
        return map(partial(_shortened, length=self._max_length), batches) if self._max_length else batches

    def _on_too_large(self, batch: Any) -> None:
        if self._reads_text and _token_parts(batch) and (length := batch["input_ids"].shape[1]) > MIN_LENGTH:
            self._worker.describe_cap(MAX_LENGTH, first=max(MIN_LENGTH, length // 2))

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
            passes.zero_grad, passes.on_too_large = model.zero_grad, self._on_too_large
            passes.may_cut, passes.flaw = knob.is_offered, knob.caveat
            # A trainer that regroups its batches, as GRPO does, counts its passes.
            passes.recompute = self._recompute if knob.is_offered else None
            own = (
                "" if is_known(trainer, "training_step") else f"{type(trainer).__name__} has a training_step of its own"
            )
            passes.side_effects = lambda: own or knob.counter
        samples = piece.samples if piece and self._data.samples is not None else ()
        job = Job(inputs, run, samples=samples, rows=len(piece.samples) if piece else 0, count=self._tokens)
        losses = [loss for loss, _ in self._training.run(job)]
        return sum(losses[1:], losses[0])

    def evaluating(self) -> Hooks:
        """A context in which evaluation's batches are rescued too."""
        hooks = Hooks("transformers", self._hooks.tested)
        if owner_of(self._trainer, "prediction_step") in KNOWN_EVALUATIONS:
            hooks.wrap(self._trainer, "prediction_step", self._predict)
        return hooks

    def _predict(self, original: Method, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        self._evaluation = self._evaluation or Passes(self._worker._native, [model], trains=False)
        # Unlike in training, a piece with no labels is needed for its logits.
        job = Job(inputs, lambda batch, *_: (original(model, batch, *arguments, **options), batch))
        with torch.no_grad():
            pieces = self._evaluation.run(job)
        if len(pieces) == 1:
            return pieces[0][0][0]
        weights = [self._tokens(batch) for (_, batch), _ in pieces]
        weights = weights if any(weights) else [share for _, share in pieces]
        losses, *outputs = zip(*(result for (result, _), _ in pieces))
        weighed = [loss * weight / sum(weights) for loss, weight in zip(losses, weights) if weight and loss is not None]
        return (sum(weighed) if weighed else None, *map(_concatenated, outputs))


def _concatenated(parts: tuple[Any, ...]) -> Any:
    whole = parts[0]
    for part in parts[1:] if whole is not None else ():
        whole = nested_concat(whole, part, padding_index=IGNORED)
    return whole
