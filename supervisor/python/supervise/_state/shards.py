"""Where a rank's memory lies in a sharded tensor: for a DTensor, and for a range of a flattened one."""

from __future__ import annotations

import ctypes
import functools
import importlib
import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, Callable, List, NamedTuple, Tuple

from supervise._errors import StateMismatch
from supervise._native import Reader, Shard, Writer
from supervise._state.arrays import Array, Streams, allocate, host_copy, is_dtensor, name_of, own_memory

Runs = List[Tuple[int, int]]  # The ranges of one axis that a rank holds, in the order in which it holds them.


class Cut(NamedTuple):
    whole: tuple[int, ...]
    pieces: Callable[[Array], list[tuple[Array, Sequence[int]]]]
    """Gives views of the rank's local tensor, each with its offset in the whole."""
    replicas: int = 1
    replica: int = 0

    @staticmethod
    def of_box(whole: Sequence[int], offset: Sequence[int], twins: tuple[int, int] = (1, 0)) -> Cut:
        return Cut(tuple(whole), lambda local: [(local, offset)], *twins)


def write_shards(out: Writer, name: str, local: Array, cut: Cut, finite: bool, streams: Streams) -> None:
    for view, offset in cut.pieces(local):
        shard = Shard(cut.whole, offset, cut.replicas, cut.replica)
        out.shard(name, own_memory(view, streams) or host_copy(view), shard, finite)


def write_text(out: Writer, name: str, text: bytes, twins: tuple[int, int] = (1, 0)) -> None:
    """Bytes that one rank holds and any rank may want, as a tensor with a single shard."""
    copy = ctypes.create_string_buffer(text, len(text))
    out.shard(
        name, (copy, ctypes.addressof(copy), "uint8", [len(text)], (), None), Shard([len(text)], [0], *twins), False
    )


def fill_shards(reader: Reader, name: str, local: Array, cut: Cut) -> None:
    for view, offset in cut.pieces(local):
        direct = own_memory(view, {})
        memory = direct or host_copy(allocate(name_of(view.dtype), view.shape, "cpu"))
        reader.shard(name, memory, Shard(cut.whole, offset))
        if not direct:
            view.detach().copy_(memory[0])


@functools.lru_cache(maxsize=None)
def place_among_twins(ranks: tuple[int, ...]) -> tuple[int, int]:
    """How many groups of this shape make up the world, and which of them it is.

    A mesh or a process group that spans only some ranks has twins, which hold the same state. If they do not, a
    snapshot notices.
    """
    world, first = sys.modules["torch"].distributed.get_world_size(), min(ranks)
    starts: list[int] = []
    taken: set[int] = set()
    for start in range(world):
        if start not in taken:
            starts.append(start)
            taken.update(start + rank - first for rank in ranks)
    return (len(starts), starts.index(first)) if len(starts) * len(ranks) == world and first in starts else (1, 0)


def twins_of_group(group: Any) -> tuple[int, int]:
    distributed = sys.modules["torch"].distributed
    return place_among_twins(tuple(distributed.get_process_group_ranks(group or distributed.group.WORLD)))


def twins_of_whole() -> tuple[int, int]:
    """For what every rank holds all of."""
    distributed = sys.modules["torch"].distributed
    return distributed.get_world_size(), distributed.get_rank()


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """As torch.chunk() cuts, with empty chunks at the end."""
    size = -(-sum(end - begin for begin, end in runs) // count)
    skip, left, chunk = size * index, size, []
    for begin, end in runs:
        start = min(begin + skip, end)
        stop = min(start + left, end)
        skip, left = skip - (start - begin), left - (stop - start)
        chunk += [(start, stop)] if stop > start else []
    return chunk


def _runs_of_axis(extent: int, splits: list[tuple[int, int, int]]) -> Runs:
    """Each split is a mesh axis's size, this rank's place on it, and the split factor of a _StridedShard."""
    runs, put_off = [(0, extent)], []
    for position, (count, index, factor) in enumerate(splits):
        if factor > 1 and factor == math.prod(later for later, *_ in splits[position + 1 :]):
            put_off.append((count, index))  # FSDP2 cuts what tensor parallelism has left, which matters if uneven.
        else:
            runs = [run for part in range(factor) for run in _chunk(_chunk(runs, factor, part), count, index)]
    for count, index in reversed(put_off):
        runs = _chunk(runs, count, index)
    return runs


def _runs_of(mesh: Any, placements: Sequence[Any], shape: Sequence[int]) -> list[Runs]:
    splits: list[list[tuple[int, int, int]]] = [[] for _ in shape]
    for count, index, placement in zip(mesh.shape, mesh.get_coordinate(), placements):
        if hasattr(placement, "dim"):
            splits[placement.dim].append((count, index, getattr(placement, "split_factor", 1)))
    return list(map(_runs_of_axis, shape, splits))


def _local_shape(mesh: Any, placements: Sequence[Any], shape: Sequence[int]) -> list[int]:
    return [sum(end - begin for begin, end in runs) for runs in _runs_of(mesh, placements, shape)]


def describe(tensor: Array) -> dict[str, Any] | None:
    """A DTensor's layout as JSON, for allocate_beside()."""

    def of(placement: Any) -> list[Any]:
        if hasattr(placement, "split_factor"):
            return ["_StridedShard", {"dim": placement.dim, "split_factor": placement.split_factor}]
        if hasattr(placement, "dim"):
            return ["Shard", {"dim": placement.dim}]
        return ["Partial", {"reduce_op": placement.reduce_op}] if placement.is_partial() else ["Replicate", {}]

    return {"shape": list(tensor.shape), "placements": list(map(of, tensor.placements))} if is_dtensor(tensor) else None


def allocate_beside(other: Array, dtype: str, layout: dict[str, Any]) -> Array:
    """A DTensor on the mesh of another."""
    torch, kinds = sys.modules["torch"], importlib.import_module("torch.distributed.tensor.placement_types")
    mesh, shape = other.device_mesh, torch.Size(layout["shape"])
    placements = [getattr(kinds, kind)(**options) for kind, options in layout["placements"]]
    if len(placements) != mesh.ndim:
        raise StateMismatch(
            "the optimizer has tensors of other shapes than their weights, so its mesh must keep its axes"
        )
    local = allocate(dtype, _local_shape(mesh, placements, shape), str(other.device))
    stride = torch.empty(shape, device="meta").stride()
    return type(other.detach()).from_local(local, mesh, placements, run_check=False, shape=shape, stride=stride)


def is_placed(tensor: Array) -> bool:
    """Whether it is a DTensor whose local tensor is a part of the whole, rather than a term of a sum."""
    return is_dtensor(tensor) and not any(placement.is_partial() for placement in tensor.placements)


def cut_of_dtensor(tensor: Array) -> Cut:
    return _cut_of_dtensor(tensor.device_mesh, tensor.placements, tensor.shape, tensor._local_tensor.shape)


@functools.lru_cache(maxsize=4096)
def _cut_of_dtensor(mesh: Any, placements: Any, shape: tuple[int, ...], held: tuple[int, ...]) -> Cut:
    whole = tuple(shape)
    if mesh.get_coordinate() is None:  # The mesh leaves this rank out.
        raise TypeError("a DTensor whose mesh leaves out this rank can be tracked only with Layout.PER_RANK")
    expected = _local_shape(mesh, placements, whole)
    if list(held) != expected and (all(held) or all(expected)):
        raise TypeError(
            f"a DTensor of {list(whole)} with {placements} holds {list(held)} on this rank, not {expected}, so it can "
            "be tracked only with Layout.PER_RANK"
        )
    replicas, replica = place_among_twins(tuple(mesh.mesh.flatten().tolist()))
    for count, index, placement in zip(mesh.shape, mesh.get_coordinate(), placements):
        if placement.is_replicate():
            replicas, replica = replicas * count, replica * count + index

    def spans(runs: Runs) -> list[tuple[slice, int]]:
        ends = itertools.accumulate(end - begin for begin, end in runs)
        return [(slice(stop - (end - begin), stop), begin) for (begin, end), stop in zip(runs, ends)]

    boxes = [
        (tuple(part for part, _ in box), [begin for _, begin in box])
        for box in itertools.product(*map(spans, _runs_of(mesh, placements, whole)))
    ]

    def pieces(local: Array) -> list[tuple[Array, Sequence[int]]]:
        if not boxes:
            return [_nothing_of(local, whole)]
        return [(local, boxes[0][1])] if len(boxes) == 1 else [(local.detach()[part], at) for part, at in boxes]

    return Cut(whole, pieces, replicas, replica)


def _nothing_of(local: Array, whole: Sequence[int]) -> tuple[Array, Sequence[int]]:
    """An empty piece, by which a rank shows that it knows the tensor."""
    return local.new_empty([0] * len(whole)), [0] * len(whole)


def _boxes_of_range(shape: Sequence[int], begin: int, end: int) -> Iterator[tuple[list[int], list[int]]]:
    """The offsets and shapes of the boxes that make up a range of row-major elements, in order."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    while begin < end:
        offset = [begin // stride % extent for stride, extent in zip(strides, shape)]
        axis = next(axis for axis, stride in enumerate(strides) if begin % stride == 0 and stride <= end - begin)
        rows = min(shape[axis] - offset[axis], (end - begin) // strides[axis])
        yield offset, [*[1] * axis, rows, *shape[axis + 1 :]]
        begin += rows * strides[axis]


def cut_of_range(shape: Sequence[int], begin: int, count: int, twins: tuple[int, int]) -> Cut:
    """For a flat local tensor that holds `count` elements of a tensor from `begin` on, as with FSDP1 and ZeRO-3."""
    whole = tuple(shape)
    boxes = list(_boxes_of_range(whole, begin, begin + count)) if whole else [([], [])] * count

    def pieces(local: Array) -> list[tuple[Array, Sequence[int]]]:
        if not boxes:
            return [_nothing_of(local, whole)] if whole else []
        parts = local.detach().split([math.prod(sizes) for _, sizes in boxes])
        return [(part.view(sizes), offset) for part, (offset, sizes) in zip(parts, boxes)]

    return Cut(whole, pieces, *twins)
