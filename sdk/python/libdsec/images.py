"""The client's calls for images, layers and the store."""

import asyncio
import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import aiohttp

from . import transfer
from .answers import GcResult, Image, ImageDetails, ImportProgress, StoreStatus, WarmResult
from .arguments import to_json
from .errors import RequestError, bad_answer
from .progress import ImportBar
from .root_tar import pack_root
from .transport import Json, Request, Transport, read_events
from .upload import Upload

Source = str | os.PathLike[str]
Progress = bool | Callable[[ImportProgress], object]

# Snapshots and exports are silent until they are done.
SILENT_WORK_S = 6 * 3600.0
_SAVED_IMAGE_SCHEMES = ("oci:", "oci-archive:", "docker-archive:")


class ImageCalls:
    """A part of `DSecClient`. `progress` is True for a bar, or a function to call."""

    _transport: Transport

    async def list_images(self) -> list[Image]:
        """Images and layers."""
        answer = await self._transport.call(Request("GET", "/v1/images"))
        return [Image.from_json(fields) for fields in answer["images"]]

    async def inspect_image(self, name: str) -> ImageDetails:
        request = Request("GET", "/v1/images/inspect", {"name": name})
        return ImageDetails.from_json(await self._transport.call(request))

    async def delete_image(self, name: str) -> None:
        """Forgets the name of an image or layer."""
        await self._transport.call(Request("DELETE", "/v1/images", {"name": name}))

    async def import_image(
        self,
        source: Source,
        name: str,
        *,
        replace: bool = False,
        registry_auth: str | None = None,
        tls_verify: bool = True,
        upload: bool = False,
        progress: Progress = False,
    ) -> Image:
        """Imports `source` as `name`.

        Local files are sent to a server on another machine, and with `upload` to any.
        """
        text = source if isinstance(source, str) and source else _absolute(source)
        login: Json = {"registry_auth": registry_auth, "tls_verify": tls_verify}
        target: Json = {"name": name, "replace": replace}
        return await self._import("/v1/images", text, target, login, upload, progress)

    async def import_layer(
        self,
        source: Source,
        name: str,
        *,
        at: str | None = None,
        replace: bool = False,
        upload: bool = False,
        progress: Progress = False,
    ) -> Image:
        """Imports a folder or tar as a layer, whose files appear under `at`."""
        target: Json = {"name": name, "at": at, "replace": replace}
        path = _absolute(source)
        return await self._import("/v1/layers", path, target, {}, upload, progress)

    async def export_image(self, name: str, local: Source) -> None:
        """Writes an OCI archive. `local` appears whole or not at all."""
        request = Request("GET", "/v1/images/archive", {"name": name}, work_s=SILENT_WORK_S)
        await transfer.receive_file(self._transport, request, Path(local), None)

    async def verify_image(self, name: str, *, progress: Progress = False) -> list[str]:
        """Checks every stored byte, and gives the problems: none if all is well."""
        request = Request("POST", "/v1/images/verify", body={"name": name})
        problems = (await self._follow(request, name, "checked", progress)).get("problems")
        if not isinstance(problems, list):
            raise bad_answer("a verdict without its problems")
        return problems

    async def warm_image(
        self, name: str, *, all: bool = False, node: str | None = None, progress: Progress = False
    ) -> WarmResult:
        """Fetches what the image's sandboxes read first into the node's cache, or `all` of it."""
        request = Request("POST", "/v1/images/warm", body={"name": name, "all": all}, node=node)
        return WarmResult.from_json(await self._follow(request, name, "warmed", progress))

    async def gc(
        self,
        *,
        dry_run: bool = False,
        empty_cache: bool = False,
        forget_node: str | None = None,
        node: str | None = None,
        progress: Progress = False,
    ) -> GcResult:
        """Frees the layers, mounts and cached bytes that nothing needs."""
        body = to_json({"dry_run": dry_run, "empty_cache": empty_cache, "forget_node": forget_node})
        request = Request("POST", "/v1/gc", body=body, node=node)
        return GcResult.from_json(await self._follow(request, "gc", "done", progress))

    async def store_status(self, *, node: str | None = None) -> StoreStatus:
        request = Request("GET", "/v1/store", node=node)
        return StoreStatus.from_json(await self._transport.call(request))

    async def _import(
        self, route: str, source: str, target: Json, login: Json, upload: bool, progress: Progress
    ) -> Image:
        path = _local_path(source)
        with ImportBar(target["name"], "imported", shown=progress is True) as bar:
            report = progress if callable(progress) else bar.report

            async def send(request: Request) -> Image:
                # A second import may give other content, and then `name_exists`.
                request.repeatable = False
                request.work_s = SILENT_WORK_S
                last = await self._transport.fetch(request, lambda r: _last_event(r, report))
                return Image.from_json(last.get("image") or {})

            if path is None or not upload:
                try:
                    body = to_json({"source": source, **target, **login})
                    return await send(Request("POST", route, body=body))
                except RequestError as error:
                    if path is None or error.status != 403:
                        raise
            query = target | {"replace": "true" if target["replace"] else "false"}
            with await asyncio.to_thread(_open_archive, path) as archive:
                return await send(Request("PUT", f"{route}/archive", query, Upload(archive)))

    async def _follow(self, request: Request, label: str, verb: str, progress: Progress) -> Json:
        with ImportBar(label, verb, shown=progress is True) as bar:
            report = progress if callable(progress) else bar.report
            return await self._transport.fetch(request, lambda r: _last_event(r, report))


def _absolute(source: Source) -> str:
    if not os.fspath(source):
        raise RequestError("invalid_request", 'the source is empty; the current folder is "."')
    return os.path.abspath(source)


def _local_path(source: str) -> str | None:
    for scheme in _SAVED_IMAGE_SCHEMES:
        if source.startswith(scheme):
            return source.removeprefix(scheme)
    is_reference = "://" in source or source.startswith(("docker-daemon:", "builtin:"))
    return None if is_reference else source


def _open_archive(path: str) -> IO[bytes]:
    """The file itself, or a temporary tar of the folder or copy of the pipe."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        hint = "; an upload takes no :TAG" if ":" in path else ""
        raise RequestError("invalid_request", f"{path!r} does not exist{hint}") from None
    if stat.S_ISREG(mode):
        return open(path, "rb")
    with contextlib.ExitStack() as on_failure:
        archive = on_failure.enter_context(tempfile.TemporaryFile())
        if stat.S_ISDIR(mode):
            pack_root(path, archive)
        else:
            with open(path, "rb") as pipe:
                shutil.copyfileobj(pipe, archive)
        on_failure.pop_all()
    return archive


async def _last_event(
    response: aiohttp.ClientResponse, report: Callable[[ImportProgress], object]
) -> Json:
    async with contextlib.aclosing(read_events(response)) as events:
        while True:
            event = await anext(events)
            if event.get("event") == "done":
                return event
            if event.get("event") == "progress":
                report(ImportProgress.from_json(event))
