"""The settings of a transformers Trainer, as a resume compares them."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
from typing import Any

import torch

from supervise._adapters import hf_sharding, settings
from supervise._adapters.settings import NEXT_EPOCH, Settings
from supervise._data.plan import planned_ranks
from supervise._state.tracking import unwrap
from supervise._worker import Worker

WEIGHTS, SAMPLES = "the base model's weights", "training samples"
# These differ between starts or ranks by themselves.
UNSTABLE = ("local_rank", "logging_dir", "run_name", "resume_from_checkpoint")
# Parts of the names of settings that do not bear on the weights.
INCIDENTAL = ("log", "save", "eval", "hub", "report", "tqdm", "dataloader_", "_dir", "ddp_", "project", "trackio")
NOTES = dict.fromkeys(("model", WEIGHTS), "not in effect: the snapshot's weights are used")
NOTES.update(dict.fromkeys((SAMPLES, "per_device_train_batch_size", "gradient_accumulation_steps"), NEXT_EPOCH))
NOTES.update(seed=f"the random generators are the snapshot's, and {NEXT_EPOCH}", data_seed=NEXT_EPOCH)


def _fingerprint(model: Any) -> str | None:
    """Hashes a sample of the input embeddings, which unlike a new head or adapter are the same in each start."""
    with contextlib.suppress(AttributeError, NotImplementedError):
        values = model.get_input_embeddings().weight.detach().flatten()
        sample = values[:: max(1, len(values) // 4096)].to("cpu", torch.float32)
        return hashlib.sha256(sample.numpy().tobytes()).hexdigest()[:8]
    return None


def of_arguments(args: Any) -> Settings:
    """Call it before a remedy changes them."""
    names = [field.name for field in dataclasses.fields(args) if field.name not in UNSTABLE and field.name[0] != "_"]
    return settings.flatten({name: getattr(args, name, None) for name in names})


def of_model_and_data(trainer: Any, samples: int | None) -> Settings:
    """Call it before the snapshot's weights are loaded."""
    model = unwrap(trainer.model)
    adapters = {name: config.to_dict() for name, config in getattr(model, "peft_config", {}).items()}
    name = getattr(getattr(model, "config", None), "name_or_path", None)
    weights = None if hf_sharding.is_sharded(trainer) else _fingerprint(model)
    return settings.flatten(
        {
            "model": name,
            WEIGHTS: weights,
            SAMPLES: samples,
            settings.RANKS: planned_ranks(trainer.args.world_size),
            "peft": adapters,
        }
    )


def report(worker: Worker, changed: dict[str, tuple[Any, Any]], in_optimizer: dict[str, tuple[Any, Any]]) -> None:
    # A sharded model's weights are not hashed.
    changed = {name: pair for name, pair in changed.items() if name != WEIGHTS or all(pair)}
    # Where TrainingArguments made the optimizer, its own names say the same.
    named = list(changed.values())
    changed = {**changed, **{name: pair for name, pair in in_optimizer.items() if pair not in named}}
    notes = {**NOTES, **{name: "takes effect now" for name, pair in changed.items() if pair in in_optimizer.values()}}
    recipe = {name for name in changed if not any(part in name for part in INCIDENTAL)} - {WEIGHTS}
    settings.report(worker, changed, notes, recipe)
