"""Neither framework's public callbacks can restore a position in the data, so the adapters wrap private methods."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
import warnings
from functools import partial, update_wrapper
from typing import Any, Callable

from supervise._errors import Error

Method = Callable[..., Any]

DO_WITHOUT = "leave attach() out: `supervise -- COMMAND` then resumes from the framework's own checkpoints"


def release_of(version: str) -> tuple[int, ...]:
    """Its major and minor number."""
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


class Hooks(contextlib.ExitStack):
    """Wraps methods of single objects, until it is closed. `tested` is the newest release that is known to work."""

    def __init__(self, package: str, tested: str) -> None:
        super().__init__()
        self.framework, self.tested = package.partition(".")[0], tested
        self.version: str = sys.modules[package].__version__

    def nested(self) -> Hooks:
        """Hooks for the same framework, which are closed apart from these."""
        return Hooks(self.framework, self.tested)

    def require_version(self, oldest: str) -> None:
        if release_of(self.version) < release_of(oldest):
            raise self.refusal(f"the adapter needs {oldest} or later")

    def require_torch(self) -> None:
        """A Feed needs a DataLoader that asks its data set for whole batches."""
        if release_of(version := sys.modules["torch"].__version__) < (2, 0):
            raise Error(f"torch {version} is not supported: the adapter needs 2.0 or later", DO_WITHOUT)

    def warn_if_newer(self) -> None:
        if release_of(self.version) > release_of(self.tested):
            message = f"supervise is tested with {self.framework} up to {self.tested}, not {self.version}"
            warnings.warn(f"{message}: a resumed run may not be exact", stacklevel=5)

    def refusal(self, why: str) -> Error:
        hint = f"install {self.framework} {self.tested}, or {DO_WITHOUT}"
        return Error(f"{self.framework} {self.version} is not supported: {why}", hint)

    def require(self, owner: object, *names: str) -> None:
        for name in names:
            if not hasattr(owner, name):
                raise self.refusal(f"it has no {getattr(owner, '__name__', type(owner).__name__)}.{name}")

    def require_parameters(self, method: Method, *names: str) -> None:
        for name in set(names) - inspect.signature(method).parameters.keys():
            raise self.refusal(f"its {method.__qualname__}() takes no {name}")

    def wrap(self, owner: object, name: str, wrapper: Method) -> None:
        """A call of the method becomes `wrapper(method, ...)`."""
        self.require(owner, name)
        method = getattr(owner, name)
        if name in vars(owner):
            self.callback(setattr, owner, name, method)
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, update_wrapper(partial(wrapper, method), method))

    def assign(self, owner: object, **values: object) -> None:
        for name, value in values.items():
            self.require(owner, name)
            self.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
