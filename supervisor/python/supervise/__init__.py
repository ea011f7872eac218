"""Snapshots, exact resume and adaptation for Python trainers. docs/python.md is the manual.

worker = supervise.Worker()
worker.track("model", model, supervise.Layout.DATA_PARALLEL)
for done in range(worker.restore(), steps):
    worker.step(train_step())
    if worker.stopping():
        break
sys.exit(worker.finish())
"""

from __future__ import annotations

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from supervise import _native
from supervise._errors import Error, StateMismatch
from supervise._sampler import MicroBatch, Sampler
from supervise._state.load import load
from supervise._state.tracking import Layout
from supervise._worker import Keep, Worker

__all__ = ["Error", "Keep", "Layout", "MicroBatch", "Sampler", "StateMismatch", "Worker", "load"]
__version__: str = _native.version

if TYPE_CHECKING:
    from supervise import dcp as dcp
    from supervise import huggingface as huggingface
    from supervise import lightning as lightning
else:

    def __getattr__(name: str) -> ModuleType:
        """The adapters import their frameworks, so they are loaded on first use."""
        if name not in ("dcp", "huggingface", "lightning"):
            raise AttributeError(f"module 'supervise' has no attribute {name!r}")
        return importlib.import_module(f"supervise.{name}")
