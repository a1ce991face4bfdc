"""Fixtures of the tests of hosted rollouts, the verifier and the network."""

import contextlib

import pytest
from harness import package_servers
from harness.hosted_job import Job
from harness.internet import Internet
from harness.mock_model import MockModel
from harness.verifying import make_hidden_layer, make_project


@pytest.fixture
def job(server):
    job = Job(server)
    yield job
    server.delete(job.route).expect(204)


@pytest.fixture
def model():
    with MockModel() as model:
        yield model


@pytest.fixture(scope="module")
def project(shared_server):
    """The name of an image with `verifying.SET_UP` done."""
    yield make_project(shared_server, "verify-project")
    shared_server.delete("/v1/images", name="verify-project").expect(204)


@pytest.fixture(scope="module")
def hidden_layer(shared_server, tmp_path_factory):
    yield make_hidden_layer(shared_server, tmp_path_factory.mktemp("hidden"), "verify-hidden")
    shared_server.delete("/v1/images", name="verify-hidden").expect(204)


@pytest.fixture
def agent(project, hidden_layer, server):
    """A sandbox of `project`, whose workdir is /app."""
    return server.create(project, workdir="/app")


@pytest.fixture(scope="session")
def shared_internet(root, tmp_path_factory):
    with contextlib.closing(Internet(tmp_path_factory.mktemp("internet"))) as internet:
        package_servers.publish(internet.files)
        yield internet


@pytest.fixture
def internet(shared_internet):
    """The test runs in the node's network namespace, and sees only its own requests."""
    for seen in (shared_internet.requests, shared_internet.proxied, shared_internet.asked):
        seen.clear()
    shared_internet.release.clear()
    with shared_internet.near.entered():
        yield shared_internet
    shared_internet.release.set()


@pytest.fixture
def start_node(internet, base_images):
    """As `start_server`, on `internet`."""
    with contextlib.ExitStack() as servers:

        def start(config="", env=None):
            server = internet.serve(base_images, config, env)
            servers.callback(server.close)
            servers.callback(lambda: print(server.log()[-8000:]))
            return server

        yield start


@pytest.fixture(scope="session")
def shared_node(shared_internet, base_images):
    sources = shared_internet.folder / "sources.list"
    sources.write_text("deb http://apt.example.test/debian ./\n")
    settings = shared_internet.folder / "apt.conf"
    settings.write_text(f'Dir::Etc::SourceList "{sources}"; Dir::Etc::SourceParts "/nonexistent";')
    env = {
        "PIP_INDEX_URL": "https://pypi.example.test/simple/",
        "npm_config_registry": "https://npm.example.test/npm/",
        "APT_CONFIG": str(settings),
    }
    with contextlib.closing(shared_internet.serve(base_images, "", env)) as server:
        yield server


@pytest.fixture
def node(internet, shared_node):
    """A server on `internet` with no config. The node's package settings name servers there."""
    gateway = shared_node.gateway()
    yield shared_node
    assert gateway in (None, shared_node.gateway()), "the gateway died"
    for sandbox in shared_node.sandboxes():
        shared_node.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)
