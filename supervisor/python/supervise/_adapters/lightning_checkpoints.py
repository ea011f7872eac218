"""Lightning's own checkpoints, where each start has a new folder for them, as under Hydra or a versioned logger.

ModelCheckpoint forgets its best scores if its folder has changed. So a resumed run links the files that it kept into
the new folder, which then holds what an undisturbed run's would. The old folder is left as it is.
"""

from __future__ import annotations

import os
import shutil
from typing import Any

PATHS = ("best_model_path", "kth_best_model_path", "last_model_path")


def folder_of(trainer: Any) -> str:
    return str(getattr(trainer.checkpoint_callback, "dirpath", None) or trainer.default_root_dir)


def _link(source: str, target: str) -> bool:
    """Whether `target` now holds that checkpoint. A file that is there already is never replaced."""
    if os.path.lexists(target) or not os.path.isfile(source):
        return os.path.isfile(source) and os.path.isfile(target) and os.path.samefile(source, target)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(os.path.realpath(source), target)
    except OSError:
        shutil.copy2(source, partial := f"{target}.partial")
        os.rename(partial, target)
    return True


def carry_over(trainer: Any, callback_states: dict[str, Any]) -> None:
    """Rewrites the saved state of each ModelCheckpoint for its present folder."""
    for callback in trainer.checkpoint_callbacks:
        state = callback_states.get(getattr(callback, "state_key", type(callback).__qualname__), {})
        new = getattr(callback, "dirpath", None)
        if not new or (old := state.get("dirpath")) in (None, new) or "best_k_models" not in state:
            continue
        moved = {}
        if trainer.is_global_zero and "://" not in f"{old}{new}":
            for path in {*state["best_k_models"], *(state[name] for name in PATHS)} - {""}:
                if _link(path, target := os.path.join(new, os.path.relpath(path, old))):
                    moved[path] = target
        moved = trainer.strategy.broadcast(moved)
        state["best_k_models"] = {moved.get(path, path): score for path, score in state["best_k_models"].items()}
        state.update({name: moved.get(state[name], state[name]) for name in PATHS}, dirpath=new)
