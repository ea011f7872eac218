"""The two ways in to Lightning's Trainer: the script's call of attach(), and the start-up hook."""

from __future__ import annotations

import inspect
import os
from functools import partial
from typing import Any, Callable

from supervise._adapters import attached, lightning_epochs, lightning_state
from supervise._adapters.hooks import DO_WITHOUT, Hooks, Method
from supervise._adapters.lightning_checkpoints import folder_of
from supervise._adapters.link import join, refuse_second_attach, stage_name
from supervise._data.plan import planned_ranks
from supervise._errors import Error
from supervise._state.arrays import is_a
from supervise._state.generators import global_state, set_global_state
from supervise._worker import Worker

OLDEST, NEWEST = "2.0", "2.6"
RANKS_HINT = "give the Trainer devices= the number of ranks on this node"
STRATEGIES = ("SingleDeviceStrategy", "DDPStrategy", "FSDPStrategy", "ModelParallelStrategy")
# These replace the scheduler or the model's layers in the course of training, from hooks that a resume does not run.
NOT_RESUMED = ("StochasticWeightAveraging", "ModelPruning", "QuantizationAwareTraining")


def _package_of(trainer: Any) -> str:
    for name in ("lightning.pytorch", "pytorch_lightning"):
        if is_a(trainer, name, "Trainer"):
            return name
    raise TypeError(f"attach() takes a Lightning Trainer, not a {type(trainer).__name__}")


def _check(trainer: Any) -> None:
    hooks = Hooks(package := _package_of(trainer), NEWEST)
    hooks.require_version(OLDEST)
    hooks.require_torch()
    uses = partial(is_a, trainer.strategy, f"{package}.strategies")
    if not any(map(uses, STRATEGIES)) or uses("DeepSpeedStrategy"):
        raise Error(
            f"the adapter supports one device, DDP, FSDP and model parallelism, not {type(trainer.strategy).__name__}",
            DO_WITHOUT,
        )
    hooks.require(trainer, "_run", "_signal_connector", "_checkpoint_connector", "_data_connector")
    lightning_state.require_what_a_resume_needs(trainer, hooks)
    hooks.warn_if_newer()


def _check_model(model: Any) -> None:
    if "dataloader_iter" in inspect.signature(model.training_step).parameters:
        raise Error("a training_step that takes dataloader_iter is not supported", DO_WITHOUT)


def _check_callbacks(trainer: Any) -> None:
    for kind in (kind for callback in trainer.callbacks for kind in type(callback).__mro__):
        if kind.__name__ in NOT_RESUMED:
            raise Error(f"{kind.__name__} cannot be resumed exactly")


def _is_training(trainer: Any) -> bool:
    # A Tuner calls fit() too, and leaves it as soon as it has found its value.
    is_tuning = any(getattr(callback, "_early_exit", False) for callback in trainer.callbacks)
    return bool(trainer.state.fn == "fit") and not is_tuning


def _place(trainer: Any) -> tuple[int, int, str, str]:
    return trainer.global_rank, trainer.world_size, RANKS_HINT, stage_name(trainer.lightning_module, folder_of(trainer))


def match_world_size(trainer: Any) -> None:
    """The run may have other ranks or nodes now than the script asks for, which Lightning would refuse."""
    ranks, strategy = int(os.environ.get("WORLD_SIZE", 0)), trainer.strategy
    if ranks in (0, planned_ranks(ranks)) or not hasattr(strategy, "parallel_devices"):
        return
    local = int(os.environ.get("LOCAL_WORLD_SIZE", ranks))
    strategy.parallel_devices, strategy.num_nodes = strategy.parallel_devices[:local], ranks // local
    strategy._configure_launcher()


def _fit(trainer: Any, join_as: Callable[..., Worker | None], run: Callable[[], Any]) -> Any:
    # Its loaders need a newer torch than Lightning 1 may have.
    from supervise._adapters.lightning_data import Data
    from supervise._adapters.lightning_fit import Fit

    def set_up_environment(original: Method) -> None:
        random_state = global_state()
        original()
        if planned_ranks(trainer.world_size) == 1 < trainer.world_size:
            set_global_state(random_state)  # DDP has seeded them anew, so they would shuffle unlike one device's.
        if worker := join_as(*_place(trainer)):
            hooks.enter_context(worker)
            try:
                _check_callbacks(trainer)
            except Error as error:  # Only a script that has asked for the adapter gets here.
                worker.inexact(str(error))
            Fit(trainer, worker, hooks, Data(trainer, worker, hooks, package))

    with Hooks(package := _package_of(trainer), NEWEST) as hooks:
        hooks.wrap(trainer.strategy, "setup_environment", set_up_environment)
        return run()


def attach(trainer: Any, worker: Worker | None) -> None:
    _check(trainer)
    if "_run" in vars(trainer):
        refuse_second_attach(worker)
    match_world_size(trainer)
    # Not a closure: the spawn strategies pickle the Trainer.
    trainer._run = partial(_run_linked, trainer, worker)


def _run_linked(trainer: Any, worker: Worker | None, model: Any, *arguments: Any, **options: Any) -> Any:
    run = partial(type(trainer)._run, trainer, model, *arguments, **options)
    if not _is_training(trainer):
        return run()
    _check_model(model)
    return _fit(trainer, partial(join, worker), run)


def run_attached(original: Method, trainer: Any, model: Any, *arguments: Any, **options: Any) -> Any:
    """Stands in for Trainer._run(), which each rank calls."""
    run = partial(original, trainer, model, *arguments, **options)
    wanted = "_run" not in vars(trainer) and _is_training(trainer) and attached.is_wanted()
    checks = partial(_check, trainer), partial(_check_model, model), partial(_check_callbacks, trainer)
    if wanted and all(map(attached.passes_check, checks)):
        return _fit(trainer, partial(attached.join_attached, attached.AttachedWorker), run)
    return run()


def fit_attached(original: Method, trainer: Any, *arguments: Any, **options: Any) -> Any:
    """Stands in for Trainer.fit(), which comes before the ranks are launched."""
    if attached.is_wanted() and "_run" not in vars(trainer):
        match_world_size(trainer)
    return original(trainer, *arguments, **options)


def train_attached_by_epoch(original: Method, trainer: Any) -> Any:
    """Stands in for the method with which Lightning 1 trains, once a rank has its model and its optimizers."""
    hooks = Hooks(_package_of(trainer), NEWEST)
    # Its tuners train for a few steps too, and then put the weights back.
    is_tuning = any(one.filename.endswith("tuning.py") for one in inspect.stack(0))
    wanted = attached.is_wanted() and not is_tuning
    checks = partial(lightning_epochs.check, trainer, hooks), partial(_check_callbacks, trainer)
    is_safe = wanted and all(map(attached.passes_check, checks))
    if is_safe and (worker := attached.join_attached(attached.EpochWorker, *_place(trainer))):
        with worker, hooks:
            return lightning_epochs.EpochFit(trainer, worker, hooks).run(partial(original, trainer))
    return original(trainer)
