"""The metrics that TRL's trainers gather in each pass, in a batch that is done again."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, Callable

from supervise._rescue.pass_log import PassLog, weighted_mean

# All other metrics are lists with a value for each batch. This one holds the count of all tokens so far.
TOKENS = "num_tokens"
# Those values are means, but for these.
EXTREMES: dict[str, Callable[[Sequence[float]], float]] = {"min_reward": min, "max_reward": max}


class TrlLog(PassLog):
    """`count` gives the tokens that a batch's means are over, or 0 if they are over its samples.

    With `is_gathered`, the last piece logs for the whole batch by itself, as trl_gathers.py has it do.
    """

    def __init__(self, trainer: Any, count: Callable[[Any], float], *, is_gathered: bool) -> None:
        self._trainer, self._count, self._is_gathered = trainer, count, is_gathered

    def _lists(self) -> dict[tuple[str, str], list[Any]]:
        modes = self._trainer._metrics.items()
        return {(mode, name): values for mode, metrics in modes for name, values in metrics.items() if name != TOKENS}

    def _tokens(self) -> int:
        return int(getattr(self._trainer, "_total_train_tokens", 0))

    def _set_tokens(self, tokens: int) -> None:
        if tokens != self._tokens():
            self._trainer._total_train_tokens = tokens
            self._trainer._metrics["train"][TOKENS] = [tokens]

    @contextlib.contextmanager
    def recording(self, batch: Any, *, hold: bool) -> Iterator[list[Any]]:
        lengths, tokens = {key: len(values) for key, values in self._lists().items()}, self._tokens()
        held: list[Any] = []
        weight, take_back = self._count(batch) if hold else 0, True
        try:
            yield held
            take_back = hold
        finally:
            if take_back:
                added = {key: values[lengths.get(key, 0) :] for key, values in self._lists().items()}
                held += added, self._tokens() - tokens, weight
                self._set_tokens(tokens)
                for mode, name in added:
                    del self._trainer._metrics[mode][name][lengths.get((mode, name), 0) :]
                    if (mode, name) not in lengths:
                        del self._trainer._metrics[mode][name]

    def merge(self, pieces: Sequence[tuple[list[Any], float]]) -> None:
        pieces = pieces[-1:] if self._is_gathered else pieces
        counts_tokens = any(weight for (_, _, weight), _ in pieces)
        found: dict[tuple[str, str], list[tuple[Any, float]]] = collections.defaultdict(list)
        for (added, tokens, weight), share in pieces:
            self._set_tokens(self._tokens() + tokens)
            for key, values in added.items():
                found[key] += [(value, weight if counts_tokens else share) for value in values]
        for (mode, name), parts in found.items():
            if any(weight for _, weight in parts):
                values, weights = zip(*parts)
                whole = EXTREMES[name](values) if name in EXTREMES else weighted_mean(values, weights)
                self._trainer._metrics[mode].setdefault(name, []).append(whole)


def log_of(trainer: Any, count: Callable[[Any], float], *, is_gathered: bool = False) -> PassLog:
    metrics = getattr(trainer, "_metrics", None)
    is_known = isinstance(metrics, dict) and metrics.keys() == {"train", "eval"}
    return TrlLog(trainer, count, is_gathered=is_gathered) if is_known else PassLog()
