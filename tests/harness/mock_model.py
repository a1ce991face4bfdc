"""An OpenAI-style endpoint on loopback, which records its calls and can fail or hold them."""

import contextlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from .client import Json

TOKEN_IDS = [11, 22, 33]
LOGPROBS = {"content": [{"token": "a", "logprob": -0.125}, {"token": "b", "logprob": -2.5e-07}]}


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict[str, str]  # With names in lower case.
    body: Json


class MockModel:
    """Its answer to call N, from 1, is the text "NAME N"; a stream has a chunk for each word.

    Each of `faults` spoils one call: a status, "drop" for no answer, or "cut" for half of one.
    Calls wait while `gate` is clear. With `listening=False`, connections are refused until
    `listen`; the port is held meanwhile, so that nothing else can answer there.
    """

    def __init__(self, name: str = "model", listening: bool = True) -> None:
        self.name = name
        self.calls: list[Call] = []
        self.faults: list[int | str] = []
        self.gate = threading.Event()
        self.gate.set()
        self._lock = threading.Lock()
        self._is_listening = False
        self._server = _Server(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.model = self
        self._server.server_bind()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        if listening:
            self.listen()

    def __enter__(self) -> "MockModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.gate.set()
        if self._is_listening:
            self._server.shutdown()
        self._server.server_close()

    def listen(self) -> None:
        self._server.server_activate()
        self._is_listening = True
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def take(self, call: Call) -> tuple[str, int | str | None]:
        """Records a call, and gives its text and its fault."""
        with self._lock:
            self.calls.append(call)
            return f"{self.name} {len(self.calls)}", self.faults.pop(0) if self.faults else None


def completion(text: str) -> Json:
    message = {"role": "assistant", "content": text}
    choice = {"index": 0, "message": message, "token_ids": TOKEN_IDS, "logprobs": LOGPROBS}
    return {"object": "chat.completion", "choices": [choice], "prompt_token_ids": [1, 2]}


def chunks(text: str) -> list[Json]:
    deltas = ({"index": 0, "delta": {"content": word}} for word in text.split())
    return [{"object": "chat.completion.chunk", "choices": [delta]} for delta in deltas]


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    model: MockModel


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: _Server

    def log_message(self, *_: Any) -> None:
        pass

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # Tests kill the caller.
            super().handle()

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        text, fault = self.server.model.take(Call(self.path, headers, body))
        self.server.model.gate.wait()
        if fault == "drop":
            self.close_connection = True
        elif isinstance(fault, int):
            self._answer(fault, "application/json", [json.dumps({"error": {"message": "spoilt"}})])
        elif body.get("stream"):
            events = [f"data: {data}\n\n" for data in (*map(json.dumps, chunks(text)), "[DONE]")]
            self._answer(200, "text/event-stream", events, is_cut=fault == "cut")
        else:
            whole = json.dumps(completion(text))
            self._answer(200, "application/json", [whole[:20], whole[20:]], is_cut=fault == "cut")

    def _answer(self, status: int, kind: str, pieces: list[str], is_cut: bool = False) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for piece in pieces[:1] if is_cut else [*pieces, ""]:
            self.wfile.write(f"{len(piece):x}\r\n{piece}\r\n".encode())
        self.close_connection |= is_cut
