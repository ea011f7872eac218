"""Waits for the imports that show a process to be a trainer. Every Python process compiles this file, so it is short.

It runs in the user's own interpreter, from 3.8 on, and needs only the standard library:

- edits.py edits a command line that is out of the reach of the supervisor.
- arguments.py notes what argparse and Hydra make of the command line.
- frameworks.py puts the adapters of the `supervise` package into Hugging Face's and Lightning's Trainer.
- observer.py reports on any PyTorch training, from the moment that it makes an optimizer.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The mode is "attach" or "observe". The folder is that of the `supervise` package, and may be empty.
MODE, _, PACKAGE = os.environ["SUPERVISE_HOOK"].partition(":")
# For each module, which of ours has the after_import() for it.
WATCHED = {"argparse": "arguments", "hydra._internal.hydra": "arguments", "torch": "frameworks"}
for trainer in "transformers", "lightning.pytorch.trainer", "pytorch_lightning.trainer":
    WATCHED[trainer + ".trainer"] = "frameworks"


def load(name: str) -> Any:
    return __import__(f"{__name__}.{name}", fromlist=["*"])


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in WATCHED and name != "supervise":
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))), None)
        if name == "supervise":
            return load("frameworks").carried_package(spec)
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                if module.__name__ == name:
                    del spec.loader.exec_module
                    try:
                        load(WATCHED[name]).after_import(module)
                    except Exception as error:
                        print(f"supervise: cannot watch {name}: {error!r}", file=sys.stderr)

            spec.loader.exec_module = exec_module
        return spec


sys.meta_path.insert(0, Finder())
if "SUPERVISE_ARGUMENTS" in os.environ:
    load("edits").apply()
