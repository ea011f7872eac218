"""Snapshots, exact resume and batch adaptation for Lightning's Trainer.

supervise.lightning.attach(trainer)
trainer.fit(model)
"""

from __future__ import annotations

from typing import Any

from supervise._adapters import lightning_attach
from supervise._worker import Worker

__all__ = ["attach"]


def attach(trainer: Any, worker: Worker | None = None) -> None:
    """Makes `trainer.fit()` resume from the run's last good step. After a stop it raises SystemExit(75).

    Pass a `worker` to track more state, to offer more knobs, or to set the options of a run with no supervisor.
    fit() restores and finishes it.
    """
    lightning_attach.attach(trainer, worker)
