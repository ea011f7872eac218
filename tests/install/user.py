"""What a user does with an installation."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["SUPERVISE_BUILD_DIR"])
NOBODY = 65534
# The flags of ./dev's own build, whose objects ccache has.
DEV_SETTINGS = (
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_CXX_FLAGS_RELEASE=-O2 -DNDEBUG",
    "-DCMAKE_CXX_COMPILER_LAUNCHER=ccache",
    "-DSUPERVISE_WERROR=ON",
)


def run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=3000, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout[-5000:]}\n{done.stderr[-5000:]}"
    return done.stdout


def configure_outside(home, build, *settings):
    shutil.copytree(ROOT / "tests/install/outside", home / "my project", dirs_exist_ok=True)
    run("cmake", "-S", home / "my project", "-B", build, "-G", "Ninja", *settings)


def build_outside(home, build, *settings):
    configure_outside(home, build, *settings)
    run("cmake", "--build", build, "--parallel", os.environ.get("SUPERVISE_JOBS", str(os.cpu_count())))
    return build


class OrdinaryUser:
    """Has a working directory, and nothing of the toolchain in the environment."""

    def __init__(self, home, *programs):
        self.folder = Path(tempfile.mkdtemp(prefix="my work ", dir=home))
        self.options = {"cwd": self.folder, "env": {"PATH": "/usr/bin:/bin"}}
        if os.geteuid() != 0:
            return
        os.chown(self.folder, NOBODY, NOBODY)
        self.options |= {"user": NOBODY, "group": NOBODY, "extra_groups": []}
        if BUILD.name != "conda":
            return
        # A toolchain in root's home is closed to others.
        libraries = self.folder / "libraries"
        libraries.mkdir()
        hdf5 = re.search(r"SUPERVISE_HDF5_LIBRARY:INTERNAL=(.*)", (BUILD / "CMakeCache.txt").read_text())[1]
        for library in set(
            re.findall(rf"=> ({re.escape(os.environ['SUPERVISE_CACHE'])}.*) \(", run("ldd", hdf5, *programs))
        ) | {hdf5}:
            shutil.copy(library, libraries)
        self.options["env"]["LD_LIBRARY_PATH"] = str(libraries)

    def run(self, *command):
        return run(*command, **self.options)


def check_main_job(home, supervise, trainer, embedded=False):
    """The trainer is killed, resumes, and ends as an undisturbed one does."""
    user = OrdinaryUser(home, supervise, trainer)
    command = [trainer] if embedded else [supervise, "--run-dir", "run", "--", trainer]
    undisturbed = user.run(*command)
    shutil.rmtree(user.folder / "run")
    (user.folder / "kill-me").touch()
    killed = user.run(*command)
    assert 50 <= int(re.findall(r"begins at (\d+)", killed)[-1]) <= 55
    assert re.findall(r"weights \d+", killed) == [re.search(r"weights \d+", undisturbed)[0]]
    status = json.loads(user.run(supervise, "status", "--json", "run"))
    assert (status["state"], status["step"], status["restarts"]) == ("finished", 100, 1)
    assert (user.folder / "run").stat().st_uid != 0
    user.run(supervise, "verify", "run")
