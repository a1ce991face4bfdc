"""A loopback server that gives scripted answers, and records what it was asked."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

SANDBOX = {"id": "s1", "state": "running", "image": "base"}
RESULT = {"outcome": "exited", "exit_code": 0, "stdout": "hi\n"}
PROCESS = {"id": 1, "pid": 7, "running": True}


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    client_port: int

    @property
    def json(self):
        return json.loads(self.body)


def reply(body=b"", status=200, headers=None):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()

    def send(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            handler.send_header(name, str(value))
        handler.end_headers()
        handler.wfile.write(data)

    return send


def error(status, code, fault, retryable=False, executed="no", headers=None):
    fields = {"code": code, "fault": fault, "retryable": retryable, "executed": executed}
    return reply({"error": {"message": f"about {code}", **fields}}, status, headers)


def drop(handler):
    handler.close_connection = True


def stream(*pieces, cut=False):
    """A chunked answer of bytes and JSON lines. With `cut` it lacks its last chunk."""

    def send(handler):
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for piece in pieces:
            data = piece if isinstance(piece, bytes) else json.dumps(piece).encode() + b"\n"
            handler.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        handler.close_connection = cut
        if not cut:
            handler.wfile.write(b"0\r\n\r\n")

    return send


def after(event, answer):
    def send(handler):
        assert event.wait(30)
        answer(handler)

    return send


NO_CONTENT = reply(status=204)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urlsplit(self.path)
        body = self.read_body()
        query = {name: ",".join(values) for name, values in parse_qs(url.query).items()}
        seen = Seen(self.command, url.path, query, dict(self.headers), body, self.client_address[1])
        self.seen = seen
        self.server.take(seen)(self)

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *arguments):
        pass


class MockServer(ThreadingHTTPServer):
    request_queue_size = 4096

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.seen = []
        self._answers = [error(404, "not_found", "caller")]
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def script(self, *answers):
        """Forgets earlier requests, and gives `answers` in order; the last one repeats."""
        with self._lock:
            self.seen = []
            self._answers = list(answers)

    def take(self, seen):
        with self._lock:
            self.seen.append(seen)
            return self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]

    def close(self):
        self.shutdown()
        self.server_close()
