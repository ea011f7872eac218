"""Tells the supervisor which libraries a rank imports, as it does so, since the rank may be killed at any moment."""

from __future__ import annotations

import os
import sys
import time

from .libraries import Finder, Libraries, is_loading
from .link import Link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

SECONDS_BETWEEN_HEARTBEATS = 0.2


class Recorder(Finder):
    """Reports only the outermost imports. What a library imports for itself follows from those."""

    def __init__(self, link: Link, libraries: Libraries) -> None:
        self._link = link
        self._libraries = libraries
        self._path = set(sys.path)
        self._variables = dict(os.environ)
        self._outermost: ModuleSpec | None = None
        self._last_heartbeat = 0.0

    def is_watching(self) -> bool:
        if not is_loading(self._outermost):
            return True
        if time.monotonic() - self._last_heartbeat > SECONDS_BETWEEN_HEARTBEATS:
            self._last_heartbeat = time.monotonic()
            self._link.send("busy")
        return False

    def on_import(self, spec: ModuleSpec) -> None:
        try:
            if spec.has_location and self._libraries.contains(spec):
                self._report(spec)
        except Exception:
            # The script can put anything into `sys`, and its import must not fail for our sake.
            return

    def _report(self, spec: ModuleSpec) -> None:
        self._outermost = spec
        front = self._put_before_path()
        program = str(sys.argv[0]) if sys.argv else ""
        self._link.send(
            "import",
            spec.name,
            spec.name,
            spec.origin or "",
            program,
            str(len(front)),
            *front,
            *self._changed_variables(),
        )

    def _put_before_path(self) -> list[str]:
        """The script's folder, and any that it has inserted. Their modules hide the libraries'."""
        known = [index for index, folder in enumerate(sys.path) if folder in self._path]
        return [str(folder) for folder in sys.path[: min(known, default=0)]]

    def _changed_variables(self) -> list[str]:
        """What the script has changed in its environment so far."""
        now = dict(os.environ)
        removed = [name for name in self._variables if name not in now]
        return removed + [f"{name}={value}" for name, value in now.items() if self._variables.get(name) != value]
