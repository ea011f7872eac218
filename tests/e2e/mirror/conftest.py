import pytest
from machines import machine  # noqa: F401


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "mount").mkdir()
    return tmp_path / "mount/mirror"
