"""The two ways in to transformers' Trainer: the script's call of attach(), and the start-up hook."""

from __future__ import annotations

from functools import partial
from typing import Any

import transformers

from supervise._adapters import attached, hf_sharding
from supervise._adapters.hf_loops import SingleLoop, SplitLoop
from supervise._adapters.hooks import Hooks, Method, release_of
from supervise._adapters.link import join, refuse_second_attach, stage_name
from supervise._errors import Error
from supervise._worker import Worker

OLDEST, FIRST_SPLIT, NEWEST = "4.46", "5.3", "5.27"
RANKS_HINT = "on CPUs, set use_cpu=True"
LOOP_METHODS = ("_inner_training_loop", "_run_epoch")


def _loop() -> type[SingleLoop] | type[SplitLoop]:
    return SplitLoop if release_of(transformers.__version__) >= release_of(FIRST_SPLIT) else SingleLoop


def _check(trainer: Any) -> None:
    """Also for what only a resume needs, so that a release which lacks it is refused before any training."""
    hooks = Hooks("transformers", NEWEST)
    hooks.require_version(OLDEST)
    _loop().require(trainer, hooks)
    hooks.require(trainer, "get_batch_samples", "_load_from_checkpoint", "_load_optimizer_and_scheduler")
    hooks.require(trainer, "_load_rng_state", "_maybe_log_save_evaluate", "_evaluate")
    hooks.require_torch()
    hf_sharding.check(trainer, has_split_loop=_loop() is SplitLoop)
    hooks.warn_if_newer()


def _check_unasked(trainer: Any) -> None:
    _check(trainer)
    if trainer.args.device.type not in ("cpu", "cuda"):
        raise Error(f"the adapter is not tested on {trainer.args.device.type} devices")
    for name in LOOP_METHODS:
        code = getattr(getattr(trainer, name, None), "__code__", None)
        # An override that calls the method it replaces names it.
        if code and code.co_filename != transformers.trainer.__file__ and name not in code.co_names:
            raise Error(f"{type(trainer).__name__} has a training loop of its own")


def _train(trainer: Any, worker: Worker, train: Method, given: Any, *arguments: Any, **options: Any) -> Any:
    with worker, Hooks("transformers", NEWEST) as hooks:
        _loop()(trainer, worker, hooks, given)
        return train(None, None, *arguments, **options)


def _place(trainer: Any) -> tuple[int, int, str, str]:
    args = trainer.args
    return args.process_index, args.world_size, RANKS_HINT, stage_name(trainer.model, args.output_dir)


def attach(trainer: Any, worker: Worker | None) -> None:
    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"attach() takes a transformers.Trainer, not a {type(trainer).__name__}")
    _check(trainer)
    if "train" in vars(trainer):
        refuse_second_attach(worker)
    train = trainer.train

    def supervised_train(resume_from_checkpoint: Any = None, trial: Any = None, *arguments: Any, **options: Any) -> Any:
        if trial is not None:  # A search draws other settings in each start, and abandons trials halfway.
            return train(resume_from_checkpoint, trial, *arguments, **options)
        return _train(trainer, join(worker, *_place(trainer)), train, resume_from_checkpoint, *arguments, **options)

    trainer.train = supervised_train


def train_attached(
    original: Method, trainer: Any, resume_from_checkpoint: Any = None, trial: Any = None, *rest: Any, **options: Any
) -> Any:
    """Stands in for Trainer.train()."""
    train = partial(original, trainer)
    # `model_path` is an old name for the checkpoint, which Trainer would load by itself.
    wanted = trial is None and "model_path" not in options and attached.is_wanted()
    is_safe = wanted and attached.passes_check(partial(_check_unasked, trainer))
    if is_safe and (worker := attached.join_attached(attached.AttachedWorker, *_place(trainer))):
        return _train(trainer, worker, train, resume_from_checkpoint, *rest, **options)
    return train(resume_from_checkpoint, trial, *rest, **options)
