"""Runs every case in cases/ on every backend. docs/conformance.md gives the format."""

import json
import os
from pathlib import Path

import pytest
from harness import Client

from .runner import Runner

BACKENDS = ["container", "microvm", "fullvm"]
SERVERS = {"container": "server", "microvm": "microvm_server", "fullvm": "vm_server"}
CASES = [
    (f"{path.stem}: {case['name']}", case)
    for path in sorted(Path(__file__).with_name("cases").glob("*.json"))
    for case in json.loads(path.read_text(encoding="utf-8"))["cases"]
]
# Emulated VMs are slow: each set of limits needs a boot, and a short timeout may strike too soon.
SAMPLE = [each for each in CASES if "sandbox" not in each[1] and "timeout_s" not in str(each)][::16]


def pytest_generate_tests(metafunc):
    named = metafunc.config.getoption("--dsec-backend")
    runs = [
        pytest.param(backend, case, id=f"{backend}-{name}")
        for backend in named or BACKENDS
        for name, case in (CASES if named or backend == "container" else SAMPLE)
        if backend not in case.get("not_on", {})
    ]
    metafunc.parametrize(("backend", "case"), runs)


@pytest.fixture
def client(request, backend):
    if url := request.config.getoption("--dsec-url"):
        return Client(url, os.environ["DSEC_API_KEY"])
    return request.getfixturevalue(SERVERS[backend])


def test_case(client, backend, case, pytestconfig):
    image = pytestconfig.getoption("--dsec-disk" if backend == "fullvm" else "--dsec-image")
    sandbox = client.create(image, backend=backend, **case.get("sandbox", {}))
    try:
        Runner(sandbox).play(case["steps"])
    finally:
        sandbox.delete()
