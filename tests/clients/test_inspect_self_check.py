"""Inspect's own checks of a sandbox provider, all of them, as they come in its package."""

import asyncio

import pytest
from clients.adapting import pointed_at

self_check = pytest.importorskip("inspect_ai.util._sandbox.self_check")

from inspect_ai.util import ComposeConfig, ComposeService  # noqa: E402
from libdsec.adapters.inspect import DSecSandboxEnvironment  # noqa: E402

# They expect a file's mode to stop the default user, and no mode stops root.
NOT_FOR_ROOT = {
    "test_read_file_not_allowed",
    "test_write_binary_file_without_permissions",
    "test_write_text_file_without_permissions",
}


async def run_check(name, user):
    service = ComposeService(image="base", user=user, working_dir="/home/user", network_mode="none")
    config = ComposeConfig(services={"default": service})
    environments = await DSecSandboxEnvironment.sample_init("self_check", config, {})
    try:
        await getattr(self_check, name)(environments["default"])
    finally:
        await DSecSandboxEnvironment.sample_cleanup("self_check", config, environments, False)


@pytest.mark.parametrize("user", ["user", "root"])
@pytest.mark.parametrize("name", self_check.__all__)
def test_self_check(name, user, server, monkeypatch, tmp_path):
    with pointed_at(server, monkeypatch, tmp_path):
        if user == "root" and name in NOT_FOR_ROOT:
            with pytest.raises(AssertionError, match="PermissionError but no exception"):
                asyncio.run(run_check(name, user))
        else:
            asyncio.run(run_check(name, user))
