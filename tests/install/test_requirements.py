"""What a build says when the machine lacks something."""

import os
import shlex
import shutil
import subprocess

import pytest
from user import ROOT, run

AS_PIP = "-DSKBUILD=2"


@pytest.fixture
def folder(tmp_path):
    """Where the conda-forge environment would be."""
    return tmp_path / "user's data/supervise/toolchain"


@pytest.fixture
def refusal(tmp_path, folder):
    """Configures the project, which must fail. Gives what is missing, and the words of the command."""

    def configure(*settings, **environment):
        command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", "-G", "Ninja", *settings]
        environment = os.environ | {"XDG_DATA_HOME": str(folder.parents[1])} | environment
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
        assert done.returncode != 0
        assert done.stderr.count("CMake Error") == 1, done.stderr
        *missing, install = (line.strip() for line in done.stderr.splitlines() if line.startswith("    "))
        assert done.stderr.rstrip().endswith(install)
        return missing, shlex.split(install)

    return configure


def without(*packages):
    return [f"-DCMAKE_DISABLE_FIND_PACKAGE_{package}=ON" for package in packages]


def write_old_compiler(path):
    """The real gcc or g++, which claims to be version 11."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\nexec "{shutil.which(path.name)}" -U__GNUC__ -D__GNUC__=11 "$@"\n')
    path.chmod(0o755)
    return str(path)


def test_one_error_names_all_that_is_missing_and_nothing_else(refusal):
    missing, _ = refusal(*without("CLI11", "tomlplusplus", "Boost"))
    assert missing == ["CLI11", "tomlplusplus", "Boost>=1.81"]


def test_the_libraries_are_named_even_without_pkg_config(refusal):
    missing, _ = refusal(*without("PkgConfig"))
    assert {"pkg-config", "hdf5>=1.10.5", "libsodium", "libzstd.a"} <= set(missing)


def test_an_old_compiler_is_refused_together_with_the_libraries(refusal, tmp_path):
    (compiler, library), _ = refusal(*without("CLI11"), CXX=write_old_compiler(tmp_path / "g++"))
    assert "GCC 12" in compiler and "version 11" in compiler
    assert library == "CLI11"


def test_pip_without_a_compiler_names_the_libraries_too(refusal):
    missing, _ = refusal(AS_PIP, CXX="absent-g++")
    assert missing[0].startswith("a C++ compiler")
    assert "libsodium" in missing


def test_a_conda_user_gets_a_whole_environment_in_the_tested_versions(refusal, tmp_path, folder):
    (tmp_path / "active/conda-meta").mkdir(parents=True)
    _, command = refusal(AS_PIP, *without("CLI11"), CONDA_PREFIX=str(tmp_path / "active"))
    assert command[1:4] == ["create", "-p", str(folder)]
    packages = command[command.index("conda-forge") + 1 :]
    assert {"gxx", "cli11", "hdf5", "zstd-static"} <= {package.split("=")[0] for package in packages}
    tested = (ROOT / "environment.yml").read_text().split()
    assert [package for package in packages if package not in tested] == ["fmt"], "spdlog decides fmt's version"


def test_pip_builds_with_that_environment_once_it_exists(refusal, folder):
    (folder / "conda-meta").mkdir(parents=True)
    compiler = write_old_compiler(folder / "bin/g++")
    write_old_compiler(folder / "bin/gcc")
    (missing,), command = refusal(AS_PIP)
    assert compiler in missing
    assert command[1:4] == ["install", "-p", str(folder)]


APT = "apt-get update && apt-get install libre2-dev"
CONDA = "conda create -p /tools --override-channels -c conda-forge re2"


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("SYSTEM debian RELEASE 12 ACCESS root", f"{APT} libboost1.81-dev"),
        ("SYSTEM debian RELEASE 13 ACCESS root", f"{APT} libboost-dev"),
        ('SYSTEM debian RELEASE "" ACCESS root', f"{APT} libboost-dev libboost-process-dev"),
        ("SYSTEM ubuntu RELEASE 24.04 ACCESS sudo", f"{APT} libboost-dev".replace("apt-get", "sudo apt-get")),
        ("SYSTEM ubuntu RELEASE 26.04 ACCESS root", f"{APT} libboost-dev libboost-process-dev"),
        ("SYSTEM ubuntu RELEASE 22.04 ACCESS root", CONDA),
        ("SYSTEM debian RELEASE 11 ACCESS root", CONDA),
        ("SYSTEM debian RELEASE 12 ACCESS none", CONDA),
        ("SYSTEM debian RELEASE 12 ACCESS root IN_CONDA ON", CONDA),
        ("SYSTEM rocky RELEASE 9.4 ACCESS root", CONDA),
        ('SYSTEM "" RELEASE "" ACCESS root', CONDA),
    ],
)
def test_the_command_suits_the_system(tmp_path, system, expected):
    (tmp_path / "ask.cmake").write_text(f"""
        cmake_minimum_required(VERSION 3.25)
        include([[{ROOT}/supervisor/cli/package/install_command.cmake]])
        supervise_install_command(chosen {system} CONDA_TOOL conda CONDA_FOLDER /tools
                                  DEBIAN libre2-dev libboost1.81-dev libre2-dev CONDA re2)
        message(STATUS "${{chosen_command}}")""")
    assert run("cmake", "-P", tmp_path / "ask.cmake") == f"-- {expected}\n"
