"""Random generators: the program's own, and the global ones of Python, NumPy and torch."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import random
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from supervise._state.arrays import is_a


class Generator(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]
    seed: Callable[[int], object]

    def branch(self, rank: int) -> None:
        """Gives each rank a stream of its own, when all have loaded rank 0's state."""
        state = self.get()
        self.seed(mix(state.tolist() if hasattr(state, "tolist") else state, rank))


def mix(*values: object) -> int:
    """A seed that is the same in every process."""
    return int.from_bytes(hashlib.blake2b(repr(values).encode(), digest_size=8).digest()) >> 1


def _of_python(source: Any) -> Generator:
    return Generator(source.getstate, source.setstate, source.seed)


def _of_legacy_numpy(source: Any) -> Generator:
    return Generator(partial(source.get_state, legacy=False), source.set_state, lambda n: source.seed(divmod(n, 2**32)))


def _of_torch(source: Any) -> Generator:
    return Generator(source.get_state, source.set_state, source.manual_seed)


def as_generator(value: Any) -> Generator | None:
    if value is random or (isinstance(value, random.Random) and not isinstance(value, random.SystemRandom)):
        return _of_python(value)
    if is_a(value, "torch", "Generator"):
        return _of_torch(value)
    if is_a(value, "numpy.random", "RandomState") or (value is not None and value is sys.modules.get("numpy.random")):
        return _of_legacy_numpy(value)
    if is_a(value, "numpy.random", "Generator"):
        bits = value.bit_generator
        put = partial(setattr, bits, "state")
        return Generator(lambda: bits.state, put, lambda seed: put(type(bits)(seed).state))
    return None


def host_generators() -> dict[str, Generator]:
    """The global generators of the libraries that are loaded, by the name of their module."""
    found = {"random": _of_python(random)}
    if numpy := sys.modules.get("numpy.random"):
        found["numpy.random"] = _of_legacy_numpy(numpy)
    if torch := sys.modules.get("torch"):
        found["torch"] = _of_torch(torch.default_generator)
    return found


def global_generators() -> dict[str, Generator]:
    """Those of accelerators too. They are numbered from the rank's own device, which may be another after a restart."""
    found = host_generators()
    for kind in ("torch.cuda", "torch.xpu"):
        if (backend := sys.modules.get(kind)) and backend.is_initialized():
            own, every = backend.current_device(), backend.default_generators
            found.update({f"{kind}:{i}": _of_torch(one) for i, one in enumerate(every[own:] + every[:own])})
    return found


def global_state() -> dict[str, Any]:
    return {name: generator.get() for name, generator in global_generators().items()}


def set_global_state(state: dict[str, Any]) -> None:
    # The run that saved it may have come to use a library, or a device, only later.
    for name in state:
        module = importlib.import_module(name.partition(":")[0])
        if ":" in name and module.is_available():
            module.init()
    for name, generator in global_generators().items():
        if name in state:
            generator.set(state[name])


@contextlib.contextmanager
def seeded(*values: object) -> Iterator[None]:
    """Inside, the host's generators follow from the values alone. Outside, it is as if nothing had been drawn."""
    before = [(generator, generator.get()) for generator in host_generators().values()]
    seed = mix(*values)
    try:
        for generator, _ in before:
            generator.seed(seed)
        yield
    finally:
        for generator, state in before:
            generator.set(state)
