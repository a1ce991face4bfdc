"""A client of a server's listener for SandboxFusion."""

import json
from typing import Any

from .client import Client, Json, Response
from .server import Server

LISTEN = "sandbox_fusion.listen = '127.0.0.1:0'\n"


def run_code_url(server: Server) -> str:
    return str(json.loads((server.state_dir / "client.json").read_text())["sandbox_fusion_url"])


class Fusion(Client):
    """It has no key."""

    def __init__(self, server: Server) -> None:
        super().__init__(run_code_url(server), None)

    def try_run(self, code: str, language: str = "python", **fields: Any) -> Response:
        return self.post("/run_code", {"code": code, "language": language} | fields)

    def run(self, code: str, language: str = "python", **fields: Any) -> Json:
        answer: Json = self.try_run(code, language, **fields).expect(200).json()
        return answer

    def output(self, code: str, language: str = "python", **fields: Any) -> str:
        answer = self.run(code, language, **fields)
        assert answer["status"] == "Success", answer
        return str(answer["run_result"]["stdout"])
