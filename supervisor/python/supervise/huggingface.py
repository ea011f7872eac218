"""Snapshots, exact resume and batch adaptation for the Trainer of Hugging Face transformers.

supervise.huggingface.attach(trainer)
trainer.train()
"""

from __future__ import annotations

import os
from typing import Any

from supervise._adapters import hf_attach, hf_export
from supervise._worker import Worker

__all__ = ["attach", "export"]


def attach(trainer: Any, worker: Worker | None = None) -> None:
    """Makes `trainer.train()` resume from the run's last good step. After a stop it raises SystemExit(75).

    Pass a `worker` to track more state, to offer more knobs, or to set the options of a run with no supervisor.
    train() restores and finishes it.
    """
    hf_attach.attach(trainer, worker)


def export(run_dir: str | os.PathLike[str], out: str | os.PathLike[str], *, step: int | None = None) -> None:
    """Writes the model of the newest checkpoint, or of that of `step`, as a folder that from_pretrained() loads."""
    hf_export.export(run_dir, out, step)
