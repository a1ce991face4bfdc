"""E2B's own Python SDK, pointed at the shared server. It reads its settings at each call."""

import pytest
from e2b import Sandbox
from harness.e2b_calls import settings_for


@pytest.fixture(autouse=True)
def pointed_here(server, monkeypatch):
    for name, value in settings_for(server).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def create():
    """`Sandbox.create`, with no way out."""
    return lambda **options: Sandbox.create(**{"allow_internet_access": False} | options)


@pytest.fixture
def box(create):
    return create()
