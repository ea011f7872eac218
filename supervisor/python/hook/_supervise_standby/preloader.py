"""A standby's life: it imports what the supervisor names, until it is released to be a rank."""

from __future__ import annotations

import gc
import os
import sys

from .generators import Generators
from .gpu import holds_gpu
from .inputs import Inputs
from .invocation import Invocation
from .libraries import Finder, Libraries, is_loading, package_of
from .link import Link, counted, parse_changes, set_variables
from .successor import fork_orphan, has_unforkable_state, shared_memory, start_session

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import NoReturn

# An import makes many objects and little garbage, so collecting rarely gets a standby ready sooner.
RARE_COLLECTIONS = 200_001
GROWTH_FOR_COLLECTION = 1.05
# Native code reads variables where we cannot see it. These are the ones that it is known to read as it loads.
READ_BY_INTERPRETER = ("PYTHON", "LD_", "GLIBC_", "MALLOC_", "LANG", "LC_", "TZ")
READ_BY_EXTENSIONS = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "BLIS_", "NUMEXPR_", "DNNL_", "ONEDNN_", "ATEN_", "GLOG_"),
    *("CUDA_", "CUBLAS_", "CUDNN_", "NVIDIA_", "NCCL_", "HIP_", "HSA_", "ROCR_", "PYTORCH_", "TORCH_", "TF_", "XLA_"),
)


def _process_name() -> bytes:
    with open("/proc/self/comm", "rb") as file:
        return file.read().rstrip(b"\n")


def _set_process_name(name: bytes) -> None:
    """Sets the name that `top` and `ps -e` show. The kernel keeps 15 bytes of it."""
    with open("/proc/self/comm", "wb") as file:
        file.write(name)


def _stamp(file: str) -> tuple[int, int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


class Preloader(Finder):
    def __init__(self, link: Link, libraries: Libraries) -> None:
        self._link = link
        self._invocation = Invocation()
        self._rank_name = _process_name()
        self._libraries = libraries
        self._per_attempt: set[str] = set()  # Variables whose next values are not known yet.
        self._readers: dict[str, str] = {}  # The first module that read each variable.
        self._stamps: dict[str, tuple[int, int] | None] = {}
        self._has_extensions = False
        self._generators = Generators()
        self._shared_memory = shared_memory()
        self._collected_at = 0  # A number of modules.
        # Of the import in progress:
        self._module = ""
        self._expected = "", ""
        self._stack: list[ModuleSpec] = []
        self._dependencies: list[str] = []

    def serve(self) -> None:
        """Returns once this process is a rank."""
        _set_process_name(b"standby")
        while True:
            verb, *fields = self._link.receive()
            if verb == "release":
                return self._become_rank(fields)
            if verb == "ready":
                self._collect()
                _set_process_name(b"standby (ready)")
                continue
            if verb == "fork":
                self._fork()
                continue
            if verb == "adopted":
                _set_process_name(b"standby (next)")
                start_session()
            elif verb == "begin":
                self._per_attempt = set(fields)
            else:
                _set_process_name(b"standby")
                self._preload(fields)
            self._link.send("next")

    def _collect(self) -> None:
        """Runs now the full garbage collection that many imports make due, so that it does not delay the restart."""
        if gc.isenabled() and len(sys.modules) > self._collected_at * GROWTH_FOR_COLLECTION:
            gc.collect()
            self._collected_at = len(sys.modules)

    def _fork(self) -> None:
        """Forks a successor if that is safe. Like fork(), this then returns in both processes."""
        _set_process_name(b"standby")  # A fork inherits the name, and is not ready.
        self_contained = not (
            has_unforkable_state() or self._invocation.opened_since() or shared_memory() - self._shared_memory
        )
        files = self._link.receive_files()
        successor = fork_orphan() if self_contained and len(files) == 3 and self._generators.untouched() else None
        if successor == 0:
            socket, out, err = files
            self._link.replace(socket)
            os.dup2(out, 1)
            os.dup2(err, 2)
            self._generators.reseed()
        else:
            self._link.send("forked", str(successor or 0))
        for file in files:
            os.close(file)

    def _preload(self, fields: list[str]) -> None:
        """Imports one module, with the path and the variables that the script had set when it did."""
        self._module, recorded, origin, program, *rest = fields
        self._expected, self._stack, self._dependencies = (recorded, origin), [], []
        front, changes = counted(rest)
        variables = {name: value for name, value in parse_changes(changes).items() if os.environ.get(name) != value}
        before = {name: os.environ.get(name) for name in variables}
        set_variables(variables)
        sys.path[:0] = front
        program, sys.argv[0] = sys.argv[0], program
        self.install()
        thresholds = gc.get_threshold()
        gc.set_threshold(RARE_COLLECTIONS)
        try:
            with Inputs() as inputs:
                __import__(self._module)
        except (Exception, SystemExit) as error:
            self._give_up(self._reason_unfit(inputs) or f"its import raises {type(error).__name__}")
        if gc.get_threshold()[0] == RARE_COLLECTIONS:
            gc.set_threshold(thresholds[0])
        self.uninstall()
        sys.argv[0] = program
        for folder in front:
            sys.path_importer_cache.pop(folder, None)
            if folder in sys.path:
                sys.path.remove(folder)
        set_variables({name: before[name] for name, value in variables.items() if os.environ.get(name) == value})

        if reason := self._reason_unfit(inputs):
            self._give_up(reason)
        for name in inputs.variables:
            self._readers.setdefault(name, self._module)

    def _reason_unfit(self, inputs: Inputs) -> str:
        if unknown := inputs.variables & self._per_attempt:
            return f"its import reads {min(unknown)}"
        if inputs.copied_environment:
            return "its import keeps a copy of the environment"
        if inputs.arguments:
            return "its import reads the command line"
        return "its import takes a GPU" if holds_gpu() else ""

    def on_import(self, spec: ModuleSpec) -> None:
        if not self._libraries.contains(spec):
            self._give_up(f"it imports your own module {spec.name}")
        if spec.name == self._expected[0] and spec.origin != self._expected[1]:
            self._give_up("the script finds it in another place")
        while self._stack and not is_loading(self._stack[-1]):
            self._stack.pop()
        if self._stack and package_of(self._stack[-1].name) == package_of(self._module) != package_of(spec.name):
            self._dependencies.append(spec.name)
        self._stack.append(spec)
        self._generators.on_import(spec)
        if spec.has_location and spec.origin:
            self._has_extensions |= spec.origin.endswith(".so") and "lib-dynload" not in spec.origin
            if "." not in spec.name and "-packages" in spec.origin:
                self._stamps[spec.origin] = _stamp(spec.origin)

    def _give_up(self, why: str) -> NoReturn:
        """An import cannot be undone. The supervisor replaces this standby, unless it has already released it."""
        self.uninstall()
        self._link.send("unfit", self._module, why, *(name for name in self._dependencies if name in sys.modules))
        while True:
            verb, *fields = self._link.receive()
            if verb == "release":
                arguments, changes = counted(fields)
                self._invocation.start_cold(arguments, parse_changes(changes))

    def _become_rank(self, fields: list[str]) -> None:
        arguments, changes = counted(fields)
        variables = parse_changes(changes)
        if why := self._reason_stale(variables):
            self._link.send("cold", why)
            self._invocation.start_cold(arguments, variables)
        sys.argv[1:] = arguments
        if original := getattr(sys, "orig_argv", None):
            original[self._invocation.first_argument :] = arguments
        set_variables(variables)
        if _process_name().startswith(b"standby"):  # Otherwise an import has named the process.
            _set_process_name(self._rank_name)

    def _reason_stale(self, changed: dict[str, str | None]) -> str:
        for name in changed:
            if name in self._readers:
                return f"{name} has changed, and {self._readers[name]} reads it on import"
            if name.startswith(READ_BY_INTERPRETER) or (self._has_extensions and name.startswith(READ_BY_EXTENSIONS)):
                return f"{name} has changed, and native code reads it on loading"
        for file, stamp in self._stamps.items():
            if _stamp(file) != stamp:
                return f"{file} has changed"
        return ""
