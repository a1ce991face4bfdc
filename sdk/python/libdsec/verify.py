"""What `Sandbox.verify` takes and gives."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .answers import CommandResult
from .arguments import _LaunchOptions, list_of, to_json


class VerifyOptions(_LaunchOptions, total=False):
    """Keyword arguments of `verify`, besides `keep`."""

    base: str | None
    restore: Sequence[str] | None
    layers: Sequence[str] | None
    files: Mapping[str, str] | None
    collect: Sequence[str] | None
    join_network: bool
    clock: Literal["wall", "fair"] | None
    stdin: str | bytes | None
    max_output_bytes: int | None
    wait_s: float | None


@dataclass(frozen=True, kw_only=True)
class VerifyResult(CommandResult):
    """`dropped` has the changed paths that the verifier did not get.

    Each path of `collect` is in `collected` with its text, or in `uncollected` with the reason.
    """

    dropped: list[str] = field(default_factory=list)
    dropped_truncated: bool = False
    collected: dict[str, str] = field(default_factory=dict)
    uncollected: dict[str, str] = field(default_factory=dict)
    base_digest: str = ""

    def collected_bytes(self, path: str) -> bytes:
        encoded = self.raw.get("collected_base64", {}).get(path)
        return base64.b64decode(encoded) if encoded else self.collected[path].encode()


def verify_body(fields: Mapping[str, object]) -> dict[str, Any]:
    body = to_json(fields)
    for name in ("argv", "keep", "restore", "layers", "collect"):
        if name in body:
            body[name] = list_of(body[name], name)
    if isinstance(body.get("stdin"), bytes | bytearray):
        body["stdin_base64"] = base64.b64encode(body.pop("stdin")).decode()
    return body
