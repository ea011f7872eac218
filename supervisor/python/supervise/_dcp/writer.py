"""DCP's StorageWriter. DCP has chosen one rank for each piece by the time that it is written."""

from __future__ import annotations

import dataclasses
import json
import os
from collections import defaultdict
from typing import Any

import torch.distributed as dist
from torch.distributed.checkpoint.planner import WriteItemType
from torch.distributed.checkpoint.storage import StorageWriter, WriteResult

from supervise import _native
from supervise._dcp.entries import PATHS, PICKLED, TRACKED, done
from supervise._errors import Error
from supervise._state.arrays import Streams, flaw_of
from supervise._state.shards import Cut, write_shards, write_text
from supervise._worker import Keep

# The last number that this process has used in each folder. A shared file system may be slow to show that checkpoint.
_last_numbers: dict[str, int] = defaultdict(int)


class Writer(StorageWriter):
    """Each save adds a checkpoint to `folder`, which `supervise ls`, `verify` and `export` take as a run directory.

    Without a `step`, the checkpoints are counted from 1. Pass the `process_group` that you pass to dcp.save(), if that
    has only some of the ranks. Wait for one save before you begin the next.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        step: int | None = None,
        keep: Keep | None = None,
        process_group: Any = None,
    ) -> None:
        self._folder, self._step, self._keep = os.path.abspath(folder), step, keep or Keep()
        if self._keep.lowest or self._keep.highest:
            raise ValueError("a Writer has no metrics, so its Keep can have only `last` and `every`")
        is_alone = not dist.is_available() or not dist.is_initialized()
        self._place = (0, 1) if is_alone else (dist.get_rank(process_group), dist.get_world_size(process_group))
        self._job: _native.SaveJob | None = None

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._folder = os.path.abspath(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return True

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise Error("supervise.dcp.Writer needs use_collectives, since one rank completes the checkpoint for all")
        self._open()

    def _open(self) -> None:
        self._job = None  # It holds the lock.
        self._job = _native.SaveJob(self._folder, self._step, _last_numbers[self._folder], *self._place)

    def prepare_local_plan(self, plan: Any) -> Any:
        assert self._job
        return dataclasses.replace(plan, storage_data=self._job.number)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        if len(plans) == 1 and self._place != (0, 1):  # With no_dist.
            self._place = 0, 1
            self._open()
        elif self._place != (0, len(plans)):
            rank, ranks = self._place
            raise Error(
                f"dcp.save() has {len(plans)} ranks, but its coordinator is the Writer's rank {rank} of {ranks}",
                "give both the same process_group, and leave the coordinator at rank 0",
            )
        # A plan that DCP has cached comes with no number.
        elif len({plan.storage_data for plan in plans} - {None}) > 1:
            raise Error(f"the ranks see different checkpoints in {self._folder}", "all nodes must share that folder")
        return plans

    def write_data(self, plan: Any, planner: Any) -> Any:
        assert self._job
        _last_numbers[self._folder] = self._job.number
        results = []

        def save(out: _native.Writer) -> None:
            streams: Streams = {}
            if self._place[0] == 0:
                write_text(out, PATHS, json.dumps(getattr(planner, "mappings", {}), default=str).encode())
            for item in plan.items:
                data, path = planner.resolve_data(item), item.index.fqn
                if item.type == WriteItemType.BYTE_IO:
                    write_text(out, PICKLED + path, data.getvalue())
                    results.append(WriteResult(item.index, len(data.getvalue()), None))
                    continue
                if flaw := flaw_of(data):
                    raise TypeError(f"{path} cannot be saved: it is {flaw}")
                write_shards(
                    out, path, data, Cut.of_box(item.tensor_data.size, item.tensor_data.chunk.offsets), False, streams
                )
                results.append(WriteResult(item.index, data.numel() * data.element_size(), None))

        self._job.write(TRACKED, save)
        return done(results)

    def finish(self, metadata: Any, results: Any) -> None:
        job, self._job = self._job, None
        assert job
        job.commit(self._keep.last, self._keep.every)

    def __getstate__(self) -> dict[str, Any]:
        """async_save() may send it to another process."""
        return {**vars(self), "_job": None}
