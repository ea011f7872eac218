import tempfile
from pathlib import Path

import pytest
from user import BUILD, run


@pytest.fixture(scope="session")
def home():
    """Any user may enter it, and its path has spaces."""
    with tempfile.TemporaryDirectory(prefix="supervise test ") as name:
        Path(name).chmod(0o755)
        yield Path(name)


@pytest.fixture(scope="session")
def prefix(home):
    """An installation, moved away from where it was made."""
    run("cmake", "--install", BUILD, "--prefix", home / "first place")
    return (home / "first place").rename(home / "my prefix")
