import pytest
from scene import Scene


@pytest.fixture
def scene(box):
    return Scene(box)
