"""The `supervise` command, which the package carries."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    # Python ignores these two, and a program that it executes would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if sys.argv[1:2] == ["export"]:
        os.environ.setdefault("SUPERVISE_PYTHON", sys.executable)
    program = str(Path(__file__).parent / "bin" / "supervise")
    os.execv(program, [program, *sys.argv[1:]])


if __name__ == "__main__":
    main()
