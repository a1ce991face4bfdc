"""HTTP and WebSockets to a sandbox's ports: real clients and servers, and a hostile service."""

import asyncio
import contextlib
import hashlib
import http.client
import importlib.util
import json
import random
import subprocess
import zipfile
from pathlib import Path

import aiohttp
import pytest
from harness import Client
from harness.port_services import (
    SCRIPT_PORT,
    WEB_PORT,
    WEB_SERVICE,
    dial_when_free,
    read_to_end,
    start_raw_services,
)
from libdsec import SyncDSecClient

AIOHTTP_PACKAGES = (
    "aiohttp aiohappyeyeballs aiosignal attr frozenlist idna multidict propcache yarl "
    "typing_extensions"
)
BULK = random.Random(2).randbytes(5 << 20)


def pack_aiohttp(path):
    """Its Python files alone, which work without the compiled ones."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in AIOHTTP_PACKAGES.split():
            origin = Path(importlib.util.find_spec(name).origin)
            top = origin.parent if origin.name == "__init__.py" else origin
            for file in [top] if top.is_file() else top.rglob("*.py"):
                archive.write(file, file.relative_to(top.parent))
    return path.read_bytes()


@pytest.fixture(scope="module")
def web(shared_server, tmp_path_factory):
    sandbox = start_raw_services(shared_server.create())
    sandbox.write("/tmp/aiohttp.zip", pack_aiohttp(tmp_path_factory.mktemp("web") / "aiohttp.zip"))
    sandbox.start(None, argv=["python3", "-c", WEB_SERVICE], env={"PYTHONPATH": "/tmp/aiohttp.zip"})
    dial_when_free(sandbox, WEB_PORT).close()
    sandbox.web = f"{sandbox.route}/ports/{WEB_PORT}/http"
    sandbox.scripted = f"{sandbox.route}/ports/{SCRIPT_PORT}/http"
    yield sandbox
    sandbox.delete()


def curl(web, path, *flags, data=None):
    key = f"Authorization: Bearer {web.client.api_key}"
    command = ["curl", "-sSf", "--noproxy", "*", "-H", key, *flags, web.client.url + web.web + path]
    return subprocess.run(command, input=data, capture_output=True, check=True, timeout=60).stdout


def scripted(web, answer, method="GET", **options):
    web.write("/tmp/answer", answer)
    return web.client.request(method, web.scripted + "/", **options)


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE", "OPTIONS", "PROPFIND"])
def test_the_method_and_target_arrive_as_sent(web, method):
    seen = json.loads(curl(web, "/a%2Fb//c?x=1+2&x=%26&y", "-X", method))
    assert (seen["method"], seen["target"]) == (method, "/a%2Fb//c?x=1+2&x=%26&y")
    assert seen["headers"]["Host"] == f"localhost:{WEB_PORT}"


@pytest.mark.parametrize(
    "flags", [("--data-binary", "@-"), ("-T", "-"), ("-0", "--data-binary", "@-")]
)
def test_a_large_body_arrives_whole(web, flags):
    seen = json.loads(curl(web, "/upload", *flags, data=BULK))
    assert seen["sha256"] == hashlib.sha256(BULK).hexdigest()


def test_a_large_answer_keeps_its_length_and_the_connection(web):
    web.write("/tmp/answer", b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BULK), BULK))
    with contextlib.closing(web.client.send("HEAD", web.scripted)) as connection:
        for body in (b"", BULK, BULK):
            answer = connection.getresponse()
            assert (answer.headers["Content-Length"], answer.read()) == (str(len(BULK)), body)
            assert not answer.will_close
            connection.request("GET", web.scripted, headers={"Dsec-Key": web.client.api_key})


def test_events_come_as_they_are_sent(web):
    with contextlib.closing(web.client.send("GET", web.web + "/events")) as connection:
        answer = connection.getresponse()
        assert answer.headers["Content-Type"] == "text/event-stream"
        for word in (b"one", b"two"):
            web.client.post(web.web + "/tell", word).expect(204)
            assert answer.readline() + answer.readline() == b"data: %s\n\n" % word
        web.client.post(web.web + "/tell", b"").expect(204)
        assert answer.read() == b""


def test_both_bodies_stream_at_once(web):
    headers = {"Transfer-Encoding": "chunked"}
    with contextlib.closing(web.client.send("POST", web.web + "/duplex", headers=headers)) as sent:
        upload = sent.sock.dup()
        answer = sent.getresponse()
        with upload, answer:
            for word in (b"one", b"two"):
                upload.sendall(b"3\r\n%s\r\n" % word)
                assert answer.read(3) == word.upper()
            upload.sendall(b"0\r\n\r\n")
            assert answer.read() == b""


def test_a_websocket_works_with_the_sdks_endpoint(web):
    box = SyncDSecClient(web.client.url, web.client.api_key).get_sandbox(web.id)
    endpoint = box.http_endpoint(WEB_PORT)
    assert web.client.api_key not in repr(endpoint)

    async def main():
        async with aiohttp.ClientSession(headers=endpoint.headers) as session:
            url = endpoint.websocket_url + "/websocket"
            async with session.ws_connect(url, protocols=["chat"]) as peer:
                assert (peer.protocol, await peer.receive_str()) == ("chat", "welcome")
                for message in (b"abc", BULK[:300_000]):
                    await peer.send_bytes(message)
                    assert await peer.receive_bytes() == message[::-1]
            assert peer.close_code == 1000

    asyncio.run(main())


def test_the_key_is_needed_and_never_reaches_the_sandbox(web):
    key = web.client.api_key
    stranger = Client(web.client.url, None)
    stranger.get(web.web).error(401, "unauthenticated")
    stranger.request("GET", web.web, headers={"Dsec-Key": "no"}).error(401, "unauthenticated")
    web.client.get(web.web, token=key).error(400, "invalid_request", "API key")

    answer = b"HTTP/1.1 204 No Content\r\n\r\n"
    scripted(web, answer, headers={"Dsec-Key": key, "Cookie": f"k={key}", "X-Kept": "1"}).expect(
        204
    )
    request = web.read("/tmp/request")
    assert b"X-Kept: 1" in request and key.encode() not in request
    scripted(web, answer, headers={"Dsec-Key": key, "Authorization": "Basic b3du"}).expect(204)
    assert b"Authorization: Basic b3du" in web.read("/tmp/request")
    # This asks for an upgrade to HTTP/2, through which later requests would pass unseen.
    assert "Upgrade" not in json.loads(curl(web, "/", "--http2"))["headers"]


def test_a_redirect_is_followed_only_within_the_service(web):
    assert json.loads(curl(web, "/moved", "-L"))["target"] == "/arrived"
    redirect = b"HTTP/1.1 307 Go\r\nContent-Length: 0\r\nLocation: %s\r\n\r\n"
    answer = scripted(web, redirect % b"../../../../../../v1/images")
    assert answer.headers["Location"] == web.scripted + "/v1/images"
    elsewhere = f"{web.client.url}/v1/images"
    headers = scripted(web, redirect % elsewhere.encode()).headers
    assert (headers["Location"], headers["Dsec-Location"]) == (None, elsewhere)


def test_a_service_cannot_pass_for_dsec_or_speak_for_its_origin(web):
    refused = web.client.get(f"{web.route}/ports/7999/http/")
    refused.error(409, "port_closed")
    assert "Dsec-Source" not in refused.headers

    forbidden = ["Dsec-Replayed", "Refresh", "Alt-Svc", "Clear-Site-Data", "X-Accel-Redirect"]
    head = "".join(f"{name}: 1\r\n" for name in [*forbidden, "dsec-source", "X-Own"])
    head += "Connection: Dsec-Source, Content-Security-Policy\r\n"
    forged = scripted(web, f"HTTP/1.1 409 Conflict\r\n{head}\r\n".encode() + refused.body)
    assert (forged.status, forged.body, forged.headers["X-Own"]) == (409, refused.body, "1")
    assert forged.headers.get_all("Dsec-Source") == ["service"]
    assert forged.headers["Content-Security-Policy"].startswith("sandbox;")
    assert not [name for name in forbidden if name in forged.headers]


BAD_ANSWERS = {
    "nothing": b"",
    "not HTTP": b"SSH-2.0-OpenSSH\r\n\r\n",
    "half a head": b"HTTP/1.1 200 OK\r\nA: 1\r\n",
    "a long head": b"HTTP/1.1 200 OK\r\nA: " + b"a" * 70_000 + b"\r\n\r\n",
    "many headers": b"HTTP/1.1 200 OK\r\n" + b"A: 1\r\n" * 200 + b"\r\n",
    "two lengths": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab",
    "two framings": b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
    "a bare CR": b"HTTP/1.1 200 OK\r\nA: 1\rDsec-Source: x\r\n\r\n",
    "no such status": b"HTTP/1.1 999 Odd\r\n\r\n",
    "an unasked switch": b"HTTP/1.1 101 Go\r\nUpgrade: websocket\r\n\r\n",
    "endless hints": b"HTTP/1.1 103 Early Hints\r\n\r\n" * 50 + b"HTTP/1.1 200 OK\r\n\r\n",
}


@pytest.mark.parametrize("name", BAD_ANSWERS)
def test_a_bad_answer_is_the_sandboxs_fault(web, name):
    error = scripted(web, BAD_ANSWERS[name]).error(409, "port_failed", "the service")
    assert error["executed"] == "unknown"


@pytest.mark.parametrize(
    "rest", [b"Content-Length: 9\r\n\r\npart", b"Transfer-Encoding: chunked\r\n\r\n4\r\npart\r\n"]
)
def test_an_answer_that_is_cut_short_does_not_pass_for_whole(web, rest):
    with pytest.raises(http.client.IncompleteRead):
        scripted(web, b"HTTP/1.1 200 OK\r\n" + rest)


def test_a_second_answer_is_not_taken_for_the_apis_next(web):
    web.write("/tmp/answer", b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nforged" * 2)
    with web.client.connect() as connection:
        connection.sendall(
            f"GET {web.scripted} HTTP/1.1\r\nDsec-Key: {web.client.api_key}\r\n\r\n"
            "GET /healthz HTTP/1.1\r\nConnection: close\r\n\r\n".encode()
        )
        received = read_to_end(connection)
    assert received.count(b"forged") == 1 and b'"status":"ok"' in received
    assert b"healthz" not in web.read("/tmp/request")


def test_a_service_may_answer_before_the_body_has_come(web):
    web.write("/tmp/answer", b"HTTP/1.1 413 Large\r\nContent-Length: 2\r\n\r\nno")
    with web.client.connect() as connection:
        connection.sendall(
            f"PUT {web.scripted} HTTP/1.1\r\nDsec-Key: {web.client.api_key}\r\n"
            "Content-Length: 1000000\r\n\r\n".encode()
        )
        connection.settimeout(30)
        received = read_to_end(connection)
    assert received.startswith(b"HTTP/1.1 413") and received.endswith(b"\r\n\r\nno")
