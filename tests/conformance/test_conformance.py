"""Runs every case in cases/ on every backend. docs/conformance.md gives the format."""

import json
import os
from pathlib import Path

import pytest
from harness import Client

from .runner import Runner

BACKENDS = ["container"]
CASES = [
    pytest.param(case, id=f"{path.stem}: {case['name']}")
    for path in sorted(Path(__file__).with_name("cases").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))["cases"]
]


def pytest_generate_tests(metafunc):
    metafunc.parametrize("backend", metafunc.config.getoption("--dsec-backend") or BACKENDS)


@pytest.fixture
def client(request):
    if url := request.config.getoption("--dsec-url"):
        return Client(url, os.environ["DSEC_API_KEY"])
    return request.getfixturevalue("server")


@pytest.mark.parametrize("case", CASES)
def test_case(client, backend, case, pytestconfig):
    image = pytestconfig.getoption("--dsec-image")
    sandbox = client.create(image, backend=backend, **case.get("sandbox", {}))
    try:
        Runner(sandbox).play(case["steps"])
    finally:
        sandbox.delete()
