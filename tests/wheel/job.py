"""The main job of an installed package: `job.py check DIR` runs `job.py train`, whose rank 1 is killed once."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  (registers the zstd filter)
import numpy as np

import supervise

STEPS = 200


def train():
    worker = supervise.Worker()
    weights = np.zeros(100_000)
    worker.track("weights", weights, supervise.Layout.DATA_PARALLEL)
    for done in range(worker.restore(), STEPS):
        weights += done
        worker.step()
        if done == STEPS // 2:
            worker.evaluate(lambda: None)
            if worker.rank == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
                signal.raise_signal(signal.SIGKILL)
    sys.exit(worker.finish())


def supervise_says(*arguments):
    return subprocess.run(["supervise", *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout


def assert_self_contained():
    """Nothing but the C and C++ runtimes may come from outside the installed package."""
    package = Path(supervise.__file__).parent
    for binary in (package / "libsupervise_c.so.1", package / "bin/supervise"):
        for line in subprocess.run(["ldd", binary], check=True, capture_output=True, text=True).stdout.splitlines():
            name, _, path = line.strip().partition(" => ")
            runtime = name.split(".")[0] in ("libc", "libm", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++")
            assert not path or path.startswith(str(package)) or (runtime and path.startswith(("/lib", "/usr/lib"))), (
                line
            )


def check(run_dir, *options):
    assert supervise.__file__.startswith(sys.prefix)
    assert supervise.__version__ in supervise_says("--version")
    assert all(
        (Path(supervise.__file__).parent / name).is_file() for name in ("py.typed", "include/supervise/worker_c.h")
    )
    if "--self-contained" in options:
        assert_self_contained()

    supervise_says("-n", "2", "--run-dir", run_dir, "--", "python", __file__, "train")
    status = json.loads(supervise_says("status", "--json", run_dir))
    assert (status["state"], status["step"], status["restarts"]) == ("finished", STEPS, 1)
    assert (supervise.load(run_dir)["weights"] == sum(range(STEPS))).all()

    # Both HDF5 libraries at work in one process: ours writes, and h5py's reads.
    with supervise.Worker(run_dir=f"{run_dir}-alone") as worker:
        worker.track("weights", weights := np.random.rand(100_000), supervise.Layout.DATA_PARALLEL)
        worker.restore(), worker.step(), worker.finish()
    with h5py.File(next(Path(f"{run_dir}-alone").rglob("*.h5"))) as file:
        assert (file["weights/value"][...] == weights).all()


if __name__ == "__main__":
    {"train": train, "check": check}[sys.argv[1]](*sys.argv[2:])
