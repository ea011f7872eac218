"""`cmake --install` after builds other than ./dev's own."""

import os
import tempfile
from pathlib import Path

import pytest
from user import BUILD, DEV_SETTINGS, ROOT, run

MAN_PAGE = "share/man/man1/supervise.1"


@pytest.fixture
def build():
    """As deep as ./dev's own folder, so that ccache has every object already."""
    with tempfile.TemporaryDirectory(dir=BUILD.parent) as name:
        yield Path(name)


def configure(build, *settings):
    product_only = "-DSUPERVISE_BUILD_TESTS=OFF", "-DSUPERVISE_BUILD_EXAMPLES=OFF"
    run("cmake", "-S", ROOT, "-B", build, "-G", "Ninja", *DEV_SETTINGS, *product_only, *settings)


def build_and_install(build, prefix, target="all"):
    jobs = os.environ.get("SUPERVISE_JOBS", str(os.cpu_count()))
    run("cmake", "--build", build, "--parallel", jobs, "--target", target)
    output = run("cmake", "--install", build, "--prefix", prefix)
    run(prefix / "bin/supervise", "--version")
    assert list(prefix.glob("lib*/cmake/supervise/supervise-config.cmake"))
    return output


def test_the_command_installs_before_the_man_page_is_built(build, tmp_path):
    configure(build)
    assert "supervise_docs" in build_and_install(build, tmp_path, "supervise")
    assert not (tmp_path / MAN_PAGE).exists()
    assert "left out" not in build_and_install(build, tmp_path)
    assert (tmp_path / MAN_PAGE).exists()


def test_a_cross_build_has_a_man_page_only_with_an_emulator(build, tmp_path):
    configure(build, "-DCMAKE_SYSTEM_NAME=Linux", f"-DCMAKE_SYSTEM_PROCESSOR={os.uname().machine}")
    assert "CMAKE_CROSSCOMPILING_EMULATOR" in build_and_install(build, tmp_path / "without")
    assert not (tmp_path / "without" / MAN_PAGE).exists()
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", tmp_path / "packages")
    configure(build, "-DCMAKE_CROSSCOMPILING_EMULATOR=env")
    build_and_install(build, tmp_path / "with")
    assert (tmp_path / "with" / MAN_PAGE).exists()
