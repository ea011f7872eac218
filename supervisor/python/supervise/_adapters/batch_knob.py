"""The knobs for the batches of training and of evaluation, and what may be claimed for them."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch.utils.data import DistributedSampler, SequentialSampler

from supervise._adapters.link import SharedKnob
from supervise._data.plan import divide_up
from supervise._data.sources import sampler_chain
from supervise._rescue.batches import is_text
from supervise._rescue.loss_graph import COUPLED, NOT_A_MEAN, NOT_A_SUM, LossReader
from supervise._state.arrays import is_a
from supervise._worker import Worker

LOSSES_TO_READ = 8
UNSEEN = "the loss is not known to be a mean over independent samples"
TEXT = "the loss is given raw text, and may combine that of several samples"
# An evaluation has no graph to read. With these flaws in training, its loss is taken to depend on the batch too.
FLAWS_IN_EVALUATION = {COUPLED, NOT_A_MEAN, NOT_A_SUM, TEXT}


def shuffle_caveat(loader: Any, model: Any, ranks: int) -> str:
    """Says why a remedy may change the order of later epochs, or returns "" if it cannot.

    A sampler with no generator of its own shuffles with the global one. A smaller batch changes how many numbers
    dropout on a CPU draws from that, and with fewer ranks it is seeded anew.
    """
    *_, sampler = chain = list(sampler_chain(loader))
    seeded = isinstance(sampler, (DistributedSampler, SequentialSampler, range, list))
    seeded |= is_a(sampler, "accelerate.data_loader", "SeedableRandomSampler")
    if seeded or any(getattr(one, "generator", None) is not None for one in chain[1:]):
        return ""
    on_cpu = any(parameter.is_cpu for parameter in model.parameters())
    drops = any(isinstance(one, torch.nn.modules.dropout._DropoutNd) and one.p > 0 for one in model.modules())
    if ranks > 1 or (on_cpu and drops):
        return "later epochs may be shuffled otherwise, since the sampler has no generator of its own"
    return ""


class BatchKnob:
    """Pieces of a batch always keep an update's samples. Whether they keep its gradient depends on the loss.

    Unless the adapter knows the loss, the knob counts as changing results until the first backward pass shows that it
    does not. The Worker adds the caveat for BatchNorm by itself.
    """

    def __init__(self, worker: Worker, label: str, eval_label: str, steering: Callable[[], str] = str) -> None:
        """`steering` says why an evaluation's metrics bear on the training, if they do."""
        self._steering = steering
        self._worker, self._limit, self._reader = worker, SharedKnob(worker, "micro_batch", label), LossReader()
        self.eval_batch = SharedKnob(worker, "eval_batch", eval_label)
        self._losses_to_read = LOSSES_TO_READ
        self._caveat, self._is_smaller = "", False
        self.flaw: str | None = None
        """Of the loss, as a LossReader gives it."""
        self.is_summed = False
        self._depends_on_loss = False  # The caveat does.
        self._counters: tuple[Callable[[], dict[str, int]], dict[str, int]] | None = None
        self._has_watched = False
        self.counter = ""
        """Why it matters how many passes there are, if it does."""

    @property
    def is_offered(self) -> bool:
        return self._limit.declared

    def caveat(self) -> str:
        return self._caveat

    def eval_caveat(self) -> str:
        return self.flaw if self.flaw in FLAWS_IN_EVALUATION else self._steering()

    def state_dict(self) -> dict[str, Any]:
        """What is known of the loss. A resumed run may evaluate, or fail, before it has seen one itself."""
        return {"flaw": self.flaw, "is_summed": self.is_summed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.is_summed = state.get("is_summed", False)
        self._losses_to_read = 0 if state.get("flaw") else self._losses_to_read
        self._on_flaw(state.get("flaw"))

    def cuts(self, batch: int, *, caveat: str = "", known_loss: bool = False) -> int:
        """Into how many pieces a batch must be cut. A `caveat` stays, whatever the loss turns out to be."""
        is_first = not self._limit.declared
        size = self._limit(batch)
        if is_first and self._limit.declared:
            self._depends_on_loss = not caveat
            self._describe(caveat or ("" if known_loss else UNSEEN))
        self._is_smaller = size < batch
        return divide_up(batch, size)

    def close(self) -> None:
        self._limit.close()
        self.eval_batch.close()
        if self._steering():
            self.eval_batch.describe(self.eval_caveat())

    def watch_counters(self, read: Callable[[], dict[str, int]]) -> None:
        """Call it before a pass. An integer of the script's that the first one changes may count passes."""
        if not self._has_watched:
            self._counters, self._has_watched = (read, read()), True

    def on_batch(self, batch: Any) -> None:
        if self._losses_to_read and is_text(batch):
            self._losses_to_read = 0
            self._on_flaw(TEXT)

    def on_backward(
        self, loss: Any, samples: int, *, summed: bool = False, tokens: Any = None, is_cut: bool = False
    ) -> None:
        """`samples` is 0 for a filler. `summed` says that the loss should be a sum divided by the update's `tokens`."""
        if self._counters:
            (read, before), self._counters = self._counters, None
            if counter := next((name for name, value in read().items() if before.get(name, value) != value), None):
                self._depends_on_loss = False
                self.counter = f"{counter} may count passes, of which a smaller batch makes more"
                self._describe(self.counter)
        # A batch's own count of tokens may differ from the update's only once it is cut.
        if samples and (self._losses_to_read or (summed and is_cut and self.flaw == "")):
            flaw, self.is_summed = self._reader.flaw(loss, samples, summed=summed, tokens=tokens), summed
            if flaw == NOT_A_SUM and self._is_smaller and not self._caveat:
                self._worker.changed_results(f"the batch was made smaller, and {flaw}")
            self._losses_to_read = max(0, self._losses_to_read - 1) if flaw == "" else 0
            self._on_flaw(flaw)

    def _on_flaw(self, flaw: str | None) -> None:
        if flaw is None or flaw == self.flaw:
            return
        self.flaw = flaw
        if self._depends_on_loss and flaw != self._caveat:
            self._describe(flaw)
        elif self._caveat and flaw not in self._caveat:  # The user may know the first reason to be harmless.
            self._describe(f"{self._caveat}; {flaw}")
        if flaw in FLAWS_IN_EVALUATION:
            self.eval_batch.describe(flaw)

    def _describe(self, caveat: str) -> None:
        self._caveat = caveat
        self._limit.describe(caveat)
