"""Under CI, a test cannot be skipped for a reason that nobody has declared."""

import sys
from pathlib import Path

import pytest

CONFIG = Path(__file__).parents[2] / "pyproject.toml"


def outcome(box, source, **env):
    (box.path / "test_it.py").write_text(f"import pytest\n{source}\n")
    box.env.pop("CI", None)
    job = box.start(sys.executable, "-m", "pytest", "-c", CONFIG, "-p", "no:cacheprovider", "test_it.py", env=env)
    return "failed" if "Under CI, only" in job.ends(None).out and job.process.returncode else job.out.split()[-4]


@pytest.mark.parametrize(
    "source",
    [
        "pytest.importorskip('absent')",
        "def test(): pytest.skip('Chromium is not installed')",
        "@pytest.mark.skipif(True, reason='it needs LibTorch')\ndef test(): pass",
    ],
)
def test_an_undeclared_skip_fails_only_under_ci(box, source):
    assert (outcome(box, source), outcome(box, source, CI="1")) == ("skipped", "failed")


def test_a_missing_kernel_feature_stays_a_skip(box):
    assert outcome(box, "def test(): pytest.skip('it needs namespaces')", CI="1") == "skipped"


@pytest.mark.parametrize(("toolchain", "expected"), [("debian", "skipped"), ("conda", "failed")])
def test_only_debian_may_lack_pytorch(box, toolchain, expected):
    source = "def test(): pytest.skip(\"No module named 'torch'\")"
    assert outcome(box, source, CI="1", SUPERVISE_BUILD_DIR=f"build/{toolchain}") == expected
