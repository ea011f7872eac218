"""Batches as loaders give them: arrays in plain containers, with a row for each sample."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from supervise._state.arrays import is_array, is_tensor

MAX_SHAPES = 8
ALL_ROWS = slice(None)


def _is_column(value: Any) -> bool:
    """A list with an entry for each sample, such as texts or indices."""
    return isinstance(value, (list, tuple)) and all(isinstance(item, (str, bytes, int)) for item in value)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}" if path else str(key))
    elif isinstance(value, (list, tuple)) and not _is_column(value):
        for item in value:
            yield from _leaves(item, path)
    else:
        yield path, value


def sizes(batch: Any) -> set[int]:
    """The number of rows of each part of a batch, with -1 for a part that cannot be sliced."""
    found = set()
    for _, value in _leaves(batch):
        if (is_array(value) and value.ndim) or _is_column(value):
            found.add(len(value))
        elif not (value is None or is_array(value) or isinstance(value, (str, int, float))):
            found.add(-1)
    return found


def take_rows(value: Any, rows: slice) -> Any:
    """The containers are new, and the arrays are views."""
    if is_array(value):
        return value[rows] if value.ndim and rows != ALL_ROWS else value
    if isinstance(value, Mapping):
        sliced: Any = copy.copy(value)
        for key, item in value.items():
            sliced[key] = take_rows(item, rows)
        return sliced
    if not isinstance(value, (list, tuple)):
        return value
    if _is_column(value) and not hasattr(value, "_fields"):
        return value[rows]
    items = [take_rows(item, rows) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def tensors_in(batch: Any) -> list[Any]:
    return [value for _, value in _leaves(batch) if is_tensor(value)]


def is_text(batch: Any) -> bool:
    """Whether its samples are strings that the pass has yet to turn into arrays. It may have a label for each."""
    values = [value for _, value in _leaves(batch)]
    has_texts = any(_is_column(value) and any(isinstance(item, str) for item in value) for value in values)
    return has_texts and not any(is_array(value) and value.ndim > 1 for value in values)


def longest_row(batch: Any) -> int | None:
    """Of a batch that is padded as transformers' collators do it."""
    masks = [value for path, value in _leaves(batch) if path.endswith("attention_mask") and is_array(value)]
    return int(masks[0].sum(1).argmax()) if masks and masks[0].ndim == 2 else None


def describe_shapes(batch: Any) -> str:
    arrays = [(path, value) for path, value in _leaves(batch) if is_array(value) and value.ndim]
    return ", ".join(f"{path} {list(value.shape)}".lstrip() for path, value in arrays[:MAX_SHAPES])
