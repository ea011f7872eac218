"""The command line and the environment that this process would have had from a cold start."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

PR_SET_MM, PR_SET_MM_MAP = 35, 14


def _read(name: str) -> bytes:
    with open(f"/proc/self/{name}", "rb") as file:
        return file.read()


def _rename(name: bytes) -> None:
    with open("/proc/self/comm", "wb") as file:
        file.write(name)


def _open_descriptors() -> set[int]:
    return {int(name) for name in os.listdir("/proc/self/fd") if os.path.lexists(f"/proc/self/fd/{name}")}


def _show(arguments: list[bytes], variables: list[bytes]) -> None:
    """Points /proc/self/cmdline and environ at new text. That needs no privilege, but not every kernel offers it."""
    try:
        import ctypes

        libc = ctypes.PyDLL(None)
    except (ImportError, OSError):
        return
    word = ctypes.c_ulong
    libc.malloc.restype = libc.sbrk.restype = word
    first, second = (b"".join(item + b"\0" for item in items) for items in (arguments, variables))
    begin = libc.malloc(word(len(first + second)))
    ctypes.memmove(begin, first + second, len(first + second))
    middle = begin + len(first)
    # The kernel's struct prctl_mm_map sets all of these at once, so the others are given as proc(5) numbers them.
    stat = _read("stat").rpartition(b")")[2].split()
    bounds = [int(stat[number - 3]) for number in (26, 27, 45, 46, 47, 47, 28)]
    same_executable = int.from_bytes(bytes(4) + b"\xff" * 4, sys.byteorder)
    layout = (ctypes.c_uint64 * 13)(*bounds, begin, middle, middle, middle + len(second), 0, same_executable)
    call, zero = (word(PR_SET_MM), word(PR_SET_MM_MAP), layout, word(ctypes.sizeof(layout)), word(0)), word(0)
    # The end of the heap must not have moved in between.
    while True:
        layout[5] = libc.sbrk(zero)
        if libc.prctl(*call) != 0 or layout[5] == libc.sbrk(zero):
            return


class Identity:
    def __init__(self) -> None:
        command = _read("cmdline").split(b"\0")[:-1]
        self.first_argument = len(command) - (len(sys.argv) - 1)
        self._interpreter, self._arguments = command[: self.first_argument], command[self.first_argument :]
        self._started_with = _read("environ").split(b"\0")[:-1]
        self._variables = {name: value for name, _, value in (entry.partition(b"=") for entry in self._started_with)}
        self.change(None, {name: os.environ.get(name) for name in ("PYTHONPATH", "SUPERVISE_STANDBY")})
        self._name = _read("comm").rstrip(b"\n")
        self._descriptors = _open_descriptors()
        self._cores = os.sched_getaffinity(0)

    def change(self, arguments: list[str] | None, variables: dict[str, str | None]) -> None:
        if arguments is not None:
            self._arguments = [os.fsencode(argument) for argument in arguments]
        for name, value in variables.items():
            if value is None:
                self._variables.pop(os.fsencode(name), None)
            else:
                self._variables[os.fsencode(name)] = os.fsencode(value)

    def show_title(self, title: str) -> None:
        """So that whoever looks for a rank does not find this process."""
        _rename(b"standby")
        _show([title.encode()], self._started_with)

    def show(self) -> None:
        if _read("comm") == b"standby\n":
            _rename(self._name)
        _show(self._interpreter + self._arguments, [b"=".join(entry) for entry in self._variables.items()])

    def opened_since(self) -> set[int]:
        return _open_descriptors() - self._descriptors

    def start_cold(self) -> NoReturn:
        """Starts the interpreter again in this process, without what the imports have left in it."""
        for descriptor in self.opened_since():
            os.set_inheritable(descriptor, False)
        os.sched_setaffinity(0, self._cores)
        os.execve(sys.executable, self._interpreter + self._arguments, self._variables)
