"""StateWriter and StateReader. A tensor is described by its address, so that no framework is linked."""

from __future__ import annotations

import builtins
import ctypes
import enum
import functools
import itertools
from ctypes import POINTER, byref, c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_void_p
from typing import Any, Callable, NamedTuple, Optional, Sequence, Tuple

from supervise._errors import StateMismatch
from supervise._native.library import callback, from_c, function, to_c

# The owner, its address, type, shape and strides in elements (none if contiguous), and for CUDA memory the device's
# index and the trainer's stream. It is a bare tuple since training waits while one is made for each tensor.
Memory = Tuple[Any, int, str, Sequence[int], Sequence[int], Optional[Tuple[int, int]]]


class Scope(enum.IntEnum):
    REPLICATED = 0
    PER_RANK = 1
    RESIZABLE = 2


class Shard(NamedTuple):
    whole: Sequence[int]
    offset: Sequence[int]
    replicas: int = 1
    replica: int = 0


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("dtype", c_char_p),
        ("dimensions", c_size_t),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("is_cuda", c_bool),
        ("cuda_device", c_int),
        ("cuda_stream", c_void_p),
    )


class _NamedTensor(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("name_size", c_size_t), ("tensor", _Tensor), ("scope", c_int), ("finite", c_bool))


class _Shard(ctypes.Structure):
    _fields_ = (("whole", POINTER(c_int64)), ("offset", POINTER(c_int64)), ("replicas", c_int), ("replica", c_int))


NAMED = c_void_p, c_char_p, c_size_t  # A writer or a reader, and a value's name.
_write_tensor = function("write_tensor", *NAMED, POINTER(_Tensor), c_int, c_bool)
_write_tensors = function("write_tensors", c_void_p, POINTER(_NamedTensor), c_size_t)
_write_on_demand = function("write_tensor_on_demand", *NAMED, POINTER(_Tensor), c_void_p, c_void_p, c_int, c_bool)
_write_shard = function("write_shard", *NAMED, POINTER(_Tensor), POINTER(_Shard), c_bool)
_write_bytes = function("write_bytes", *NAMED, c_char_p, c_size_t, c_int)
_write_hold = function("write_hold", c_void_p, c_void_p, c_void_p)
_read_rank = function("read_rank", c_void_p, result=c_int)
_read_resized = function("read_resized", c_void_p, result=c_bool)
_read_count = function("read_count", c_void_p, result=c_size_t)
_read_name = function("read_name", c_void_p, c_size_t, POINTER(c_size_t), result=c_void_p)
_read_has = function("read_has", *NAMED, result=c_bool)
_read_describe = function("read_describe", *NAMED, POINTER(_Tensor))
_read_tensor = function("read_tensor", *NAMED, POINTER(_Tensor), waits=True)
_read_shard = function("read_shard", *NAMED, POINTER(_Tensor), POINTER(_Shard), waits=True)
_read_is_sharded = function("read_is_sharded", *NAMED, POINTER(c_bool))
_read_skip = function("read_skip", *NAMED)
_read_integer = function("read_integer", *NAMED, POINTER(c_int64))
_read_real = function("read_real", *NAMED, POINTER(c_double))
_read_bytes = function("read_bytes", *NAMED, POINTER(c_void_p), POINTER(c_size_t))
_read_mismatch = function("read_mismatch", c_void_p, c_char_p, result=None)

# What each snapshot that is being copied still reads. The library drops an entry when it is done, from any thread.
_held: dict[int, list[object]] = {}
_keys = itertools.count(1)
_release = ctypes.CFUNCTYPE(None, c_void_p)(_held.__delitem__)


def _new_tensor(dtype: str, shape: Sequence[int], strides: Sequence[int], cuda: tuple[int, int] | None) -> _Tensor:
    numbers = c_int64 * len(shape)
    place = (True, *cuda) if cuda else ()
    return _Tensor(None, dtype.encode(), len(shape), numbers(*shape), numbers(*strides) if strides else None, *place)


# A model has many tensors but few shapes. Only the training thread saves, so it can reuse a description.
_reused_tensor = functools.lru_cache(maxsize=4096)(_new_tensor)


def _describe(memory: Memory, make: Callable[..., _Tensor] = _new_tensor) -> _Tensor:
    tensor = make(*memory[2:])
    tensor.data = memory[1]
    return tensor


def _describe_shard(shard: Shard) -> _Shard:
    numbers = c_int64 * len(shard.whole)
    return _Shard(numbers(*shard.whole), numbers(*shard.offset), shard.replicas, shard.replica)


class Table:
    """The arguments of many calls of Writer.tensor(), without the tensors' owners."""

    def __init__(self, rows: Sequence[tuple[str, Memory, Scope, bool]]) -> None:
        self._named = [
            _NamedTensor(key := to_c(name), len(key), _describe(memory), scope, finite)
            for name, memory, scope, finite in rows
        ]
        self.rows = (_NamedTensor * len(rows))(*self._named)


class Writer:
    def __init__(self, pointer: int) -> None:
        self._pointer = c_void_p(pointer)
        self._owners = _held.setdefault(key := next(_keys), [])
        _write_hold(self._pointer, _release, key)

    def tensor(self, name: str, memory: Memory, scope: Scope, finite: bool) -> None:
        self._owners.append(memory)
        _write_tensor(self._pointer, key := to_c(name), len(key), _describe(memory, _reused_tensor), scope, finite)

    def shard(self, name: str, memory: Memory, shard: Shard, finite: bool) -> None:
        self._owners.append(memory)
        _write_shard(self._pointer, key := to_c(name), len(key), _describe(memory), _describe_shard(shard), finite)

    def tensors(self, table: Table, owners: object) -> None:
        self._owners.append(owners)
        _write_tensors(self._pointer, table.rows, len(table.rows))

    def tensor_on_demand(
        self, name: str, dtype: str, shape: Sequence[int], fetch: Callable[[], Memory], scope: Scope, finite: bool
    ) -> None:
        fetched: list[object] = []

        def give(into: Any) -> None:
            into[0] = tensor = _describe(memory := fetch())
            fetched.extend((memory, tensor))

        # A callback is freed only by the garbage collector, so it must not be what holds a copy of a tensor.
        self._owners += [giver := callback(give, POINTER(_Tensor)), _Emptier(fetched)]
        described = _new_tensor(dtype, shape, (), None)
        _write_on_demand(self._pointer, key := to_c(name), len(key), described, giver, None, scope, finite)

    def bytes(self, name: str, value: builtins.bytes, scope: Scope) -> None:
        _write_bytes(self._pointer, key := to_c(name), len(key), value, len(value), scope)


class _Emptier:
    def __init__(self, items: list[object]) -> None:
        self._items = items

    def __del__(self) -> None:
        self._items.clear()


class Reader:
    def __init__(self, pointer: int) -> None:
        self._pointer = c_void_p(pointer)
        self.rank: int = _read_rank(self._pointer)
        self.resized: bool = _read_resized(self._pointer)

    def names(self) -> list[str]:
        size = c_size_t()
        starts = (_read_name(self._pointer, index, byref(size)) for index in range(_read_count(self._pointer)))
        return [from_c(ctypes.string_at(start, size.value)) for start in starts]

    def has(self, name: str) -> bool:
        return bool(_read_has(self._pointer, key := to_c(name), len(key)))

    def describe(self, name: str) -> tuple[str, list[int]]:
        _read_describe(self._pointer, key := to_c(name), len(key), tensor := _Tensor())
        return tensor.dtype.decode(), tensor.shape[: tensor.dimensions]

    def tensor(self, name: str, into: Memory) -> None:
        _read_tensor(self._pointer, key := to_c(name), len(key), _describe(into))

    def shard(self, name: str, into: Memory, shard: Shard) -> None:
        _read_shard(self._pointer, key := to_c(name), len(key), _describe(into), _describe_shard(shard))

    def is_sharded(self, name: str) -> bool:
        _read_is_sharded(self._pointer, key := to_c(name), len(key), sharded := c_bool())
        return sharded.value

    def skip(self, name: str) -> None:
        _read_skip(self._pointer, key := to_c(name), len(key))

    def integer(self, name: str) -> int:
        _read_integer(self._pointer, key := to_c(name), len(key), value := c_int64())
        return value.value

    def real(self, name: str) -> float:
        _read_real(self._pointer, key := to_c(name), len(key), value := c_double())
        return value.value

    def bytes(self, name: str) -> builtins.bytes:
        _read_bytes(self._pointer, key := to_c(name), len(key), start := c_void_p(), size := c_size_t())
        return ctypes.string_at(start, size.value)


def state_callbacks(save: Callable[[Writer], None], load: Callable[[Reader], None]) -> tuple[Any, Any]:
    def read(pointer: int) -> None:
        try:
            load(Reader(pointer))
        except StateMismatch as error:
            _read_mismatch(pointer, to_c(str(error)))
            raise

    return callback(lambda pointer: save(Writer(pointer)), c_void_p), callback(read, c_void_p)
