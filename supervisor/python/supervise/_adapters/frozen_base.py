"""A PEFT model whose frozen base is recorded by its hash. The script loads those weights anew in each start."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from supervise._errors import StateMismatch
from supervise._native import Reader, Scope
from supervise._state.arrays import is_tensor
from supervise._state.tracking import Module, members

BLOCK_BYTES = 32 << 20  # A weight on a GPU is hashed through copies of this size.
HASHING_THREADS = 4
SAMPLED_TENSORS = SAMPLED_BYTES = 64


def _bytes_of(tensor: Any) -> Any:
    return tensor.detach().reshape(-1).view(torch.uint8)


def _hash(tensor: Any) -> bytes:
    digest = hashlib.sha256()
    for block in _bytes_of(tensor).split(BLOCK_BYTES):
        digest.update(block.cpu().numpy())
    return digest.digest()


class FrozenBase(Module):
    """With `omit`, snapshots leave the base out, but for the names in `needed`. It loads snapshots of either kind."""

    def __init__(self, name: str, model: Any, needed: Collection[str], *, omit: bool) -> None:
        super().__init__(name, Scope.REPLICATED, model)
        # Frozen parts of an adapter are small, and some are random.
        adapters = {*self.module.peft_config, "prompt_encoder"}
        weights = {name for name, one in members(self.module, "_parameters") if not one.requires_grad}
        weights = {name for name in weights - set(needed) if adapters.isdisjoint(name.split("."))}
        # A quantised weight has its scales under longer names, such as `weight.absmax`.
        self.may_lack = {
            name
            for name, value in self.get().items()
            if is_tensor(value) and (name in weights or f"{name.rpartition('.weight.')[0]}.weight" in weights)
        }
        self._omit, self._digest = omit, ""
        self._sample = self._take_sample()

    def _frozen(self) -> list[Any]:
        return [value for name, value in self.get().items() if name in self.may_lack]

    def _take_sample(self) -> list[int]:
        frozen = [one for name, one in members(self.module, "_parameters") if name in self.may_lack]
        chosen = [_bytes_of(one) for one in frozen[:: len(frozen) // SAMPLED_TENSORS + 1] if one.is_contiguous()]
        # The stride is odd, so that it meets every byte of a number.
        parts = [one[:: len(one) // SAMPLED_BYTES | 1].to(chosen[0].device) for one in chosen]
        return list(torch.cat(parts).tolist()) if parts else []

    def _hash_base(self) -> str:
        if not self._digest:
            with ThreadPoolExecutor(HASHING_THREADS) as pool:
                self._digest = hashlib.sha256(b"".join(pool.map(_hash, self._frozen()))).hexdigest()
        return self._digest

    def digest(self) -> str:
        """Of what the last snapshot has left out. It is empty if that holds everything."""
        return self._hash_base() if self._omit else ""

    def verify(self, saved: str) -> None:
        if saved and saved != self._hash_base():
            raise StateMismatch(
                "the frozen base model differs from the one that the adapter was trained on; if the script gives a "
                "part of it random values, it must set the seed first"
            )

    def to_save(self) -> dict[str, Any]:
        # Some methods merge the adapter into the base as they go, or unfreeze it. From then on it is stored.
        self._omit = self._omit and self._take_sample() == self._sample
        state = super().to_save()
        return {name: value for name, value in state.items() if name not in self.may_lack} if self._omit else state

    def load(self, reader: Reader) -> None:
        # The snapshot's base may not be the one that the script loads.
        self._omit = self._omit and not any(map(reader.has, self.may_lack))
        super().load(reader)
