"""Lightning's own checkpoints, where each start has a new folder for them, as under Hydra or a versioned logger.

ModelCheckpoint forgets its best scores if its folder has changed. So a resumed run links the files that it kept into
the new folder, which then holds what an undisturbed run's would. The old folder is left as it is.
"""

from __future__ import annotations

import os
import shutil
from typing import Any

from supervise._adapters import fingerprints
from supervise._adapters.link import say
from supervise._worker import Worker

PATHS = ("best_model_path", "kth_best_model_path", "last_model_path")


def folder_of(trainer: Any) -> str:
    return str(getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir)


def strategy_of(trainer: Any) -> Any:
    return getattr(trainer, "strategy", None) or trainer.training_type_plugin  # Its name before 1.6.


def _link(source: str, target: str) -> bool:
    """Whether `target` now holds that checkpoint. A file that is there already is never replaced."""
    if os.path.lexists(target) or not os.path.isfile(source):
        return os.path.isfile(source) and os.path.isfile(target) and os.path.samefile(source, target)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(source):  # A `last.ckpt` that names one of the others.
        os.symlink(os.readlink(source), target)
        return True
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, partial := f"{target}.partial")
        os.rename(partial, target)
    return True


def _move(trainer: Any, state: dict[str, Any], new: str) -> None:
    old, moved = state["dirpath"], {}
    if trainer.is_global_zero and "://" not in f"{old}{new}":
        for path in {*state["best_k_models"], *(state[name] for name in PATHS)} - {""}:
            if _link(path, target := os.path.join(new, os.path.relpath(path, old))):
                moved[path] = target
    moved = strategy_of(trainer).broadcast(moved)
    state["best_k_models"] = {moved.get(path, path): score for path, score in state["best_k_models"].items()}
    state.update({name: moved.get(state[name], state[name]) for name in PATHS}, dirpath=new)


def carry_over(trainer: Any, callback: Any, state: dict[str, Any]) -> None:
    """Rewrites the saved state of a ModelCheckpoint for its present folder."""
    new = getattr(callback, "dirpath", None)
    if new and state.get("dirpath") not in (None, new) and "best_k_models" in state:
        _move(trainer, state, new)
    if "current_score" in state:  # It saves this, but does not load it.
        callback.current_score = state["current_score"]
    if hasattr(callback, "_last_checkpoint_saved") and (last := state.get("last_model_path")):
        # It does not save this. Without it, it would write through the link, and over its best checkpoint.
        is_link = trainer.is_global_zero and os.path.islink(last)
        target = os.path.join(os.path.dirname(last), os.readlink(last)) if is_link else ""
        callback._last_checkpoint_saved = strategy_of(trainer).broadcast(target)


def best_fingerprints(trainer: Any) -> list[str]:
    return [fingerprints.of_checkpoint(getattr(one, "best_model_path", None)) for one in trainer.checkpoint_callbacks]


def disown_overwritten(trainer: Any, worker: Worker, saved: list[str]) -> None:
    """A script that goes on to load such a checkpoint then fails with the reason, and one that does not can finish."""
    for callback, then, now in zip(trainer.checkpoint_callbacks, saved, best_fingerprints(trainer) if saved else ()):
        if worker.superseded and then and now and then != now:
            say(worker, f"warning: this Trainer has finished, but {fingerprints.OVERWRITTEN}")
            callback.best_model_path += f" ({fingerprints.OVERWRITTEN})"
