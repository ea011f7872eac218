"""A DataLoader whose batches follow from their samples alone, not from its workers or from where it was started."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, List

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from supervise._state.generators import seeded

# As in supervisor/base/signals.h.
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
STOP_SIGNALS |= {signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU, signal.SIGPWR}
CARRIED_OVER = ("num_workers", "pin_memory", "timeout", "multiprocessing_context", "persistent_workers")


class Order(List[int]):
    """The samples of a micro-batch, with what seeds their random augmentation."""

    def __init__(self, samples: Iterable[int], key: tuple[int, ...]) -> None:
        super().__init__(samples)
        self.key = key


class Seeded(torch.utils.data.Dataset):
    """Fetches and collates a whole Order. In all else it passes for the data set."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any]) -> None:
        self._dataset, self._collate = dataset, collate

    def __getitems__(self, order: Order) -> Any:
        samples = list(order)
        with seeded(order.key, samples):
            return self.fetch(samples)

    def fetch(self, samples: list[int]) -> Any:
        many = getattr(self._dataset, "__getitems__", None)
        return self._collate(many(samples) if many else [self._dataset[sample] for sample in samples])

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __len__(self) -> int:
        return len(self._dataset)

    def __getattr__(self, name: str) -> Any:
        # While it is unpickled in a spawned worker, it has no data set yet.
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)


def _already_collated(batch: Any) -> Any:
    return batch


def _exit_on_sigterm_from(parent: int) -> None:
    while (received := signal.sigwaitinfo(STOP_SIGNALS)).si_pid != parent or received.si_signo != signal.SIGTERM:
        pass
    os._exit(0)


def _start_worker(then: Callable[[int], None] | None, parent: int, number: int) -> None:
    # Slurm and a terminal signal every process, but the rank needs its loader until it has reached the step to save.
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    threading.Thread(target=_exit_on_sigterm_from, args=(parent,), daemon=True).start()
    info: Any = get_worker_info()
    if isinstance(info.dataset, Seeded):
        object.__setattr__(info, "dataset", info.dataset._dataset)
    if then:
        then(number)


def model_loader(dataset: Any, options: dict[str, Any]) -> DataLoader[Any]:
    """Checks a user's options, and fills in the defaults."""
    if isinstance(dataset, IterableDataset):
        raise TypeError("a Sampler gives indices, which an IterableDataset does not take")
    for name in options.keys() & {"batch_size", "shuffle", "sampler", "batch_sampler", "drop_last", "in_order"}:
        raise TypeError(f"Sampler.loader() takes no {name}: the Sampler chooses the samples and their order")
    return DataLoader(dataset, **options)


def limit_workers(loader: DataLoader[Any], maximum: int) -> None:
    loader.num_workers = min(loader.num_workers, maximum)
    if loader.num_workers == 0:
        loader.multiprocessing_context = None
        vars(loader).update(timeout=0, prefetch_factor=None, persistent_workers=False)


def exact_loader(model: DataLoader[Any], orders: Iterable[Any], fetcher: type[Seeded] = Seeded) -> DataLoader[Any]:
    """Loads the orders as `model` would, and leaves the global generators as they are."""
    return DataLoader(
        fetcher(model.dataset, model.collate_fn),
        batch_sampler=orders,
        collate_fn=_already_collated,
        worker_init_fn=partial(_start_worker, model.worker_init_fn, os.getpid()),
        generator=torch.Generator(),  # Each new iterator draws a seed, by default from the global generator.
        prefetch_factor=model.prefetch_factor,
        **{name: getattr(model, name) for name in CARRIED_OVER},
    )
