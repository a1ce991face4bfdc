"""Fixtures of the tests of hosted rollouts, and of the verifier."""

import pytest
from harness.hosted_job import Job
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
