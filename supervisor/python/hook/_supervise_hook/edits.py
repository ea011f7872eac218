"""Gives a trainer the arguments of this attempt, where a shell script or a launcher hides them from the supervisor.

SUPERVISE_ARGUMENTS names a file of words that each end in a NUL: the number of words in the command as it was observed,
those words, and the edited ones. The supervisor empties it once training has begun, so that a later run of the same
command is left as it is.
"""

from __future__ import annotations

import os
import re
import sys

# What a launcher gives each rank is no part of the command.
OF_LAUNCHER = re.compile(r"--local[-_]rank=\d+")
# A shell script often puts the date into the name of a run. The edited command keeps the first start's.
DATE = re.compile(r"\d{2,4}([-_:.T]\d\d){2,}|\d{8}[-_T]?\d{4,6}|1\d{9}")
MASK = "[redacted]"  # The journal has this in place of a secret.


def command_of(pid: int | str) -> list[str]:
    """`python`, the script or `-m` and the module, and the arguments, as the process was started."""
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[1:-1]]
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c"):
        del words[: 2 if words[0] in ("-W", "-X") else 1]
    return ["python", *(word for word in words if not OF_LAUNCHER.fullmatch(word))]


def _is_same(observed: str, given: str) -> bool:
    before, masked, _ = observed.partition(MASK)
    return given.startswith(before) if masked else DATE.sub("", observed) == DATE.sub("", given)


def apply() -> None:
    with open(os.environ["SUPERVISE_ARGUMENTS"], "rb") as file:
        words = [os.fsdecode(word) for word in file.read().split(b"\0")[:-1]]
    if not words:
        return
    observed, edited, given = words[1 : 1 + int(words[0])], words[1 + int(words[0]) :], command_of("self")
    if len(given) != len(observed) or not all(map(_is_same, observed, given)):
        return
    secrets = [word for seen, word in zip(observed, given) if MASK in seen]
    arguments = edited[3 if given[1] in ("-m", "-c") else 2 :]
    arguments = [secrets.pop(0) if MASK in word and secrets else word for word in arguments]
    sys.argv[1:] = [*filter(OF_LAUNCHER.fullmatch, sys.argv), *arguments]
    # The ranks that this process spawns inherit it, and report the command from before the edit.
    os.environ["SUPERVISE_EDITED"] = str(os.getpid())
