"""Notes which variables and arguments an import looks at, since it may have kept what it saw."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

# This made-up variable is added to every listing of the environment. If its value has more references after an import
# than before, the import has kept a copy of the environment.
SENTINEL = "SUPERVISE_IMPORTING"


class Inputs:
    """A context manager around one import."""

    def __init__(self) -> None:
        self.variables: set[str] = set()
        self.arguments = False
        self.copied_environment = False
        self._sentinel = str(os.getpid()) + " "
        # Libraries list all variables to find those with their prefix. A lookup by a listed name is not counted.
        self._listed: dict[int, str] = {}
        self._usual = type(os.environ), sys.argv

    def __enter__(self) -> Inputs:
        inputs = self

        class Environment(os._Environ):  # type: ignore[type-arg]
            def __getitem__(self, name: str) -> Any:
                if name == SENTINEL:
                    return inputs._sentinel
                if id(name) not in inputs._listed:
                    inputs.variables.add(name)
                return super().__getitem__(name)

            def __iter__(self) -> Iterator[str]:
                yield SENTINEL
                for name in super().__iter__():
                    inputs._listed[id(name)] = name
                    yield name

            def clear(self) -> None:
                for name in list(super().__iter__()):
                    del self[name]

        class Arguments(list):  # type: ignore[type-arg]
            def __getitem__(self, index: Any) -> Any:
                inputs.arguments |= index != 0
                return super().__getitem__(index)

            def __iter__(self) -> Iterator[str]:
                inputs.arguments = True
                return super().__iter__()

            def __contains__(self, argument: object) -> bool:
                inputs.arguments = True
                return super().__contains__(argument)

        os.environ.__class__ = Environment
        sys.argv = Arguments(sys.argv)
        self._references = self._count_references()
        return self

    def __exit__(self, *_: object) -> None:
        if self._count_references() != self._references:
            gc.collect()
        sentinel, arguments = (now > before for now, before in zip(self._count_references(), self._references))
        self.copied_environment = sentinel
        self.arguments |= arguments
        os.environ.__class__, sys.argv = self._usual
        os.environ.pop(SENTINEL, None)

    def _count_references(self) -> tuple[int, int]:
        return sys.getrefcount(self._sentinel), sys.getrefcount(sys.argv)
