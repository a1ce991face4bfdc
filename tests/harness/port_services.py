"""Services that tests start in a sandbox, and a raw client of its ports."""

import socket

from .client import Sandbox
from .waiting import wait_until

ECHO_PORT, ECHO_PORT_V6, ECHO_PORT_ANY, SILENT_FIRST_PORT, SCRIPT_PORT = range(7001, 7006)

# Importing more would take an emulated guest long.
RAW_SERVICES = """import _thread, socket

def echo(peer):
    size = 0
    while piece := peer.recv(65536):
        peer.sendall(piece)
        size += len(piece)
    peer.sendall(b"|%d" % size)

def end_first(peer):
    peer.shutdown(socket.SHUT_WR)
    size = 0
    while piece := peer.recv(65536):
        size += len(piece)
    with open("/tmp/received", "w") as file:
        file.write(str(size))

def answer_as_told(peer):
    head = b""
    while b"\\r\\n\\r\\n" not in head and (piece := peer.recv(65536)):
        head += piece
    with open("/tmp/request", "wb") as file:
        file.write(head)
    with open("/tmp/answer", "rb") as file:
        answer = file.read()
    peer.sendall(answer)
    if b"X-Hold" in head:
        while peer.recv(65536):
            pass

def handle(action, peer):
    with peer:
        action(peer)

def serve(listener, action):
    while True:
        _thread.start_new_thread(handle, (action, listener.accept()[0]))

services = [
    ("127.0.0.1", echo), ("::1", echo), ("0.0.0.0", echo), ("127.0.0.1", end_first),
    ("127.0.0.1", answer_as_told),
]
for port, (host, action) in enumerate(services, 7001):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    _thread.start_new_thread(serve, (socket.create_server((host, port), family=family), action))
open("/tmp/listening", "w").close()
lock = _thread.allocate_lock()
lock.acquire()
lock.acquire()
"""

WEB_PORT = 8000
WEB_SERVICE = """import asyncio, hashlib
from aiohttp import web

told = asyncio.Queue()

async def describe(request):
    digest = hashlib.sha256(await request.read()).hexdigest()
    seen = {"method": request.method, "target": request.raw_path, "sha256": digest}
    return web.json_response(seen | {"headers": dict(request.headers)})

async def duplex(request):
    answer = web.StreamResponse()
    await answer.prepare(request)
    async for piece in request.content.iter_any():
        await answer.write(piece.upper())
    return answer

async def events(request):
    answer = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await answer.prepare(request)
    while word := await told.get():
        await answer.write(f"data: {word}\\n\\n".encode())
    return answer

async def tell(request):
    told.put_nowait(await request.text())
    return web.Response(status=204)

async def websocket(request):
    peer = web.WebSocketResponse(protocols=["chat"])
    await peer.prepare(request)
    await peer.send_str("welcome")
    async for message in peer:
        await peer.send_bytes(message.data[::-1])
    return peer

async def moved(request):
    raise web.HTTPFound("/arrived")

app = web.Application(client_max_size=1 << 30)
for handler in (duplex, events, tell, websocket, moved):
    app.router.add_route("*", "/" + handler.__name__, handler)
app.router.add_route("*", "/{rest:.*}", describe)
web.run_app(app, host="127.0.0.1", port=8000)
"""


def start_raw_services(sandbox: Sandbox) -> Sandbox:
    sandbox.start(None, argv=["python3", "-Sc", RAW_SERVICES])
    sandbox.output("until [ -e /tmp/listening ]; do sleep 0.02; done", timeout_s=80)
    return sandbox


def dial(sandbox: Sandbox, port: int, early: bytes = b"") -> socket.socket:
    """A tunnel. `early` is sent in one piece with the request."""
    connection = sandbox.client.connect()
    request = (
        f"GET {sandbox.route}/ports/{port}/tcp HTTP/1.1\r\nHost: a\r\nUpgrade: tcp\r\n"
        f"Connection: Upgrade\r\nAuthorization: Bearer {sandbox.client.api_key}\r\n\r\n"
    )
    connection.sendall(request.encode() + early)
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    if not head.startswith(b"HTTP/1.1 101"):
        with connection:
            raise ConnectionRefusedError(head + connection.recv(4096))
    return connection


def dial_when_free(sandbox: Sandbox, port: int) -> socket.socket:
    def attempt() -> socket.socket | None:
        try:
            return dial(sandbox, port)
        except ConnectionRefusedError:
            return None

    return wait_until(attempt, f"a connection to port {port}")


def read_to_end(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as file:
        return file.read()
