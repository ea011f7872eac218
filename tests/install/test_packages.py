import json
import re
import shutil
from pathlib import Path

import pytest
from user import BUILD, DEV_SETTINGS, ROOT, OrdinaryUser, build_outside, check_main_job, configure_outside, run


@pytest.fixture(scope="module")
def outside(home, prefix):
    return build_outside(home, home / "found build", f"-DCMAKE_PREFIX_PATH={prefix}")


@pytest.fixture(scope="module")
def packages(home):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", home / "packages")
    return home / "packages"


def test_a_project_finds_the_package_and_runs_the_main_job(home, prefix, outside):
    assert (outside / "command").read_text() == str(prefix / "bin/supervise")
    check_main_job(home, prefix / "bin/supervise", outside / "train")


def test_a_project_embeds_the_supervisor(home, prefix, outside):
    check_main_job(home, prefix / "bin/supervise", outside / "train_embedded", embedded=True)


def test_a_lone_trainer_may_use_hdf5_itself(home, prefix, outside):
    user = OrdinaryUser(home, prefix / "bin/supervise", outside / "train_hdf5")
    user.run(outside / "train_hdf5")
    user.run(prefix / "bin/supervise", "verify", next(user.folder.glob(".supervise/train*")))


def test_a_project_in_c_needs_only_the_header_and_the_library(home, prefix):
    settings = f"-Dsupervise_ROOT={prefix}", "-DCMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"
    run("cmake", "-S", ROOT / "tests/install/outside_c", "-B", home / "c build", "-G", "Ninja", *settings)
    run("cmake", "--build", home / "c build")
    check_main_job(home, prefix / "bin/supervise", home / "c build/train")


def test_the_command_carries_the_package_into_the_systems_python(home, prefix):
    user = OrdinaryUser(home, prefix / "bin/supervise", *prefix.glob("lib*/libsupervise_c.so.1"))
    script = "import supervise; worker = supervise.Worker(); worker.restore(); worker.step(); worker.finish()"
    user.run(prefix / "bin/supervise", "--run-dir", "run", "--", "python3", "-c", script)
    assert json.loads(user.run(prefix / "bin/supervise", "status", "--json", "run"))["step"] == 1


def test_every_public_header_is_installed(prefix):
    public = {path.relative_to(folder) for folder in ROOT.glob("*/include") for path in folder.rglob("*.h")}
    assert {path.relative_to(prefix / "include") for path in (prefix / "include").rglob("*.h")} == public


def test_the_package_names_a_library_that_is_missing(home, prefix):
    broken = shutil.copytree(prefix, home / "broken")
    with next(broken.rglob("supervise-config.cmake")).with_name("dependencies.cmake").open("a") as dependencies:
        dependencies.write("supervise_needs_module(libabsent-dev absent absent libabsent)\n")
    with pytest.raises(AssertionError, match="supervise needs libabsent"):
        configure_outside(home, home / "broken build", f"-DCMAKE_PREFIX_PATH={broken}")


@pytest.mark.parametrize("library", ["fmt", "Boost"])
def test_the_package_refuses_another_toolchains_library(home, prefix, library):
    other = shutil.copytree(prefix, home / f"other {library}")
    config = next(other.rglob("supervise-config.cmake"))
    config.write_text(re.sub(rf'(same\({library} \S+) "[\d.]+"', r'\1 "1.2.3"', config.read_text()))
    with pytest.raises(AssertionError, match=f"supervise was built with {library} 1.2.3"):
        configure_outside(home, home / f"other {library} build", f"-DCMAKE_PREFIX_PATH={other}")


def test_the_manuals_project_configures(home, prefix):
    project = home / "the manual's project"
    project.mkdir()
    (project / "train.cc").touch()
    (project / "CMakeLists.txt").write_text(re.search(r"```cmake\n([^`]*)", (ROOT / "docs/install.md").read_text())[1])
    run("cmake", "-S", project, "-B", project / "build", "-G", "Ninja", f"-Dsupervise_ROOT={prefix}")


def test_the_tarball_runs_wherever_it_is_unpacked(home, packages, outside):
    (tarball,) = packages.glob("*.tar.gz")
    run("tar", "-xzf", tarball, "-C", home)
    check_main_job(home, home / tarball.name.removesuffix(".tar.gz") / "bin/supervise", outside / "train")


@pytest.mark.skipif(BUILD.name != "debian", reason="a .deb needs a build against Debian's packages")
def test_the_deb_installs_and_serves_a_project(home, packages):
    (deb,) = packages.glob("*.deb")
    assert "libhdf5" in run("dpkg-deb", "--field", deb, "Depends")
    assert "daemontools" in run("dpkg-deb", "--field", deb, "Conflicts")
    # A root of its own, in which dpkg checks the dependencies against what this machine has installed.
    root = home / "debian root"
    (root / "var/lib/dpkg/info").mkdir(parents=True)
    shutil.copy("/var/lib/dpkg/status", root / "var/lib/dpkg")
    (root / "var/lib/dpkg/info/format").write_text("1\n")
    dpkg = ["dpkg", f"--root={root}", f"--log={home}/dpkg.log", "--force-not-root,bad-path", "--path-include=*"]
    # The package's scripts call ldconfig, which must not touch this machine's cache.
    (home / "stand-ins").mkdir()
    (home / "stand-ins/ldconfig").symlink_to("/bin/true")
    dpkg = ["env", f"PATH={home}/stand-ins:/usr/bin:/usr/sbin", *dpkg, "--force-script-chrootless"]
    run(*dpkg, "--install", deb)
    assert (root / "usr/share/man/man1/supervise.1.gz").exists()
    assert (root / "usr/share/zsh/vendor-completions/_supervise").exists()
    built = build_outside(home, home / "deb build", f"-DCMAKE_PREFIX_PATH={root}/usr")
    check_main_job(home, root / "usr/bin/supervise", built / "train")
    run(*dpkg, "--purge", "supervise")
    assert not (root / "usr/bin/supervise").exists()


def test_a_project_fetches_the_source_from_git(home):
    # The working tree as it is, committed or not.
    repository = home / "supervise.git"
    run("git", "init", "--bare", "--initial-branch=main", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}", "-c", "user.name=test", "-c", "user.email=test"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "commit", "--no-gpg-sign", "--message=test", cwd=ROOT)
    fetch = [f"-DSUPERVISE_URL={repository.as_uri()}", f"-DFETCHCONTENT_BASE_DIR={home}/fetched"]
    configure_outside(home, home / "fetching build", *fetch)

    # With the flags of ./dev's own build, and in a folder as deep as its, ccache has nearly every object already.
    source = home / "fetched/supervise-src"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CCACHE_BASEDIR", str(source))
        built = build_outside(
            home,
            source / "build/outside",
            *fetch,
            "-DFETCHCONTENT_FULLY_DISCONNECTED=ON",
            *DEV_SETTINGS,
        )
    supervise = Path((built / "command").read_text())
    check_main_job(home, supervise, built / "train")
    check_main_job(home, supervise, built / "train_embedded", embedded=True)
    run("cmake", "--install", built, "--prefix", home / "their prefix")
    assert not (home / "their prefix").exists(), "it adds nothing to the project's own installation"
