"""Reseeds the global random generators in a successor, which would otherwise repeat its parent's numbers."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from typing import Any

# For each module: its generator's state, and how to seed that from the system's entropy.
KNOWN: dict[str, tuple[Callable[[Any], object], Callable[[Any], object]]] = {
    "random": (lambda module: module.getstate(), lambda module: module.seed()),
    "numpy.random": (
        lambda module: (bytes(module.get_state()[1]), module.get_state()[2:]),
        lambda module: module.seed(),
    ),
    "torch": (lambda module: module.get_rng_state().tolist(), lambda module: module.default_generator.seed()),
}


def _state(name: str) -> object:
    try:
        return KNOWN[name][0](sys.modules[name])
    except Exception:
        return object()  # This equals no other state, so the generator counts as used.


class Generators:
    def __init__(self) -> None:
        self._first = {name: _state(name) for name in KNOWN if name in sys.modules}

    def on_import(self, spec: ModuleSpec) -> None:
        """Notes the state the moment that the module has run, before its importer can seed it."""
        loader: Any = spec.loader
        if spec.name not in KNOWN or not hasattr(loader, "exec_module"):
            return

        def exec_module(module: object) -> None:
            del loader.exec_module
            loader.exec_module(module)
            self._first[spec.name] = _state(spec.name)

        loader.exec_module = exec_module

    def untouched(self) -> bool:
        """Whether no import has seeded or used a generator. Reseeding would undo a seed that an import has set."""
        return all(_state(name) == self._first.get(name) for name in KNOWN if name in sys.modules)

    def reseed(self) -> None:
        for name in self._first:
            KNOWN[name][1](sys.modules[name])
            self._first[name] = _state(name)
