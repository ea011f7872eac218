"""DCP's StorageReader."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Any, Callable

import torch.distributed as dist
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadItemType
from torch.distributed.checkpoint.storage import StorageReader

from supervise._dcp.entries import Entries, done
from supervise._errors import Error
from supervise._native import Checkpoint


class Reader(StorageReader):
    """Reads the newest checkpoint in `folder`, or that of `step`. A Writer or a Worker may have saved it."""

    def __init__(self, folder: str | os.PathLike[str], *, step: int | None = None) -> None:
        self._folder, self._wanted = folder, step
        self._checkpoint: Checkpoint | None = None
        self._owners: dict[str, int] = {}  # Which of the tracked entries each path belongs to.
        self.step: int | None = None
        """Of the checkpoint that was last read."""

    def has_checkpoint(self) -> bool:
        """False at a first start. A damaged checkpoint counts, so that loading names the damage."""
        return any(Path(self._folder).glob("checkpoints/*.manifest"))

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        self._folder = checkpoint_id or self._folder

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return True

    def _visit(self, visit: Callable[[int, Entries], None]) -> None:
        assert self._checkpoint
        is_alone = not dist.is_available() or not dist.is_initialized()
        rank, ranks = (0, 0) if is_alone else (dist.get_rank(), dist.get_world_size())
        numbers: dict[str, int] = {}
        self._checkpoint.read(
            rank, lambda *one: visit(numbers.setdefault(one[0], len(numbers)), Entries(*one)), ranks=ranks
        )

    def read_metadata(self, *args: Any, **kwargs: Any) -> Metadata:
        self._checkpoint = Checkpoint(self._folder, self._wanted, pin=False)
        self.step = self._checkpoint.step
        metadata = Metadata({}, planner_data={})

        def describe(owner: int, entries: Entries) -> None:
            metadata.state_dict_metadata.update(found := entries.metadata())
            metadata.planner_data.update(entries.paths)
            self._owners.update(dict.fromkeys(found, owner))

        self._visit(describe)
        return metadata

    def set_up_storage_reader(self, metadata: Metadata, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        """read_metadata() has done all that there is to do."""

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=self.step)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len(steps := {plan.storage_data for plan in plans}) > 1:
            raise Error(f"the ranks see different steps in {self._folder}: {sorted(steps)}", "name one with step=")
        return plans

    def read_data(self, plan: Any, planner: Any) -> Any:
        def read(owner: int, entries: Entries) -> None:
            for item in plan.items:
                path = item.storage_index.fqn
                if self._owners[path] != owner:
                    continue
                if item.type == LoadItemType.BYTE_IO:
                    planner.load_bytes(item, entries.pickled(path))
                else:
                    entries.fill(path, item.storage_offsets, target := planner.resolve_tensor(item).detach())
                    planner.commit_tensor(item, target)

        self._visit(read)
        self._checkpoint = None
        return done(None)
