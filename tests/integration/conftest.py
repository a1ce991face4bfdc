"""Fixtures of the tests of hosted rollouts."""

import pytest
from harness.hosted_job import Job
from harness.mock_model import MockModel


@pytest.fixture
def job(server):
    job = Job(server)
    yield job
    server.delete(job.route).expect(204)


@pytest.fixture
def model():
    with MockModel() as model:
        yield model
