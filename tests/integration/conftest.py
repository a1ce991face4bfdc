"""Fixtures of the tests of hosted rollouts, the verifier, the network, projects and clusters."""

import asyncio
import contextlib
import uuid

import pytest
from harness import Server, package_servers
from harness.cluster import STEADY, Cluster
from harness.etcd import find_etcd
from harness.hosted_job import Job
from harness.internet import Internet
from harness.mock_model import MockModel
from harness.verifying import make_hidden_layer, make_project
from libdsec import portal

# The sync client's one thread stays in the network namespace where it began. Started here, it is in
# the host's, whichever test comes first; a test in another namespace uses the async client.
portal.run(asyncio.sleep(0))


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


@pytest.fixture(scope="module")
def tenants(base_images):
    """A server for one module's projects and keys, which are left on it."""
    with contextlib.closing(Server(images=base_images)) as server:
        server.start()
        yield server


@pytest.fixture
def team(tenants):
    """The name of a new project on `tenants`. All sandboxes there are deleted afterwards."""
    yield tenants.make_project(f"team-{uuid.uuid4().hex[:8]}")["name"]
    for sandbox in tenants.sandboxes():
        tenants.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)


@pytest.fixture(scope="session")
def cluster_images(base_images):
    """`base_images`, where a cluster can run."""
    if not find_etcd():
        pytest.skip("etcd is not installed; run `make tools`")
    return base_images


@pytest.fixture
def start_cluster(cluster_images):
    """`start_cluster(names, settings, **options)` gives a `Cluster`, which the test is then in."""
    with contextlib.ExitStack() as stack:

        def start(names="abc", settings=None, **options):
            cluster = stack.enter_context(Cluster(cluster_images, settings, **options))
            stack.enter_context(cluster.entered())
            stack.callback(lambda: print(cluster.new_logs()))
            cluster.start(names)
            return cluster

        yield start


@pytest.fixture
def lone(start_server):
    """A server, its only sandbox, and the host's pid of that sandbox's agent."""
    server = start_server("container.warm_pool = 0")
    sandbox = server.create()
    [agent] = server.sandbox_processes()
    return server, sandbox, agent


@pytest.fixture(scope="module")
def shared_cluster(cluster_images):
    with Cluster(cluster_images, STEADY) as cluster:
        cluster.start("abc")
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """The module's nodes a, b and c. Afterwards faults are undone, and sandboxes deleted."""
    with shared_cluster.entered():
        yield shared_cluster
        print(shared_cluster.new_logs())
        shared_cluster.reset()
