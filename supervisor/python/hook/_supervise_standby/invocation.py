"""Remembers how this process was started, so that a standby whose imports are unusable can start over in place."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def _read_list(name: str) -> list[str]:
    with open(f"/proc/self/{name}", "rb") as file:
        return [os.fsdecode(item) for item in file.read().split(b"\0")[:-1]]


def _open_descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


class Invocation:
    def __init__(self) -> None:
        command = _read_list("cmdline")
        self.first_argument = len(command) - (len(sys.argv) - 1)
        self._interpreter = command[: self.first_argument]
        # The interpreter and `site` may have added to os.environ.
        started_with = {name: value for name, _, value in (entry.partition("=") for entry in _read_list("environ"))}
        self._variables = {**started_with, "SUPERVISE_STANDBY": None}
        self._descriptors = _open_descriptors()
        self._cores = os.sched_getaffinity(0)

    def opened_since(self) -> set[int]:
        return _open_descriptors() - self._descriptors

    def start_cold(self, arguments: list[str], changes: dict[str, str | None]) -> NoReturn:
        """Starts the interpreter again in this process, without what the imports have left in it."""
        for descriptor in self.opened_since():
            os.set_inheritable(descriptor, False)
        os.sched_setaffinity(0, self._cores)
        variables = {name: value for name, value in {**self._variables, **changes}.items() if value is not None}
        os.execve(sys.executable, self._interpreter + arguments, variables)
