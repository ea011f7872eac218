"""What a Lightning module passes to self.log(), in a batch that is done again."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from supervise._adapters.hooks import Hooks
from supervise._rescue import batches
from supervise._rescue.pass_log import PassLog, weighted_mean

REDUCTIONS = {"sum": torch.sum, "max": torch.max, "min": torch.min}


class _Call(NamedTuple):
    value: Any
    options: dict[str, Any]
    rows: int


class LightningLog(PassLog):
    def __init__(self, trainer: Any, hooks: Hooks) -> None:
        self._trainer, self._hooks = trainer, hooks

    @contextlib.contextmanager
    def recording(self, batch: Any, *, hold: bool) -> Iterator[list[Any]]:
        results, connector = self._trainer._results, self._trainer._logger_connector
        held: list[tuple[tuple[str, str], _Call]] = []
        if hold:
            rows = max(batches.sizes(batch), default=0)

            def keep(_: object, hook: str, name: str, value: Any, **options: Any) -> None:
                value = value.detach() if torch.is_tensor(value) else value
                held.append(((hook, name), _Call(value, options, rows)))

            with self._hooks.nested() as hooks:
                hooks.wrap(results, "log", keep)
                yield held
            return
        # Lightning replaces its sums, and never adds to them in place.
        before, last_hook = {key: dict(vars(metric)) for key, metric in results.items()}, connector._current_fx
        try:
            yield held
        except BaseException:
            for key in results.keys() - before.keys():
                del results[key]
            for key, attributes in before.items():
                vars(results[key]).update(attributes)
            connector._current_fx = last_hook
            raise

    def merge(self, pieces: Sequence[tuple[list[Any], float]]) -> None:
        found: dict[tuple[str, str, int], list[tuple[_Call, float]]] = collections.defaultdict(list)
        for held, share in pieces:
            repeats: dict[tuple[str, str], int] = collections.Counter()  # A pass may log one name several times.
            for key, call in held:
                repeats[key] += 1
                found[(*key, repeats[key])].append((call, share))
        for (hook, name, _), parts in found.items():
            value, options = _merged(*zip(*parts))
            self._trainer._results.log(hook, name, value, **options)


def _merged(calls: Sequence[_Call], shares: Sequence[float]) -> tuple[Any, dict[str, Any]]:
    values, options = [call.value for call in calls], dict(calls[-1].options)
    sizes: list[Any] = [call.options.get("batch_size") for call in calls]
    is_batch_size = set(sizes) == {sum(call.rows for call in calls)}  # As the loader's setting is.
    if all(sizes) and not is_batch_size:
        options["batch_size"] = sum(sizes)
        if any(size != call.rows for size, call in zip(sizes, calls)):  # It counts something else, such as tokens.
            shares = sizes
    if not torch.is_tensor(values[-1]):  # An object of torchmetrics has its own sums.
        return values[-1], options
    reduce = REDUCTIONS.get(str(getattr(options["reduce_fx"], "__name__", options["reduce_fx"])).lower())
    return reduce(torch.stack(values)) if reduce else weighted_mean(values, shares), options
