"""Runs the formatters and linters for `./dev lint` and `./dev format`."""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from layers import INCLUDE, violations

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ["SUPERVISE_BUILD_DIR"])
PASSED = Path(os.environ["SUPERVISE_CACHE"]) / "tidy"
SHELL_SCRIPT = re.compile(rb"#!.*\b(ba|da)?sh\b|# shellcheck shell=")


def output(*command: str) -> str:
    return subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout


def run(command: list[str], files: list[str]) -> bool:
    return not files or subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def with_headers(source: Path, found: set[Path]) -> set[Path]:
    """The file and every header of ours that it includes, directly or not."""
    if source not in found:
        found.add(source)
        for name in INCLUDE.findall(source.read_text()):
            for folder in (source.parent, ROOT, *ROOT.glob("*/include")):
                if (folder / name).is_file():
                    with_headers((folder / name).resolve(), found)
    return found


def compiler_arguments() -> list[str]:
    """Makes clang-tidy read the standard library and the packages that the build uses."""
    if "CXX" not in os.environ:
        return []
    listing = subprocess.run([os.environ["CXX"], "-E", "-xc++", "-v", os.devnull], capture_output=True, text=True)
    folders = listing.stderr.split("<...> search starts here:")[1].split("End of search list")[0].split()
    # GCC's own intrinsics are the exception: clang has its own.
    library = [folder for folder in folders if not re.search(r"/gcc/[^/]+/[\d.]+/include(-fixed)?$", folder)]
    return ["--extra-arg=-nostdlibinc", *(f"--extra-arg=-idirafter{folder}" for folder in library)]


def tidy(files: list[str]) -> bool:
    """Runs clang-tidy, except on files that have passed with the same headers, flags and settings."""
    commands = {entry["file"]: entry["command"] for entry in json.loads((BUILD / "compile_commands.json").read_text())}
    arguments = ["clang-tidy", "--quiet", "-p", str(BUILD), "--extra-arg=-w", *compiler_arguments()]
    settings = output("clang-tidy", "--version") + output("clang-tidy", "--dump-config")
    PASSED.mkdir(parents=True, exist_ok=True)

    def check(name: str) -> bool:
        source = ROOT / name
        if str(source) not in commands:
            print(f"{name}: no target builds this file here, so clang-tidy cannot check it")
            return "CI" not in os.environ
        inputs = [settings, commands[str(source)].replace(str(ROOT), "")]
        inputs += [path.read_text() for path in sorted(with_headers(source, set()))]
        stamp = PASSED / hashlib.sha256("\0".join(inputs).encode()).hexdigest()
        if not stamp.exists():
            result = subprocess.run([*arguments, name], cwd=ROOT, capture_output=True, text=True)
            if result.returncode != 0:
                print(result.stdout or result.stderr, flush=True)
                return False
            stamp.touch()
        return True

    with ThreadPoolExecutor(int(os.environ.get("SUPERVISE_JOBS", len(os.sched_getaffinity(0))))) as pool:
        return all(list(pool.map(check, files)))


def files_in(*paths: str) -> list[str]:
    listed = output("git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *paths).splitlines()
    return [name for name in listed if (ROOT / name).is_file()]


def is_shell_script(name: str) -> bool:
    return name.endswith(".sh") or SHELL_SCRIPT.match((ROOT / name).read_bytes()) is not None


def check_layers() -> bool:
    found = list(violations({name: (ROOT / name).read_text() for name in files_in("*.cc", "*.h")}))
    for violation in found:
        print(violation)
    return not found


def main(action: str, *paths: str) -> int:
    files = files_in(*paths)
    cxx = [name for name in files if name.endswith((".c", ".cc", ".h"))]
    python = [name for name in files if name.endswith(".py")]
    if action == "format":
        results = [run(["clang-format", "-i"], cxx), run(["ruff", "format", "-q"], python)]
    else:
        results = [
            run(["clang-format", "--dry-run", "--Werror"], cxx),
            run(["ruff", "format", "--check", "-q"], python),
            run(["ruff", "check", "-q"], python),
            run(["mypy", "--no-error-summary"], [name for name in python if not name.startswith("tests/")]),
            run(["shellcheck", "-x"], [name for name in files if is_shell_script(name)]),
            check_layers(),
            tidy([name for name in cxx if name.endswith(".cc")]),
        ]
        print("lint: clean" if all(results) else "lint: failed")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
