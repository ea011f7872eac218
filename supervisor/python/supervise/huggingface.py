"""Snapshots, exact resume and batch adaptation for the Trainer of Hugging Face transformers.

supervise.huggingface.attach(trainer)
trainer.train()
"""

from __future__ import annotations

import os
from typing import Any

from supervise._adapters import hf_attach, hf_export
from supervise._native import Scope
from supervise._state.tracking import Layout, Tracked
from supervise._worker import Worker

__all__ = ["attach", "export", "track_pretrained"]


def attach(trainer: Any, worker: Worker | None = None) -> None:
    """Makes `trainer.train()` resume from the run's last good step. After a stop it raises SystemExit(75).

    Pass a `worker` to track more state, to offer more knobs, or to set the options of a run with no supervisor.
    train() restores and finishes it.
    """
    hf_attach.attach(trainer, worker)


def track_pretrained(worker: Worker, model: Any, tokenizer: Any = None) -> None:
    """For a loop of your own: tracks the model as "model", with what export() needs to write its folder."""
    worker.track("model", model, Layout.DATA_PARALLEL)
    archive = hf_export.keep_tokenizer(tokenizer, worker._native.run_dir(), writes=worker.rank == 0)
    worker._add(Tracked("pretrained", Scope.RESIZABLE, hf_export.Recipe(model, archive).get, lambda _: None))


def export(
    run_dir: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    step: int | None = None,
    max_part_bytes: int = hf_export.MAX_PART_BYTES,
) -> None:
    """Writes the model of the newest checkpoint, or of that of `step`, as a folder that from_pretrained() loads."""
    hf_export.export(run_dir, out, step, max_part_bytes)
