"""The API key."""

import re
import stat

import pytest
from harness import Client


def test_health_and_the_openapi_document_need_no_key(server):
    anonymous = Client(server.url, None)
    anonymous.get("/healthz").expect(200)
    anonymous.get("/openapi.json").expect(200)


def test_every_other_route_needs_the_key(server):
    anonymous = Client(server.url, None)
    paths = server.get("/openapi.json").json()["paths"]
    guarded = [path for path in paths if path not in ("/healthz", "/openapi.json")]
    assert guarded
    for path in guarded:
        for method in paths[path].keys() - {"parameters", "head"}:
            answer = anonymous.request(method.upper(), re.sub(r"{\w+}", "1", path))
            answer.error(401, "unauthenticated")


@pytest.mark.parametrize(
    "header", ["", "Bearer ", "Bearer {short}", "Bearer {key}0", "Basic {key}", "{key}"]
)
def test_a_wrong_key_is_refused_and_nothing_runs(server, sandbox, header):
    headers = {"Authorization": header.format(key=server.api_key, short=server.api_key[:-1])}
    body = {"command": "touch /tmp/ran"}
    answer = server.request("POST", f"{sandbox.route}/commands", body, headers=headers)
    answer.error(401, "unauthenticated")
    sandbox.output("test ! -e /tmp/ran")


def test_the_key_is_private_and_never_logged(server):
    assert re.fullmatch(r"e2b_[0-9a-f]{32,}", server.api_key)
    assert server.api_key not in server.log()
    for name in ("client.json", "api_key"):
        assert stat.S_IMODE((server.state_dir / name).stat().st_mode) == 0o600


def test_under_sudo_the_client_file_belongs_to_the_caller(start_server):
    server = start_server(base=False, env={"SUDO_UID": "4321", "SUDO_GID": "4321"})
    assert (server.state_dir / "client.json").stat().st_uid == 4321
