"""FnCalls: short programs that run in a warm worker and keep nothing."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, ClassVar, Literal

from .answers import Answer, CommandResult
from .arguments import list_of, to_json
from .transport import Json, Request, Transport

# The server bounds each step, but not how long a call that has begun queues between them. Each may
# also be stalled for an hour.
_STEPS_S = 3 * 3600.0
_DEFAULT_TIMEOUT_S = 10.0


@dataclass
class DSecFnCallRunArgs:
    """A program to run. None takes the server's default."""

    container_image: str
    _: KW_ONLY
    code: str
    language: str = "python"
    stdin: str | bytes | None = None
    files: Mapping[str, str | bytes] | None = None
    layers: Sequence[str] | None = None
    env: Mapping[str, str] | None = None
    network_rules: Mapping[str, bool] | None = None
    timeout_s: float | None = None
    clock: Literal["wall", "fair"] | None = None
    memory_limit_mb: int | None = None
    max_output_bytes: int | None = None
    gpu: bool | Literal["exclusive", "shared"] | None = None
    gpu_device: str | None = None
    node_labels: Mapping[str, str] | None = None

    def to_json(self) -> dict[str, Any]:
        body = to_json({field.name: getattr(self, field.name) for field in fields(self)})
        body["image"] = body.pop("container_image", None)
        if self.layers is not None:
            body["layers"] = list_of(self.layers, "layers")
        if self.stdin is not None and not _is_text(self.stdin):
            body["stdin_base64"] = _encode(body.pop("stdin"))
        for path, content in (self.files or {}).items():
            if not _is_text(content):
                body.setdefault("files_base64", {})[path] = _encode(body["files"].pop(path))
        return body


@dataclass(frozen=True, kw_only=True)
class FnCallResult(CommandResult):
    """What a program did. If `stage` is "compile", it never ran, and this is the compiler's."""

    stage: str = "run"
    peak_memory_bytes: int = 0
    queue_ms: float = 0
    gpu_device: str | None = None
    compile: "FnCallResult | None" = None


FnCallResult._nested = {"compile": FnCallResult}


@dataclass(frozen=True, kw_only=True)
class FnCallBatch(Answer):
    """A result for each input, in order. If `stage` is "compile", there are none."""

    stage: str
    compile: FnCallResult | None = None
    results: list[FnCallResult] = field(default_factory=list)
    _nested: ClassVar[dict[str, type[Answer]]] = {"compile": FnCallResult, "results": FnCallResult}


class FnCalls:
    """A part of `DSecClient`."""

    _transport: Transport

    async def run_fncall(self, args: DSecFnCallRunArgs, timeout: float = 120) -> FnCallResult:
        """Runs the program once, waiting up to `timeout` for its turn."""
        return FnCallResult.from_json(await self._call("/v1/fncalls", args.to_json(), timeout, 1))

    async def run_fncall_batch(
        self, args: DSecFnCallRunArgs, inputs: Sequence[str | bytes], timeout: float = 120
    ) -> FnCallBatch:
        """Compiles the program once, and runs it afresh with each of `inputs` as its stdin."""
        if isinstance(inputs, str | bytes):
            raise TypeError(f"inputs takes a list, such as [{inputs!r}]")
        if args.stdin is not None:
            raise ValueError("a batch takes its stdin from inputs; leave args.stdin out")
        body = args.to_json()
        if all(map(_is_text, inputs)):
            body["inputs"] = list(inputs)
        else:
            body["inputs_base64"] = [_encode(content) for content in inputs]
        answer = await self._call("/v1/fncalls/batch", body, timeout, len(inputs))
        return FnCallBatch.from_json(answer)

    async def _call(self, path: str, body: Json, wait_s: float, runs: int) -> Json:
        work_s = wait_s + runs * max(body.get("timeout_s", _DEFAULT_TIMEOUT_S), 0) + _STEPS_S
        request = Request("POST", path, body=body | {"wait_s": wait_s}, work_s=work_s)
        return await self._transport.call(request)


def _is_text(content: str | bytes) -> bool:
    return isinstance(content, str) and "\0" not in content


def _encode(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
