"""Describes how this trainer was started, and which settings it really has, so that its knobs need not be guessed."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from . import DIRECTORY, configs, parses
from .edits import command_of

# The options whose help and use matter. Of the others, only those with a number for a value are described.
OF_INTEREST = re.compile(r"accum|batch|ckpt|checkpoint|config|gas|resum|restor|update|worker", re.IGNORECASE)
ACTIONS = {"_StoreAction": "", "_StoreTrueAction": "store_true"}
MAX_OPTIONS, MAX_KEYS, MAX_HELP, MAX_SOURCES = 250, 400, 100, 300
INHERITED, MAX_INHERITED = "SUPERVISE_SETTINGS", 60_000


def _command() -> list[str]:
    """A rank that a trainer has spawned reports its parent's."""
    own = command_of("self")
    edited = os.environ.get("SUPERVISE_EDITED")
    return command_of(edited or os.getppid()) if edited or "--multiprocessing-fork" in own else own


def _own_sources() -> str:
    """The text of the loaded modules that are no installed libraries, and of the trainer's package if it is one."""
    standard = os.path.dirname(os.__file__)
    package = (getattr(sys.modules["__main__"], "__package__", None) or "__main__").partition(".")[0]
    files = {
        name: vars(module).get("__file__") or ""
        for name, module in list(sys.modules.items())
        if hasattr(module, "__dict__")
    }
    own = [
        file
        for name, file in files.items()
        if name.partition(".")[0] == package or not ("-packages" in file or file.startswith(standard))
    ]
    texts = []
    for file in [file for file in own if file.endswith(".py")][:MAX_SOURCES]:
        with contextlib.suppress(OSError), open(file, errors="replace") as source:
            texts.append(source.read())
    return "\n".join(texts)


def _declaration(action: Any, parsed: Any, now: Any, sources: str) -> str:
    """Written as the arguments of add_argument() would be, with two of our own: `read` and `replaced`."""
    kind = type(action).__name__
    parts = {"action": ACTIONS.get(kind, kind), "type": getattr(action.type, "__name__", ""), "dest": repr(action.dest)}
    # A text may be a secret.
    parts["default"] = repr(parsed) if type(parsed) in (bool, int) or not parsed else "'...'"
    parts["choices"] = "..." if action.choices else ""
    parts["replaced"] = "True" if type(parsed) is int and now != parsed else ""
    if OF_INTEREST.search(action.dest):
        parts["help"] = repr(re.sub(r"[^\w &-]", "", action.help or "")[:MAX_HELP]) if action.help else ""
        name = re.escape(action.dest)
        parts["read"] = "True" if re.search(rf"""[\w)]\.{name}(?![\w(])|\[["']{name}["']\]""", sources) else ""
    return ", ".join(f"{name}={value}" for name, value in parts.items() if value)


def _options() -> list[dict[str, Any]]:
    """Of the parsers that have read the command line. A later one overrides an earlier one."""
    found: dict[str, dict[str, Any]] = {}
    sources = _own_sources()
    for parser, namespace, values in parses:
        # A flag that is added at the end would not reach a parser that hands the rest to another.
        if any(action.nargs in ("A...", "...") for action in parser._actions):
            continue
        for action in parser._actions:
            value = values.get(action.dest)
            if action.option_strings and (type(value) is int or OF_INTEREST.search(action.dest)):
                text = _declaration(action, value, getattr(namespace, action.dest, value), sources)
                found[action.option_strings[-1]] = {"flags": list(action.option_strings), "text": text}
    return sorted(found.values(), key=lambda one: not OF_INTEREST.search(one["flags"][-1]))[:MAX_OPTIONS]


def _leaves(config: Any, prefix: str = "") -> Iterator[tuple[str, int | None]]:
    """Whole numbers, and with no value the keys that may say where to resume. Interpolations are left unresolved."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.") if key != "hydra" else ()
        elif type(value) is int and abs(value) < 2**63:
            yield f"{prefix}{key}", value
        elif value is None:
            yield f"{prefix}{key}", None


def _config() -> dict[str, int | None]:
    if not configs:
        return {}
    leaves = _leaves(sys.modules["omegaconf"].OmegaConf.to_container(configs[0]))
    return dict(sorted(leaves, key=lambda leaf: not OF_INTEREST.search(leaf[0]))[:MAX_KEYS])


def _settings() -> dict[str, Any]:
    variables = vars(sys.modules["__main__"]).items()
    return {
        "directory": DIRECTORY,
        "options": _options(),
        "config": _config(),
        "variables": {name: one for name, one in variables if type(one) is int and OF_INTEREST.search(name)},
    }


@contextlib.contextmanager
def passed_on() -> Iterator[None]:
    """The ranks that mp.spawn starts do not parse the command line again, so they inherit their parent's settings."""
    with contextlib.suppress(Exception):
        if len(text := json.dumps(_settings())) <= MAX_INHERITED:
            os.environ[INHERITED] = text
    try:
        yield
    finally:
        os.environ.pop(INHERITED, None)


def describe(ranks: int) -> dict[str, Any]:
    inherited = os.environ.get(INHERITED)
    return {"command": _command(), "ranks": ranks, **(json.loads(inherited) if inherited else _settings())}
