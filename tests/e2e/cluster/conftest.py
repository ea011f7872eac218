import pytest
from network import Network
from nodes import Nodes


@pytest.fixture
def cluster(box):
    """Three machines that share the sandbox's folder."""
    with Network(3) as network:
        yield Nodes(box, network)
