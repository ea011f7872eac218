import functools
import os
import subprocess
from pathlib import Path

import pytest
from harness import Sandbox

# No trainer may report home, download anything or use more than one core.
QUIET = {
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "WANDB_MODE": "disabled",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "1",
}


@functools.cache
def install(name):
    installer = Path(__file__).with_name("install")
    return Path(subprocess.run([installer, name], check=True, stdout=subprocess.PIPE, text=True).stdout.strip())


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """Gives the variables that activate one of the environments of ./install, which it installs if need be."""
    home = tmp_path_factory.mktemp("home")

    def variables(name):
        path = f"{install(name) / 'bin'}{os.pathsep}{os.environ['PATH']}"
        # fairseq's checkpoints hold pickled objects, which today's PyTorch refuses by default.
        pickles = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"} if name == "fairseq" else {}
        return QUIET | pickles | {"PATH": path, "HF_HOME": str(home), "YOLO_CONFIG_DIR": str(home)}

    return variables


@pytest.fixture
def box(tmp_path):
    """A working directory to run programs in. The test fails if any process that they started is left."""
    with Sandbox(tmp_path) as sandbox:
        yield sandbox
