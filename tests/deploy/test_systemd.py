"""The unit and its sample config. No systemd runs them here."""

import re
import shutil
import subprocess

import pytest
from harness import run_dsec
from harness.server import REPOSITORY

FOLDER = REPOSITORY / "deploy/systemd"


@pytest.fixture
def complaints_about(dsec_binary, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd is not installed; run `make test-deploy`")

    def verify(text):
        unit = tmp_path / "dsec.service"
        unit.write_text(text.replace("/usr/local/bin/dsec", str(dsec_binary)))
        done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
        # A setting that it cannot read is only a warning.
        return done.stdout + done.stderr or done.returncode

    return verify


def test_systemd_accepts_the_unit_and_not_a_misspelt_one(complaints_about):
    unit = (FOLDER / "dsec.service").read_text()
    assert not complaints_about(unit)
    assert "KilMode" in complaints_about(unit.replace("KillMode", "KilMode"))


def test_the_server_accepts_the_sample_config(root, tmp_path):
    done = run_dsec("down", "--config", FOLDER / "dsec.toml", "--state-dir", tmp_path)
    assert done.returncode == 0, done.stderr


def test_the_keys_that_the_sample_suggests_are_documented():
    docs = (REPOSITORY / "docs/cluster.md").read_text()
    sample = (FOLDER / "dsec.toml").read_text()
    keys = [
        f"{table}.{key}"
        for table, body in re.findall(r"^# \[(\w+)\]\n((?:#.*\n)+)", sample, re.MULTILINE)
        for key in re.findall(r"(\w+) = ", body)
    ]
    assert keys and all(f"`{key}`" in docs for key in keys)
