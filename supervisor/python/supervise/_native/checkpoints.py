"""Reads and commits checkpoints with no Worker."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Sequence
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, Callable

from supervise._native.library import Handle, callback, from_c, function, to_c
from supervise._native.state import Reader, Writer


class _Renamed(ctypes.Structure):
    _fields_ = (("tracked", c_char_p), ("value", c_char_p), ("name", c_char_p))


_open = function("checkpoint_open", c_char_p, POINTER(c_int64), c_bool, POINTER(c_void_p), waits=True)
_close = function("checkpoint_close", c_void_p, result=None)
_step = function("checkpoint_step", c_void_p, result=c_int64)
_read = function("checkpoint_read", c_void_p, c_int, c_int, c_int, c_void_p, c_void_p, waits=True)
_export = function("checkpoint_export", c_void_p, c_char_p, POINTER(_Renamed), c_size_t, c_uint64, waits=True)
_save_open = function(
    "save_open", c_char_p, POINTER(c_int64), c_int64, c_int, c_int, c_int, POINTER(c_void_p), waits=True
)
_save_close = function("save_close", c_void_p, result=None)
_save_number = function("save_number", c_void_p, result=c_int64)
_save_write = function("save_write", c_void_p, c_char_p, c_void_p, c_void_p, waits=True)
_save_commit = function("save_commit", c_void_p, c_int, c_int64, waits=True)


def _local_ranks() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


class Checkpoint:
    """The newest one, or that of `step`. With `pin`, a live run cannot take it away."""

    def __init__(self, run_dir: str | os.PathLike[str], step: int | None, *, pin: bool = True) -> None:
        _open(os.fsencode(run_dir), None if step is None else c_int64(step), pin, byref(pointer := c_void_p()))
        self._handle = Handle(pointer, _close)
        self.step: int = _step(self._handle)

    def read(self, rank: int, visit: Callable[[str, Reader, dict[str, Any]], None], *, ranks: int = 0) -> None:
        """`visit` is given each tracked name, with its reader and its values that are no tensors.

        `ranks` is how many processes read together. Without it, this one plays a rank of those that saved it.
        """

        def on_tracked(tracked: bytes, pointer: int, kinds: Any) -> None:
            reader = Reader(pointer)
            getters = dict(enumerate((reader.integer, reader.real, reader.bytes), 1))  # As supervise_kind counts.
            scalars = {name: getters[kind](name) for name, kind in zip(reader.names(), kinds) if kind in getters}
            visit(from_c(tracked), reader, scalars)

        visitor = callback(on_tracked, c_char_p, c_void_p, POINTER(c_int))
        _read(self._handle, rank, ranks, min(ranks, _local_ranks()), visitor, None)

    def export(self, out: os.PathLike[str], values: Sequence[tuple[str, str, str]], max_part_bytes: int) -> None:
        """Writes safetensors. Each of the `values` is a tracked name, a value's name, and its name in the file."""
        rows = [_Renamed(*map(to_c, names)) for names in values]
        _export(self._handle, os.fsencode(out), (_Renamed * len(rows))(*rows), len(rows), max_part_bytes)


class SaveJob:
    def __init__(self, folder: str | os.PathLike[str], step: int | None, after: int, rank: int, ranks: int) -> None:
        given = None if step is None else c_int64(step)
        _save_open(
            os.fsencode(folder), given, after, rank, ranks, min(ranks, _local_ranks()), byref(pointer := c_void_p())
        )
        self._handle = Handle(pointer, _save_close)
        self.number: int = _save_number(self._handle)

    def write(self, tracked: str, save: Callable[[Writer], None]) -> None:
        _save_write(self._handle, to_c(tracked), callback(lambda pointer: save(Writer(pointer)), c_void_p), None)

    def commit(self, keep_last: int, keep_every: int) -> None:
        _save_commit(self._handle, keep_last, keep_every)
