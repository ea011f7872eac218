"""`supervise export --format`. The command runs this in the trainer's Python, with its arguments already checked."""

from __future__ import annotations

import importlib
import sys
from typing import NoReturn

from supervise._errors import Error

EXIT_OWN_ERROR = 125


def _fail(message: str, hint: str) -> NoReturn:
    print(f"supervise: {message}" + (f"\n  hint: {hint}" if hint else ""), file=sys.stderr)
    sys.exit(EXIT_OWN_ERROR)


def main() -> None:
    kind, run_dir, out, step, max_part_bytes = sys.argv[1:]
    options = {"step": int(step) if step else None}
    if max_part_bytes and kind == "pretrained":
        options["max_part_bytes"] = int(max_part_bytes)
    try:
        module = importlib.import_module("supervise._dcp.export" if kind == "dcp" else "supervise._adapters.hf_export")
        written = module.export(run_dir, out, **options)
    except ImportError as error:
        _fail(f"{sys.executable} lacks {error.name}", "name the trainer's Python in SUPERVISE_PYTHON")
    except (Error, OSError, ValueError) as error:
        _fail(str(error).partition("\n")[0], getattr(error, "hint", ""))
    print(f"supervise: wrote step {written} to {out}", file=sys.stderr)
