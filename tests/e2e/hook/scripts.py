"""Puts the programs of the hook's tests behind shell scripts, as their users would."""

import shlex
import sys
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"


def command_for(program, *arguments):
    return shlex.join([sys.executable, str(PROGRAMS / program), *map(str, arguments)])


def script(box, text):
    (box.path / "train.sh").write_text(f"#!/bin/bash\n{text}\n")
    return "bash", "train.sh"
