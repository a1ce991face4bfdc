"""Fixtures that change host-wide settings, and so work only in the guest."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(params=[False, True], ids=["no swap", "swap"])
def has_swap(request):
    assert Path("/guest-settings").exists(), "swap is host-wide, so only a guest's is changed"
    if not request.param:
        yield False
        return
    file = Path(os.environ["DSEC_TEST_DIR"], "swap")
    file.touch(0o600)
    for command in (["fallocate", "-l", "512M"], ["mkswap", "-q"], ["swapon"]):
        subprocess.run([*command, file], check=True)
    yield True
    subprocess.run(["swapoff", file], check=True)
    file.unlink()
