"""The SDK against a scripted server, for what a real one cannot be made to do on cue."""

import contextlib
import socket

import pytest
from libdsec import SyncDSecClient
from sdk.mock_server import PROCESS, SANDBOX, MockServer, reply


@pytest.fixture
def mock():
    with contextlib.closing(MockServer()) as server:
        yield server


@pytest.fixture
def dead_url():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def client(mock):
    return SyncDSecClient(mock.url, "secret", retry_s=20)


@pytest.fixture
def box(mock, client):
    mock.script(reply(SANDBOX, 201))
    return client.run_container("base")


@pytest.fixture
def process(mock, box):
    mock.script(reply(PROCESS, 201))
    return box.start("serve")
