"""Keeps what argparse and Hydra have parsed, for invocation.py. Many programs that are no trainers compile this."""

from __future__ import annotations

import functools
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_PARSES = 16

directory = os.getcwd()  # Hydra is about to change it.
parses: list[tuple[Any, Any, dict[str, Any]]] = []  # Each parser, its namespace, and the values as they were parsed.
configs: list[Any] = []


def after_import(module: Any) -> None:
    is_argparse = module.__name__ == "argparse"
    owner, name = (module.ArgumentParser, "parse_known_args") if is_argparse else (module.Hydra, "compose_config")
    original = getattr(owner, name)

    @functools.wraps(original)
    def keep(self: Any, *arguments: Any, **options: Any) -> Any:
        result = original(self, *arguments, **options)
        if not is_argparse:
            configs[:] = [result]
        elif len(parses) < MAX_PARSES:
            parses.append((self, result[0], dict(getattr(result[0], "__dict__", {}))))
        return result

    setattr(owner, name, keep)
