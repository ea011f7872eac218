"""What Lightning's fit loop does with a batch that does not fit: do it again, or leave it out."""

from __future__ import annotations

import collections
from functools import partial
from typing import Any

import torch

from supervise._adapters.gathered import defines
from supervise._adapters.hooks import Hooks, Method
from supervise._adapters.lightning_data import Data
from supervise._adapters.lightning_log import LightningLog
from supervise._rescue.jobs import Job
from supervise._rescue.passes import Passes
from supervise._rescue.recompute import Recompute
from supervise._worker import Worker


class FitPasses:
    """Make it before Worker.restore(), since it offers a knob. It needs the model to have been wrapped for DDP."""

    def __init__(self, trainer: Any, worker: Worker, hooks: Hooks, data: Data) -> None:
        self._trainer, self._worker, self._hooks, self._data = trainer, worker, hooks, data
        module, knob = trainer.lightning_module, data.batch_knob
        self.training, self._evaluation = (
            Passes(worker._native, [trainer.strategy.model], trains=trains) for trains in (True, False)
        )
        self.training.log = self._evaluation.log = LightningLog(trainer, hooks)
        self.training.recompute = recompute = Recompute(module)
        if recompute and worker.gradient_checkpointing():
            hooks.enter_context(recompute.turned_on())
        self.training.may_cut, self.training.flaw = knob.is_offered, knob.caveat
        self._evaluation.flaw = knob.eval_caveat
        self.training.side_effects = lambda: knob.counter
        self.scale = 1.0
        """For the loss of the pass under way."""
        if module.automatic_optimization:
            if not defines(module, "optimizer_zero_grad"):
                self.training.zero_grad = trainer.optimizers[0].zero_grad
            hooks.wrap(trainer.fit_loop.epoch_loop.automatic_optimization, "_make_closure", self._make_closure)

    def _make_closure(self, original: Method, arguments: Any, optimizer: Any, *rest: Any) -> Any:
        closure = original(arguments, optimizer, *rest)
        closure.closure = partial(
            self._train, lambda changed: original(changed, optimizer, *rest), arguments, optimizer
        )
        return closure

    def _train(self, make_closure: Method, arguments: Any, optimizer: Any, *_: Any, **__: Any) -> Any:
        if self._worker.skips_batch():
            optimizer.zero_grad(set_to_none=True)
            return self._trainer.fit_loop.epoch_loop.automatic_optimization.output_result_cls(None)
        index = self._trainer.fit_loop.epoch_loop.batch_idx
        piece, scale = self._data.piece(index), self._data.scale(index)

        def run(batch: Any, share: float, begins: bool) -> Any:
            self.scale = scale * share
            closure = make_closure(collections.OrderedDict(arguments, batch=batch))
            if not begins:
                closure._zero_grad_fn = None
            result = closure.closure()
            result.closure_loss = None if self.training.is_cut else result.closure_loss
            return result

        self._data.batch_knob.on_batch(arguments["batch"])
        samples = piece.samples if piece and self._data.is_indexed() else ()
        job = Job(arguments["batch"], run, samples=samples, rows=len(piece.samples) if piece else 0)
        # An optimizer calls its closure with gradients off. One such as LBFGS calls it again after an update.
        if index % self._trainer.accumulate_grad_batches == 0:
            self.training.end_update()
        with torch.enable_grad():
            pieces = self.training.run(job)
        result = pieces[-1][0]
        if len(pieces) > 1 and result.loss is not None:
            result.loss = sum(one.loss * share for one, share in pieces if one.loss is not None)
        return result

    def validating(self) -> Hooks:
        """A context in which validation's batches are rescued too, unless something needs the output of each."""
        hooks, trainer = self._hooks.nested(), self._trainer
        if not any(defines(one, "on_validation_batch_end") for one in (trainer.lightning_module, *trainer.callbacks)):
            hooks.wrap(trainer.strategy, "validation_step", self._validate)
        return hooks

    def _validate(self, original: Method, batch: Any, *arguments: Any, **options: Any) -> Any:
        loaders = self._trainer.fit_loop.epoch_loop.val_loop._combined_loader.flattened
        sizes = [getattr(getattr(loader, "batch_sampler", None), "batch_size", None) or 0 for loader in loaders]
        job = Job(batch, lambda piece, *_: original(piece, *arguments, **options))
        # More rows than a loader has samples show that the first axis is another.
        self._evaluation.may_cut = job.rows <= max(sizes)
        return self._evaluation.run(job)[-1][0]
