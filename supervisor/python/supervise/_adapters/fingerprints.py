"""Notices that a resumed training has other data than before, or that its best checkpoint has been overwritten."""

from __future__ import annotations

import contextlib
import hashlib
from collections import UserDict
from pathlib import Path
from typing import Any

from supervise._adapters.link import say
from supervise._state.arrays import is_a, is_array
from supervise._worker import Worker

SAMPLES, INDICES, MAX_COLUMNS = 4, 1000, 200
BYTES_AT_EACH_END = 1 << 20
OVERWRITTEN = "a later training has overwritten its best checkpoint; give each Trainer a folder of its own"


def _first_rows(value: Any) -> Any:
    """Of an array, of a pandas table's numbers, or of those in a small mapping, such as a tokenizer's output."""
    if is_array(value) and value.ndim > 0:
        return value[:SAMPLES].flatten()[:INDICES].tolist()
    if is_a(value, "pandas", "DataFrame"):
        return value.head(SAMPLES).select_dtypes("number").to_csv()
    if isinstance(value, (dict, UserDict)) and len(value) <= MAX_COLUMNS:
        return list(filter(None, (_first_rows(value[key]) for key in sorted(value, key=str))))
    return None


def _first_of(data: Any) -> Any:
    """No sample is fetched, since that would run the user's code, which might draw random numbers."""
    if is_a(data, "torch.utils.data", "Subset") or is_a(data, "torch.utils.data", "SubsetRandomSampler"):
        return [int(index) for index in data.indices[:INDICES]]
    if is_a(data, "torch.utils.data", "TensorDataset"):
        return list(map(_first_rows, data.tensors))
    if is_a(data, "datasets", "Dataset"):
        return data.with_format("arrow")[:SAMPLES].to_pydict()
    return _first_rows(vars(data)) if is_a(data, "torch.utils.data", "Dataset") else None


def of_data(*parts: Any) -> str:
    """Of a data set and its sampler. It is empty if that cannot be told."""
    with contextlib.suppress(Exception):
        if found := list(filter(None, map(_first_of, parts))):
            return hashlib.sha256(repr(found).encode()).hexdigest()
    return ""


def warn_of_other_data(worker: Worker, then: str, now: str) -> None:
    if then and now and then != now and worker.rank == 0:
        worker.changed_results("the training data was not what it had been before a restart")
        say(
            worker,
            "warning: the training data is not what it was before the restart, so this resume is not exact\n"
            "  if the script splits its data with no seed, it will now evaluate on samples that it has trained on",
        )


def of_checkpoint(path: str | None) -> str:
    """Of the ends of a file, or of those in a folder. It is empty if there is none."""
    if not path:
        return ""
    digest = hashlib.sha256()
    try:
        for name in sorted(Path(path).glob("*.*")) or [Path(path)]:
            with name.open("rb") as file:
                digest.update(file.read(BYTES_AT_EACH_END))
                file.seek(max(file.tell(), name.stat().st_size - BYTES_AT_EACH_END))
                digest.update(file.read())
    except OSError:
        return ""
    return digest.hexdigest()
