"""Makes a wheel self-contained: `bundle.py WHEEL FOLDER HDF5`. It needs patchelf, objdump and the `wheel` package.

HDF5 is the path of that library, which no binary links, since they load it on first use.

auditwheel cannot do it: it never bundles libstdc++, and the toolchain's is newer than any manylinux policy allows.
"""

import hashlib
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

GLIBC = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|util|resolv))\.so")
# Boost.Process links these 40 MB and calls none of it.
UNUSED = re.compile(r"lib(boost_regex|icu)")
BUNDLED_HDF5 = "libhdf5-supervise.so"  # As in checkpoint/hdf5/symbols.cc.
LIBSTDCXX, LIBGCC = "libstdc++.so.6", "libgcc_s.so.1"


def output(*command: object) -> str:
    return subprocess.run([str(word) for word in command], check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binary: Path) -> dict[str, Path]:
    listing = output("ldd", binary)
    if "not found" in listing:
        sys.exit(f"{binary.name} needs libraries that are missing:\n{listing}")
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.MULTILINE)
    return {name: Path(path) for name, path in found if not GLIBC.match(Path(name).name) and not UNUSED.match(name)}


def private_name(name: str, path: Path) -> str:
    """A name of our own, so that the loader never takes h5py's HDF5 for ours, or ours for its."""
    return name.replace(".so", f"-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}.so", 1)


def patch(binary: Path, names: dict[str, str], search: str) -> None:
    for needed in output("patchelf", "--print-needed", binary).split():
        if needed in names:
            output("patchelf", "--replace-needed", needed, names[needed], binary)
        elif UNUSED.match(needed):
            output("patchelf", "--remove-needed", needed, binary)
    output("patchelf", "--force-rpath", "--set-rpath", search, binary)


def copy_stripped(source: Path, target: Path) -> Path:
    shutil.copyfile(source, target)
    output("strip", "--strip-unneeded", target)
    return target


def bundle(root: Path, hdf5: Path) -> None:
    library, command = root / "supervise/libsupervise_c.so.1", root / "supervise/bin/supervise"
    libraries = libraries_of(library) | libraries_of(command) | libraries_of(hdf5) | {hdf5.name: hdf5}
    # Only the command gets this one. The library has it linked in, and leaves the trainer's process to the system's.
    runtime = copy_stripped(libraries.pop(LIBSTDCXX), command.with_name(LIBSTDCXX))
    names = {name: private_name(name, path) for name, path in libraries.items()}
    names[hdf5.name] = BUNDLED_HDF5
    (folder := root / "supervise.libs").mkdir()
    for name, path in libraries.items():
        copy = copy_stripped(path, folder / names[name])
        output("patchelf", "--set-soname", copy.name, copy)
        patch(copy, names, "$ORIGIN")
    patch(runtime, names, "$ORIGIN/../../supervise.libs")
    del names[LIBGCC]  # Exceptions must be unwound by the same copy that glibc uses.
    patch(library, names, "$ORIGIN/../supervise.libs")
    output("patchelf", "--remove-rpath", root / "supervise/libsupervise_path_guard.so")
    patch(command, names, "$ORIGIN:$ORIGIN/../../supervise.libs")
    output("env", "LD_BIND_NOW=1", command, "--version")  # It fails if any symbol is missing.


def platform_tag(root: Path) -> str:
    symbols = output("objdump", "-p", *root.rglob("*.so*"), root / "supervise/bin/supervise")
    return f"manylinux_2_{max(map(int, re.findall(r'GLIBC_2[.]([0-9]+)', symbols)))}_{platform.machine()}"


def main(wheel: str, folder: str, hdf5: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        output(sys.executable, "-m", "wheel", "unpack", "--dest", scratch, wheel)
        (root,) = Path(scratch).iterdir()
        bundle(root, Path(hdf5))
        (metadata,) = root.glob("*.dist-info/WHEEL")
        metadata.write_text(metadata.read_text().replace(f"linux_{platform.machine()}", platform_tag(root)))
        output(sys.executable, "-m", "wheel", "pack", "--dest-dir", folder, root)


if __name__ == "__main__":
    main(*sys.argv[1:])
