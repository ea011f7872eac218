"""A checkpoint as DCP sees it: tensors and pickled values, under the dotted paths of a nested state."""

from __future__ import annotations

import io
import json
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.checkpoint._nested_dict import flatten_state_dict
from torch.distributed.checkpoint.metadata import (
    BytesStorageMetadata,
    ChunkStorageMetadata,
    TensorProperties,
    TensorStorageMetadata,
)

from supervise._native import Reader
from supervise._state.arrays import allocate, fill
from supervise._state.load import nested
from supervise._state.shards import Cut, fill_shards
from supervise._state.tree import read_text

# What a Writer stores is one tracked entry, in which all values are shards. Tensors have their paths as their names.
TRACKED, PICKLED, PATHS = "dcp", "dcp:pickled:", "dcp:paths"


def done(value: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(value)
    return future


class Entries:
    """Of one tracked name. It can be used for as long as its reader can."""

    def __init__(self, tracked: str, reader: Reader, scalars: dict[str, Any]) -> None:
        self._reader = reader
        self._tensors: dict[str, str] = {}  # Our name for each path.
        self._plain: dict[str, Any] = {}
        self._pickled: list[str] = []
        self.paths: dict[str, tuple[Any, ...]] = {}
        """The keys that each dotted path stands for."""
        if tracked == TRACKED and reader.has(PATHS):
            self._list_saved_by_dcp()
        else:
            self._list_saved_by_worker(tracked, scalars)

    def _list_saved_by_dcp(self) -> None:
        self.paths = {path: tuple(keys) for path, keys in json.loads(read_text(self._reader, PATHS)).items()}
        for name in self._reader.names():
            if name.startswith(PICKLED):
                self._pickled.append(name[len(PICKLED) :])
            elif name != PATHS:
                self._tensors[name] = name

    def _list_saved_by_worker(self, tracked: str, scalars: dict[str, Any]) -> None:
        names: dict[int, str] = {}

        def fetch(name: str, device: str | None) -> Any:
            if device is None:  # DCP pickles a NumPy array.
                fill(self._reader, name, array := allocate(*self._reader.describe(name), None))
                return array
            names[id(stand_in := torch.empty(0))] = name
            return stand_in

        flat, self.paths = flatten_state_dict({tracked: nested(self._reader, scalars, fetch)})
        self._tensors = {path: names[id(value)] for path, value in flat.items() if id(value) in names}
        self._plain = {path: value for path, value in flat.items() if path not in self._tensors}

    def metadata(self) -> dict[str, Any]:
        """Each tensor is shown as one chunk, since the engine has a planner of its own."""
        found: dict[str, Any] = {path: BytesStorageMetadata() for path in (*self._plain, *self._pickled)}
        for path, name in self._tensors.items():
            dtype, shape = self._reader.describe(name)
            whole = ChunkStorageMetadata(torch.Size([0] * len(shape)), torch.Size(shape))
            found[path] = TensorStorageMetadata(TensorProperties(getattr(torch, dtype)), whole.sizes, [whole])
        return found

    def pickled(self, path: str) -> io.BytesIO:
        if path not in self._plain:
            return io.BytesIO(read_text(self._reader, PICKLED + path))
        torch.save(self._plain[path], file := io.BytesIO())
        file.seek(0)
        return file

    def fill(self, path: str, offset: Sequence[int], into: Any) -> None:
        """As with DCP's own reader, `into` may be of another type than was saved."""
        dtype, whole = self._reader.describe(name := self._tensors[path])
        target = into if into.dtype == getattr(torch, dtype) else allocate(dtype, into.shape, "cpu")
        fill_shards(self._reader, name, target, Cut.of_box(whole, offset))
        if target is not into:
            into.copy_(target)
