"""Neither framework's public callbacks can restore a position in the data, so the adapters wrap private methods."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from packaging.version import Version

from supervise._errors import Error

Method = Callable[..., Any]

DO_WITHOUT = "leave attach() out: `supervise -- COMMAND` then resumes from the framework's own checkpoints"


class Hooks(contextlib.ExitStack):
    """Wraps methods of single objects, until it is closed."""

    def __init__(self, package: str, tested: str) -> None:
        super().__init__()
        self.framework, self.tested = package.partition(".")[0], tested
        self.version: str = sys.modules[package].__version__

    def check_version(self, oldest: str, newest: str) -> None:
        """Refuses a release older than `oldest`, and warns of one outside those from the tested one to `newest`."""
        release = Version(self.version).release[:2]
        if release < Version(oldest).release:
            raise self.refusal(f"attach() needs {oldest} or later")
        if not Version(self.tested).release <= release <= Version(newest).release:
            message = f"supervise is tested with {self.framework} {self.tested}, not {self.version}"
            warnings.warn(f"{message}: a resumed run may not be exact", stacklevel=4)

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
