"""Follows the guides that need only PyTorch and its frameworks, from an installation outside the checkout.

The Hugging Face, Slurm and Kubernetes guides are followed in the suites that have their programs.
"""

import os
import subprocess

import pytest
from harness import BUILD, Sandbox
from transcripts import follow


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder := tmp_path_factory.mktemp("prefix")], check=True)
    return folder


@pytest.mark.parametrize(
    ("guide", "trainer_from"),
    [
        ("libtorch", "libtorch"),
        ("results", "lightning"),
        ("lightning", "lightning"),
        ("pytorch", "pytorch"),
        ("sharded", "sharded"),
        ("spot", "pytorch"),
        ("job-died", "job-died"),
    ],
)
def test_the_commands_print_what_the_guide_shows(prefix, tmp_path, guide, trainer_from):
    with Sandbox(tmp_path) as box:
        del box.env["PYTHONPATH"]
        for variable, folder in (("PATH", prefix / "bin"), ("CMAKE_PREFIX_PATH", prefix)):
            box.env[variable] = os.pathsep.join([str(folder), box.env.get(variable, "")])
        follow(box, f"docs/guides/{guide}.md", files_from=[f"docs/guides/{name}.md" for name in (trainer_from, guide)])
