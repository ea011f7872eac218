"""Tells installed libraries, which may be imported ahead of time, from the user's own code, which may not."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType


def package_of(module: str) -> str:
    return module.partition(".")[0]


def is_loading(spec: ModuleSpec | None) -> bool:
    return getattr(spec, "_initializing", False)


def _built_from(folder: str, places: tuple[str, ...]) -> Iterator[str]:
    """The packages in `folder` that were installed from a project which holds one of these places."""
    for record in (name for name in os.listdir(folder) if name.endswith(".dist-info")):
        try:
            with open(f"{folder}/{record}/direct_url.json", "rb") as file:
                url = file.read().partition(b'"file://')[2].partition(b'"')[0]
            plain, *escaped = url.split(b"%")
            project = os.fsdecode(plain + b"".join(bytes([int(part[:2], 16)]) + part[2:] for part in escaped))
            if project and any(place.startswith(project + os.sep) for place in places):
                with open(f"{folder}/{record}/RECORD", "rb") as file:
                    yield from (package_of(os.fsdecode(line).partition("/")[0]) for line in file)
        except (OSError, ValueError):
            continue


class Libraries:
    def __init__(self, own_package: str) -> None:
        standard = os.path.realpath(os.path.dirname(os.__file__)) + os.sep
        installed = ("site-packages", "dist-packages", "lib-dynload")
        folders = [
            folder for folder in sys.path if os.path.basename(folder) in installed and os.access(folder, os.R_OK)
        ]
        self._folders = (standard, *(os.path.realpath(folder) + os.sep for folder in folders))
        self._carried = os.environ.get("SUPERVISE_HOOK", "").partition(":")[2]  # The `supervise` package's folder.
        # A script may lie among the installed packages, with its modules beside it.
        beside_script = os.path.dirname(os.path.realpath(sys.argv[0])) + os.sep
        self._own_folders = (beside_script,) if beside_script.startswith(self._folders) else ()
        places = beside_script, os.path.realpath(".") + os.sep
        self._own_packages = {own_package, *(name for folder in folders for name in _built_from(folder, places))}

    def contains(self, spec: ModuleSpec) -> bool:
        """Whether the module is a library's. An editable install is not, since its real path lies elsewhere."""
        if package_of(spec.name) in self._own_packages:
            return False
        if not spec.has_location or (self._carried and (spec.origin or "").startswith(self._carried + os.sep)):
            return True
        file = os.path.realpath(spec.origin or "")
        return file.startswith(self._folders) and not file.startswith(self._own_folders)


class Finder:
    """Sits first in sys.meta_path to observe imports. It returns before the module runs, so no traceback shows it."""

    def install(self) -> None:
        self.uninstall()
        sys.meta_path.insert(0, self)

    def uninstall(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def is_watching(self) -> bool:
        return True

    def on_import(self, spec: ModuleSpec) -> None:
        raise NotImplementedError

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # importlib.util.find_spec() comes here too, when a library only asks whether another is installed.
        caller = sys._getframe(1).f_back
        if name.startswith("_supervise_hook"):
            return None
        if not self.is_watching() or caller is None or caller.f_code.co_name != "_find_and_load_unlocked":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                return None
            spec = finder.find_spec(name, path, target)
            if spec is not None:
                self.on_import(spec)
                return spec
        return None
