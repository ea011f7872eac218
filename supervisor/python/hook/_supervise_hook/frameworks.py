"""Puts the observer into PyTorch, and the adapters into the Trainers. Each is loaded only when training begins."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys

from . import MODE, PACKAGE, SUBMITIT, configs, load

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable


def carried_package(installed: Any) -> Any:
    """Finds `supervise`: the package of the command that runs this job, in place of any other release of it."""
    places = list(getattr(installed, "submodule_search_locations", None) or ())
    is_ours = any(os.path.exists(os.path.join(place, "_worker.py")) for place in places)
    if not PACKAGE or (installed and installed.origin and not is_ours):
        return installed
    # Only an installed package has the command, and its __main__.py.
    places = [PACKAGE, *(places if is_ours else ())]
    start = os.path.join(PACKAGE, "__init__.py")
    return importlib.util.spec_from_file_location("supervise", start, submodule_search_locations=places)


@functools.lru_cache(maxsize=None)
def _adapter(name: str) -> Any:
    try:
        return importlib.import_module(f"supervise._adapters.{name}")
    except Exception as error:
        if os.environ.get("RANK", "0") == "0":
            reason = f"its Python cannot load the adapter: {error}"
            print(f"supervise: observing the trainer instead of attaching: {reason}", file=sys.stderr, flush=True)
        return None


def _attach(owner: type, method: str, adapter: str, function: str) -> None:
    original = getattr(owner, method)

    @functools.wraps(original)
    def attached(*arguments: Any, **options: Any) -> Any:
        if module := _adapter(adapter):
            return getattr(module, function)(original, *arguments, **options)
        return original(*arguments, **options)

    setattr(owner, method, attached)


def _observe_from_first_optimizer(optimizer: Any) -> None:
    original: Callable[..., None] = optimizer.__init__

    @functools.wraps(original)
    def create(self: Any, *arguments: Any, **options: Any) -> None:
        original(self, *arguments, **options)
        try:
            load("observer").on_optimizer(self)
        except Exception as error:
            optimizer.__init__ = original
            print(f"supervise: cannot observe the trainer: {error!r}", file=sys.stderr, flush=True)

    optimizer.__init__ = create


def _keep_config(hydra: Any) -> None:
    original = hydra.compose_config

    @functools.wraps(original)
    def compose_config(*arguments: Any, **options: Any) -> Any:
        configs[:] = [original(*arguments, **options)]
        return configs[0]

    hydra.compose_config = compose_config


def _tell_spawned_ranks(spawn: Any) -> None:
    original = spawn.start_processes

    @functools.wraps(original)
    def start_processes(*arguments: Any, **options: Any) -> Any:
        with load("invocation").passed_on():
            return original(*arguments, **options)

    spawn.start_processes = start_processes


def _align_count_of_passes(accelerator: Any, *_: object, **__: object) -> None:
    """Accelerate ends an update whenever its count of passes is a multiple of the accumulation, and its checkpoints
    hold that count. So 3 passes made under an accumulation of 1 would leave only one for the first update under 2."""
    if "SUPERVISE_ACCUMULATION_CHANGED" in os.environ and isinstance(getattr(accelerator, "step", None), int):
        accelerator.step -= accelerator.step % accelerator.gradient_accumulation_steps


def enter(module: Any) -> None:
    """Call it once the module has been imported."""
    if module.__name__ == "hydra._internal.hydra":
        _keep_config(module.Hydra)
    elif module.__name__ == "torch.optim.optimizer":
        _observe_from_first_optimizer(module.Optimizer)
    elif module.__name__ == "torch.multiprocessing.spawn":
        _tell_spawned_ranks(module)
    elif module.__name__ == "accelerate.accelerator":
        load("passes").after(module.Accelerator, "load_state", _align_count_of_passes)
    elif module.__name__ == SUBMITIT:
        load("submitit").enter(module)
    elif MODE != "attach":
        return
    elif module.__name__ == "transformers.trainer":
        _attach(module.Trainer, "train", "hf_attach", "train_attached")
    elif hasattr(module.Trainer, "_run_stage") and not hasattr(module.Trainer, "_run_train"):  # Lightning 2.
        _attach(module.Trainer, "fit", "lightning_attach", "fit_attached")
        _attach(module.Trainer, "_run", "lightning_attach", "run_attached")
    else:
        method = next(name for name in ("_run_train", "run_train", "train") if hasattr(module.Trainer, name))
        _attach(module.Trainer, method, "lightning_attach", "train_attached_by_epoch")
