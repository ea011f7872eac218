"""Checks which folder includes which. docs/architecture.md gives the layout."""

import graphlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">]+)[">]', re.MULTILINE)
MAY_USE = {
    "policies": {"policies"},
    "checkpoint": {"checkpoint"},
    "supervisor": {"checkpoint", "policies", "supervisor"},
}
APART = {"supervisor/agent", "supervisor/coordinator"}
TORCH = ("torch/", "ATen/", "c10/", "supervise/torch")
TORCH_ADAPTERS = ("checkpoint/include/supervise/torch", "supervisor/include/supervise/torch_loader.h")
# Where each of these libraries may be included, outside examples/ and tests/.
CONFINED = {TORCH: TORCH_ADAPTERS, ("hdf5", "H5"): ("checkpoint/hdf5/",)}


def is_public(path: str) -> bool:
    return path.split("/")[1:2] == ["include"]


def resolve(name: str, includer: str, sources: Mapping[str, str]) -> str | None:
    candidates = (name, f"{os.path.dirname(includer)}/{name}", *(f"{top}/include/{name}" for top in MAY_USE))
    return next((path for path in map(os.path.normpath, candidates) if path in sources), None)


def objection(path: str, name: str, ours: str | None) -> str | None:
    top = path.split("/")[0]
    if ours and ours.split("/")[0] not in MAY_USE[top]:
        return f"{top}/ may not use {ours.split('/')[0]}/"
    if ours and {os.path.join(*each.split("/")[:2]) for each in (path, ours)} == APART:
        return "the coordinator and the agent know each other only through orders and reports"
    for prefixes, homes in CONFINED.items():
        if name.startswith(prefixes):
            return None if path.startswith(homes) else f"only {' and '.join(homes)} may include that library"
    standard = re.fullmatch(r"[a-z_]+|std[a-z]+\.h", name)
    if is_public(path) and not (is_public(ours) if ours else standard):
        return "a public header may include only public headers and the standard library"
    return None


def violations(sources: Mapping[str, str]) -> Iterator[str]:
    """`sources` has the text of every C++ file, by its path from the root."""
    uses: dict[str, dict[str, str]] = defaultdict(dict)
    for path, text in sources.items():
        if path.split("/")[0] not in MAY_USE:
            continue
        for match in INCLUDE.finditer(text):
            ours = resolve(match[1], path, sources)
            place = f"{path}:{text.count(chr(10), 0, match.start()) + 1}: includes {match[1]}"
            if reason := objection(path, match[1], ours):
                yield f"{place}, but {reason}"
            if ours and path.startswith("supervisor/") and ours.startswith("supervisor/"):
                user, used = path.split("/")[1], ours.split("/")[1]
                if user != used:
                    uses[user].setdefault(used, place)
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        steps = "".join(f"\n  {uses[user][used]}" for user, used in itertools.pairwise(cycle))
        yield f"folders of supervisor/ depend on each other: {' -> '.join(cycle)}{steps}"
