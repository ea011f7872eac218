"""Lets one rank cut a batch of TRL's SFTTrainer, which in each pass adds up a few numbers from all ranks for its logs.

The other ranks expect each of those gathers once. So the pieces keep their numbers, and the last one sends their sum.
A gather that a failed pass has made already is not made again, but gives its result once more.
"""

from __future__ import annotations

from typing import Any, Callable

import torch

from supervise._adapters.hooks import Hooks, Method
from supervise._rescue.passes import Passes


class Gathers:
    """Those of one batch."""

    def __init__(self, accelerator: Any, passes: Passes, hooks: Hooks) -> None:
        self._accelerator, self._passes, self._hooks = accelerator, passes, hooks
        self._results: list[Any] = []
        self._of_done_pieces: list[list[Any]] = []
        self._of_this_piece: list[Any] = []

    def run(self, run: Callable[[Any, float, bool], Any], batch: Any, share: float, begins: bool) -> Any:
        """Makes a pass with `run`, whose arguments follow."""
        self._of_this_piece = []
        if begins:
            self._of_done_pieces = []
        with self._hooks.nested() as hooks:
            hooks.wrap(self._accelerator, "gather_for_metrics", self._gather)
            result = run(batch, share, begins)
        self._of_done_pieces.append(self._of_this_piece)
        return result

    def _gather(self, original: Method, value: Any, *rest: Any, **options: Any) -> Any:
        if not torch.is_tensor(value) or value.ndim:  # The pass then counts as one that communicates.
            return original(value, *rest, **options)
        index = len(self._of_this_piece)
        self._of_this_piece.append(value.detach())
        if index == len(self._results) and self._passes.is_last:
            total = sum((numbers[index] for numbers in self._of_done_pieces), value)
            with self._passes.peers.expecting():
                self._results.append(original(total, *rest, **options))
        return self._results[index] if index < len(self._results) else value
