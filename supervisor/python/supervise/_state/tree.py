"""Nested state as JSON and named arrays, without pickle. docs/python.md specifies the encoding, which is frozen."""

from __future__ import annotations

import base64
import collections
import ctypes
import importlib
import io
import json
import math
import sys
from collections.abc import Iterable
from pathlib import PosixPath
from typing import Any, Callable, Optional, Tuple

from supervise._errors import Error, with_hint
from supervise._native import Reader
from supervise._state.arrays import Array, flaw_of, is_a, is_array, is_on_cpu, is_tensor, local_of, name_of

STRUCTURE = "python:structure"
PLACEMENT = "python:placement"

Keys = Tuple[object, ...]
Fetch = Callable[[str, Optional[str]], Array]  # By name and type of device, which is None for a NumPy array.

MAPPINGS: dict[str, Any] = {"dict": dict, "ordered": collections.OrderedDict, "counter": collections.Counter}
COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
BINARIES: dict[str, Any] = {"bytes": bytes, "bytearray": bytearray}
FACTORIES: dict[str | None, Any] = {None: None, **{kind.__name__: kind for kind in (dict, list, set, int, float)}}
TAGS = {kind: tag for table in (MAPPINGS, COLLECTIONS, BINARIES) for tag, kind in table.items()}


class Flat:
    """A value taken apart. Raises TypeError, naming the place, for anything that would not come back the same."""

    def __init__(self, value: object, label: str) -> None:
        self.arrays: dict[str, Array] = {}
        self._label = label
        self._open: set[int] = set()
        self._root = self._encode(value, ())

    def structure(self) -> bytes:
        return json.dumps(self._root, separators=(",", ":")).encode()

    def _refuse(self, keys: Keys, what: str) -> Exception:
        place = self._label + "".join(f"[{key!r}]" for key in keys)
        error = TypeError(f"{place} cannot be saved: it is {what}")
        return with_hint(error, "state is kept without pickle; use tensors, arrays, numbers, text and plain containers")

    def _encode(self, value: Any, keys: Keys) -> object:
        kind = type(value)
        if value is None or kind in (str, bool):
            return value
        if kind is int:
            return value if value.bit_length() < 64 else {"int": hex(value)}
        if kind is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if is_array(value):
            return self._encode_array(value, keys)
        if id(value) in self._open:
            raise self._refuse(keys, "a container that holds itself")
        self._open.add(id(value))
        node = self._encode_container(value, keys)
        self._open.remove(id(value))
        return self._encode_rarity(value, keys) if node is None else node

    def _encode_array(self, array: Array, keys: Keys) -> object:
        tensor = is_tensor(array)
        if tensor and (flaw := flaw_of(local_of(array))):
            raise self._refuse(keys, flaw)
        name = ".".join(map(str, keys)) or "value"
        if not name.isascii():
            name = name.encode(errors="backslashreplace").decode()
        while name in self.arrays or name in (STRUCTURE, PLACEMENT):
            name += "'"
        self.arrays[name] = array
        if not tensor:
            return {"ndarray": name}
        return {"tensor": [name, "cuda" if array.is_cuda else "cpu" if is_on_cpu(array) else array.device.type]}

    def _encode_container(self, value: Any, keys: Keys) -> object:
        def items() -> list[object]:
            # Such as the state of Python's generator, which every snapshot has.
            if set(map(type, value)) == {int} and min(value) > -(2**63) and max(value) < 2**63:
                return list(value)
            return [self._encode(item, (*keys, index)) for index, item in enumerate(value)]

        def pairs() -> list[object]:
            return [[encode_key(key), self._encode(item, (*keys, key))] for key, item in value.items()]

        def encode_key(key: object) -> object:
            if type(key) is str:
                return key
            if is_tensor(key):
                raise self._refuse(keys, "a dict whose keys are tensors")
            return self._encode(key, keys)

        kind = type(value)
        if kind is list:
            return items()
        if kind is tuple:
            return {"tuple": items()}
        if kind in (set, frozenset):
            return {TAGS[kind]: sorted(items(), key=repr)}  # Ranks must agree, whatever their hash seeds.
        if kind in MAPPINGS.values():
            return {TAGS[kind]: pairs()}
        if kind is collections.deque:
            return {"deque": [value.maxlen, items()]}
        if kind is collections.defaultdict and value.default_factory in FACTORIES.values():
            return {"defaultdict": [getattr(value.default_factory, "__name__", None), pairs()]}
        return None

    def _encode_rarity(self, value: Any, keys: Keys) -> object:
        kind = type(value)
        if kind in BINARIES.values():
            return {TAGS[kind]: base64.b64encode(value).decode()}
        if kind is complex:
            return {"complex": [self._encode(value.real, keys), self._encode(value.imag, keys)]}
        if kind is PosixPath:
            return {"path": str(value)}
        if is_a(value, "torch", "Size"):
            return {"torch.Size": list(value)}
        if is_a(value, "torch", "dtype") or is_a(value, "torch", "device"):
            return {f"torch.{kind.__name__}": name_of(value)}
        numpy = sys.modules.get("numpy")
        if numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
            if value.dtype.hasobject:
                raise self._refuse(keys, "a NumPy array of Python objects")
            numpy.save(file := io.BytesIO(), value, allow_pickle=False)
            return {"npy" if kind is numpy.ndarray else "npy-scalar": base64.b64encode(file.getvalue()).decode()}
        advice = ", which needs a track() of its own" if hasattr(value, "state_dict") else ""
        raise self._refuse(keys, f"of type {kind.__qualname__}{advice}")


def assemble(structure: bytes, fetch: Fetch) -> Any:
    """Puts together what Flat took apart."""

    def decode(node: Any) -> Any:
        if isinstance(node, list):
            return [decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        ((tag, content),) = node.items()
        return _build(tag, decode(content), fetch)

    return decode(json.loads(structure))


def part_structure(key: object) -> str:
    """The name of the structure of one parameter's state, in an optimizer whose ranks hold different parameters."""
    return f"{STRUCTURE}:{key}"


def read_structures(reader: Reader, fetch: Fetch, only: Iterable[object] | None = None) -> Any:
    """Puts together a tracked entry, with the state of all its parameters or of `only` those."""
    value = assemble(reader.bytes(STRUCTURE), fetch)
    names = reader.names() if only is None else filter(reader.has, map(part_structure, only))
    for name in names:
        if name.startswith(part_structure("")) and reader.is_sharded(name):
            value["state"].update(assemble(read_text(reader, name), fetch)["state"])
    return value


def read_text(reader: Reader, name: str) -> bytes:
    """Of a tensor of bytes."""
    dtype, shape = reader.describe(name)
    text = ctypes.create_string_buffer(math.prod(shape))
    reader.tensor(name, (text, ctypes.addressof(text), dtype, shape, (), None))
    return text.raw


def _load_npy(text: str) -> Any:
    return importlib.import_module("numpy").load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


BUILDERS: dict[str, Callable[[Any], Any]] = {
    **COLLECTIONS,
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": lambda parts: complex(*parts),
    "path": PosixPath,
    "deque": lambda content: collections.deque(content[1], content[0]),
    "defaultdict": lambda content: collections.defaultdict(FACTORIES[content[0]], content[1]),
    "torch.Size": lambda sizes: importlib.import_module("torch").Size(sizes),
    "torch.device": lambda name: importlib.import_module("torch").device(name),
    "torch.dtype": lambda name: getattr(importlib.import_module("torch"), name),
    "npy": _load_npy,
    "npy-scalar": lambda text: _load_npy(text)[()],
}


def _build(tag: str, content: Any, fetch: Fetch) -> Any:
    if tag == "tensor":
        return fetch(*content)
    if tag == "ndarray":
        return fetch(content, None)
    if tag in MAPPINGS:
        return MAPPINGS[tag](dict(content))
    if tag in BINARIES:
        return BINARIES[tag](base64.b64decode(content))
    if tag in BUILDERS:
        return BUILDERS[tag](content)
    raise Error(f"the checkpoint holds a value of the unknown kind {tag!r}", "use a newer release of supervise")
