"""Torch tensors and NumPy arrays as memory for the engine. Neither library is imported before the program has."""

from __future__ import annotations

import ctypes
import functools
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import Any, Dict, Tuple

from supervise._errors import StateMismatch
from supervise._native import Memory, Reader

Array = Any

NUMPY_TYPES = frozenset(
    ["bool", "float16", "float32", "float64", "complex64", "complex128"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)
TORCH_TYPES = NUMPY_TYPES | {"bfloat16", "complex32"}
TORCH_TYPES |= {f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")}

Streams = Dict[int, Tuple[int, int]]


def is_a(value: object, module: str, name: str) -> bool:
    """isinstance(), for a class of a module that may not be loaded."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def instances_of(kinds: set[type]) -> list[Any]:
    """The live objects of these very classes. They can be found because each refers to its class."""
    return [referrer for referrer in gc.get_referrers(*kinds) if type(referrer) in kinds] if kinds else []


def package_of(value: object) -> str:
    """The top-level package that defines a class or a function."""
    return str(getattr(value, "__module__", "")).partition(".")[0]


@functools.lru_cache(maxsize=256)
def _lineage(kind: type) -> frozenset[str]:
    return frozenset(f"{base.__module__}.{base.__name__}" for base in kind.__mro__)


def is_tensor(value: Any) -> bool:
    return "torch.Tensor" in _lineage(value.__class__)


@functools.lru_cache(maxsize=256)
def is_dtensor_class(kind: type) -> bool:
    return any(name.startswith("torch.distributed.") and name.endswith(".DTensor") for name in _lineage(kind))


def is_dtensor(value: Any) -> bool:
    return is_dtensor_class(value.__class__)


def local_of(value: Any) -> Any:
    """This rank's part of a DTensor. Anything else is returned as it is."""
    return value._local_tensor if is_dtensor(value) else value


def is_array(value: Any) -> bool:
    """Whether it is a tensor, or a NumPy array whose elements the engine knows."""
    if type(value) is getattr(sys.modules.get("numpy"), "ndarray", None):
        return bool(value.dtype.name in NUMPY_TYPES and value.dtype.isnative)
    return is_tensor(value)


def is_lazy(array: Array) -> bool:
    return "torch.nn.parameter.UninitializedTensorMixin" in _lineage(array.__class__)


def is_trained(array: Array) -> bool:
    return getattr(array, "requires_grad", False) and array.is_leaf


def is_on_cpu(tensor: Array) -> bool:
    # The attribute is five times as quick, but torch before 1.13 lacks it.
    return bool(getattr(tensor, "is_cpu", False) or tensor.device.type == "cpu")


def _is_lazily_negated(tensor: Array) -> bool:
    """Whether it is a view that stands for the conjugate or the negative of its memory. Old releases have none."""
    return hasattr(tensor, "is_neg") and (tensor.is_conj() or tensor.is_neg())


@functools.lru_cache(maxsize=None)
def name_of(dtype: object) -> str:
    return str(dtype).rpartition(".")[2]


def flaw_of(tensor: Array) -> str | None:
    """What keeps a tensor from being saved."""
    torch, kind = sys.modules["torch"], type(tensor)
    if kind is not torch.Tensor:
        if is_lazy(tensor):
            return None
        if getattr(kind, "__torch_dispatch__", None) is not getattr(torch.Tensor, "__torch_dispatch__", None):
            return f"a {kind.__name__}, which has no plain memory of its own"
    if tensor.layout is not torch.strided or getattr(tensor, "is_nested", False):
        return "a sparse or nested tensor"
    if tensor.is_meta:
        return "a tensor on the meta device"
    return None if name_of(tensor.dtype) in TORCH_TYPES else f"a tensor of {tensor.dtype}"


def own_memory(array: Array, streams: Streams) -> Memory | None:
    """None if the engine cannot use the array as it lies, so that it has to go through a copy on the host."""
    if not is_tensor(array):
        plain = array.flags.c_contiguous and array.flags.aligned
        return (array, array.ctypes.data, name_of(array.dtype), array.shape, (), None) if plain else None
    if _is_lazily_negated(array):
        return None
    if is_on_cpu(array):
        return array, array.data_ptr(), name_of(array.dtype), array.shape, array.stride(), None
    # A contiguous copy on the device could be what exhausts its memory.
    if not (array.is_cuda and array.is_contiguous()):
        return None
    if (device := array.get_device()) not in streams:
        torch = sys.modules["torch"]
        if not torch.version.cuda:  # ROCm calls its devices "cuda" too.
            return None
        streams[device] = device, torch.cuda.current_stream(device).cuda_stream
    return array, array.data_ptr(), name_of(array.dtype), array.shape, (), streams[device]


def host_copy(array: Array) -> Memory:
    """For an array that has no own_memory()."""
    copy = array.detach().cpu() if is_tensor(array) else array.copy()
    memory = own_memory(copy.resolve_conj().resolve_neg() if _is_lazily_negated(copy) else copy, {})
    assert memory
    return memory


def same_bytes(first: Array, second: Array) -> bool:
    """Of two tensors. Unlike torch.equal(), it takes a NaN for equal to itself."""
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    ours, theirs = (one.detach().cpu().contiguous() for one in (first, second))
    size = ctypes.c_size_t(ours.numel() * ours.element_size())
    return not ctypes.CDLL(None).memcmp(ctypes.c_void_p(ours.data_ptr()), ctypes.c_void_p(theirs.data_ptr()), size)


def allocate(dtype: str, shape: Sequence[int], device: str | None) -> Array:
    """A tensor on the device or, with none, a NumPy array."""
    library = importlib.import_module("torch" if device else "numpy")
    if not hasattr(library, dtype) and dtype not in NUMPY_TYPES:
        raise StateMismatch(f"the checkpoint holds {dtype}, which {library.__name__} {library.__version__} lacks")
    return library.empty(shape, dtype=getattr(library, dtype), device=device) if device else library.empty(shape, dtype)


def fill(reader: Reader, name: str, array: Array) -> None:
    """Loads in place, so that whatever else refers to the array sees the values."""
    if memory := own_memory(array, {}):
        reader.tensor(name, memory)
        return
    host = allocate(name_of(array.dtype), array.shape, "cpu" if is_tensor(array) else None)
    fill(reader, name, host)
    (array.detach() if is_tensor(array) else array)[...] = host
