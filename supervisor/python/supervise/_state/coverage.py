"""Checks whether the tracked state covers the training, so that a resume is not wrongly called exact."""

from __future__ import annotations

import sys
from typing import Any

from supervise import _native
from supervise._state import fsdp, tracking
from supervise._state.arrays import instances_of, is_a, is_tensor, local_of
from supervise._state.late_schedulers import is_scheduler


def trains_batch_norm(model: Any) -> bool:
    """Whether some layer normalises by the statistics of its batch, now or once the model is set to train."""

    def uses_batch(layer: Any) -> bool:
        # A model in eval mode, as from_pretrained() gives it, is about to be trained unless it is frozen.
        to_be_trained = not model.training and any(one.requires_grad for one in model.parameters())
        return bool(layer.training or to_be_trained or getattr(layer, "running_mean", None) is None)

    def is_batch_norm(layer: Any) -> bool:
        # A layer of a TorchScript model keeps only the name of its class.
        scripted = is_a(layer, "torch.jit", "ScriptModule") and layer.original_name.startswith("BatchNorm")
        return bool(scripted or is_a(layer, "torch.nn.modules.batchnorm", "_BatchNorm"))

    return any(is_batch_norm(layer) and uses_batch(layer) for layer in model.modules())


def _has_scheduler(optimizer: Any) -> bool:
    """Every scheduler of torch wraps its optimizer's step(), and marks the wrapper. The mark was renamed in 2.4."""
    return any(hasattr(optimizer.step, mark) for mark in ("_wrapped_by_lr_sched", "_with_counter"))


def _holds_key(state: object, key: str) -> bool:
    if isinstance(state, dict):
        return key in state or any(_holds_key(value, key) for value in state.values())
    return isinstance(state, (list, tuple)) and any(_holds_key(value, key) for value in state)


def _addresses_in(state: object) -> set[int]:
    if isinstance(state, (dict, list, tuple)):
        return set().union(*map(_addresses_in, state.values() if isinstance(state, dict) else state))
    return {local_of(state).data_ptr()} if is_tensor(state) else set()


def _has_loader_iterator() -> bool:
    base = getattr(sys.modules.get("torch.utils.data.dataloader"), "_BaseDataLoaderIter", None)
    return bool(base and instances_of(set(base.__subclasses__())))


def _ddp_reorders_sums() -> bool:
    """DDP regroups its gradients after its first step. The order of a sum of two does not matter, but of three does."""
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return False
    if distributed.get_world_size() < 3:
        return False
    # The trainer may track the model inside the wrapper, so the wrapper has to be looked for.
    base = sys.modules["torch.nn.parallel"].DistributedDataParallel
    return any(
        ddp.process_group.size() >= 3 and (ddp.static_graph or not ddp.find_unused_parameters)
        for ddp in instances_of({base, *base.__subclasses__()})
        if hasattr(ddp, "reducer")
    )


class CoverageChecker:
    """Tells the Worker of BatchNorm, and of a weight, scheduler or loader that is not tracked."""

    def __init__(self, worker: _native.Worker) -> None:
        self._worker = worker
        self._optimizers: list[Any] = []
        self._has_batch_norm = False
        self._holders: list[tracking.Tracked] = []  # All that may hold a weight.
        self._steps = 0
        self.data_is_covered = False
        """Whether the position in the data is tracked, may be, or follows from the step."""
        self.schedule_is_covered = False

    def add(self, tracked: tracking.Tracked, state: object) -> None:
        if not isinstance(tracked, (tracking.Optimizer, tracking.Generators)):
            self._holders.append(tracked)
        if isinstance(tracked, tracking.Module):
            self._check_models()
        elif isinstance(tracked, tracking.Optimizer):
            self._optimizers.append(tracked.optimizer)
        elif not isinstance(tracked, (tracking.Generators, tracking.OneArray)):
            # A scheduler's state may be tracked as a part of some other object's.
            self.schedule_is_covered |= _holds_key(tracked.get(), "last_epoch")
            known = is_scheduler(state) or is_a(state, "torch.amp", "GradScaler")
            known |= is_a(state, "deepspeed", "DeepSpeedEngine")
            self.data_is_covered |= not known

    def on_step(self) -> None:
        """Looks after steps 1, 2, 4 and so on, since layers may be unfrozen later but each look walks the models."""
        self._steps += 1
        if self._steps & (self._steps - 1):
            return
        self._check_models()
        for name in filter(None, (fsdp.stale_weight(one.module) for one in self._models() if one.is_sharded)):
            self._worker.inexact(
                f"FSDP reads {name} from a stale copy; a tied weight needs rows that divide among the ranks"
            )
        if not self.schedule_is_covered and any(map(_has_scheduler, self._optimizers)):
            self._worker.inexact("the schedule may start over: the optimizer has a scheduler that is not tracked")
        if self._steps == 1:
            self._check_first_step()

    def clear(self) -> None:
        self._optimizers.clear()
        self._holders.clear()

    def _check_first_step(self) -> None:
        if not self.data_is_covered and _has_loader_iterator():
            self._worker.inexact("the data may start over: the position of its DataLoader is not tracked")
        if self._updates_untracked_weight():
            self._worker.inexact("a weight may start over: the optimizer updates one that is not tracked")
        if _ddp_reorders_sums():
            self._worker.reorders_sums()

    def _models(self) -> list[tracking.Module]:
        return [holder for holder in self._holders if isinstance(holder, tracking.Module)]

    def _updates_untracked_weight(self) -> bool:
        # The optimizer of a sharded model may hold flat or wider copies of its weights.
        if any(holder.is_sharded for holder in self._holders):
            return False
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        weights = {id(one): one for group in groups for one in group["params"] if one.requires_grad}
        for model in self._models():
            for weight in model.module.parameters():
                weights.pop(id(weight), None)
        others = [holder for holder in self._holders if not isinstance(holder, tracking.Module)]
        return bool(weights) and not _addresses_in([*weights.values()]) <= _addresses_in([one.get() for one in others])

    def _check_models(self) -> None:
        if not self._has_batch_norm and any(trains_batch_norm(model.module) for model in self._models()):
            self._worker.couples_samples("the model has BatchNorm layers")
            self._has_batch_norm = True
