"""Writes a checkpoint as a folder in DCP's own format, through DCP's own writer and one block of rows at a time."""

from __future__ import annotations

import dataclasses
import math
import os
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.distributed.checkpoint import FileSystemWriter
from torch.distributed.checkpoint.metadata import ChunkStorageMetadata, Metadata, MetadataIndex
from torch.distributed.checkpoint.planner import SavePlan, TensorWriteData, WriteItem, WriteItemType

from supervise._dcp.entries import Entries
from supervise._errors import Error
from supervise._native import Checkpoint

BLOCK_BYTES = 32 << 20


def _blocks(shape: list[int], element_size: int) -> list[ChunkStorageMetadata]:
    if not math.prod(shape) or not shape:
        return [ChunkStorageMetadata(torch.Size([0] * len(shape)), torch.Size(shape))]
    rows = max(1, BLOCK_BYTES // (math.prod(shape[1:]) * element_size))
    return [
        ChunkStorageMetadata(
            torch.Size([at, *[0] * len(shape[1:])]), torch.Size([min(rows, shape[0] - at), *shape[1:]])
        )
        for at in range(0, shape[0], rows)
    ]


class _Source:
    """Stands in for a SavePlanner, of which the writer needs only this."""

    def __init__(self, entries: Entries) -> None:
        self._entries = entries

    def resolve_data(self, item: Any) -> Any:
        if item.type == WriteItemType.BYTE_IO:
            return self._entries.pickled(item.index.fqn)
        block = torch.empty(item.tensor_data.chunk.sizes, dtype=item.tensor_data.properties.dtype)
        self._entries.fill(item.index.fqn, item.tensor_data.chunk.offsets, block)
        return block


def export(run_dir: str | os.PathLike[str], out: str | os.PathLike[str], *, step: int | None = None) -> int:
    """Writes the newest checkpoint, or that of `step`, as a folder that dcp.load() reads alone. Returns its step."""
    checkpoint = Checkpoint(run_dir, step)
    if (folder := Path(out)).joinpath(".metadata").exists():
        raise Error(f"{out} holds a checkpoint already", "name a new folder")
    folder.mkdir(parents=True, exist_ok=True)
    # Damage may come to light halfway, and must leave no files behind.
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        _write(checkpoint, scratch)
        for file in sorted(Path(scratch).iterdir(), key=lambda one: one.name == ".metadata"):
            file.replace(folder / file.name)
    return checkpoint.step


def _write(checkpoint: Checkpoint, out: str) -> None:
    # With one file for all, the writer would keep every tensor until it closes that.
    writer = FileSystemWriter(out, single_file_per_rank=False, per_thread_copy_ahead=0)
    writer.set_up_storage_writer(True)
    metadata = Metadata({}, planner_data={})
    results: list[Any] = []

    def write(entries: Entries) -> None:
        items = []
        for path, described in entries.metadata().items():
            metadata.state_dict_metadata[path] = described
            if not hasattr(described, "chunks"):
                items.append(WriteItem(MetadataIndex(path), WriteItemType.BYTE_IO))
                continue
            described.chunks = _blocks(list(described.size), described.properties.dtype.itemsize)
            for number, block in enumerate(described.chunks):
                data = TensorWriteData(block, described.properties, described.size)
                items.append(
                    WriteItem(MetadataIndex(path, block.offsets, number), WriteItemType.SHARD, tensor_data=data)
                )
        metadata.planner_data.update(entries.paths)
        # Each tracked entry plays one rank, and so gets file names of its own.
        plans = [SavePlan([])] * len(results) + [writer.prepare_local_plan(SavePlan([]))]
        plan = dataclasses.replace(writer.prepare_global_plan(plans)[-1], items=items)
        source: Any = _Source(entries)
        results.append(writer.write_data(plan, source).wait())

    checkpoint.read(0, lambda *one: write(Entries(*one)))
    writer.finish(metadata, results)
