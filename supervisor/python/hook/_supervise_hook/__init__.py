"""Waits for the imports that show a process to be a trainer. Every Python process compiles this file, so it is short.

It runs in the user's own interpreter, from 3.8 on, and needs only the standard library:

- edits.py edits a command line that is out of the reach of the supervisor.
- frameworks.py puts the adapters of the `supervise` package into Hugging Face's and Lightning's Trainer.
- observer.py reports on any PyTorch training, from the moment that it makes an optimizer.
- submitit.py leaves the restarts and the requeue of a submitit job to the supervisor.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The mode is "attach" or "observe". The folder is that of the `supervise` package, and may be empty.
MODE, _, PACKAGE = os.environ["SUPERVISE_HOOK"].partition(":")
TRAINERS = "transformers.trainer", "lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer"
OF_TORCH = "torch.optim.optimizer", "torch.multiprocessing.spawn"
SUBMITIT = "submitit.helpers"
WATCHED = "supervise", "argparse", SUBMITIT, "accelerate.accelerator", "hydra._internal.hydra", *OF_TORCH, *TRAINERS
MAX_PARSES = 16

# For invocation.py: each parser, its namespace and the values as they were parsed, and Hydra's config.
parses: "list[tuple[Any, Any, dict[str, Any]]]" = []
configs: "list[Any]" = []


def load(name: str) -> "Any":
    return __import__(f"{__name__}.{name}", fromlist=["*"])


def is_linked() -> bool:
    return bool(getattr(getattr(sys.modules.get("supervise"), "Worker", None), "_has_been_linked", False))


def is_attached() -> bool:
    attached = sys.modules.get("supervise._adapters.attached")
    return attached is not None and attached.AttachedWorker.current is not None


def watch_parser(kind: "Any") -> None:
    parse = kind.parse_known_args

    def parse_known_args(self: "Any", args: "Any" = None, namespace: "Any" = None) -> "Any":
        result = parse(self, args, namespace)
        if len(parses) < MAX_PARSES:
            parses.append((self, result[0], dict(getattr(result[0], "__dict__", {}))))
        return result

    kind.parse_known_args = parse_known_args


class Finder:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in WATCHED:
            return None
        spec: Any = None
        for later in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = spec or (later.find_spec(name, path, target) if hasattr(later, "find_spec") else None)
        if name == "supervise":
            return load("frameworks").carried_package(spec)
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                run(module)
                if module.__name__ == name:
                    del spec.loader.exec_module
                    try:
                        watch_parser(module.ArgumentParser) if name == "argparse" else load("frameworks").enter(module)
                    except Exception as error:
                        print(f"supervise: cannot watch {name}: {error!r}", file=sys.stderr)

            spec.loader.exec_module = exec_module
        return spec


DIRECTORY = os.getcwd()  # Hydra may change it.
sys.meta_path.insert(0, Finder())
if "SUPERVISE_ARGUMENTS" in os.environ:
    load("edits").apply()
