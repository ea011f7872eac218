import signal
import uuid

import pytest
from machines import machine as plain_machine  # noqa: F401
from s3_server import BUCKET, Link, Server, client_environment

# A shell's `&` ignores this, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("s3")) as started:
        yield started


@pytest.fixture
def link(server):
    with Link(server.port) as opened:
        yield opened


@pytest.fixture
def path():
    """A place of the test's own in the bucket."""
    return f"jobs/{uuid.uuid4().hex}"


@pytest.fixture
def url(path):
    return f"s3://{BUCKET}/{path}"


@pytest.fixture
def machine(link, plain_machine):  # noqa: F811
    def make(**options):
        made = plain_machine(**options)
        made.env = client_environment(link.port) | {"TEST_SANDBOX": made.tag, "HF_HUB_OFFLINE": "1"}
        return made

    return make
