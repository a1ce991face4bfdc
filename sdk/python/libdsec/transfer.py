"""Moves files and folders in bounded memory, keeping disk work off the event loop."""

import asyncio
import dataclasses
import hashlib
import io
import tarfile
import tempfile
import warnings
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import IO

import aiohttp

from .errors import DSecError, DSecWarning, PlatformError, RequestError
from .transport import Request, Transport, new_token
from .unpack import unpack
from .upload import CHUNK_BYTES, Upload


async def send(transport: Transport, request: Request, source: IO[bytes]) -> None:
    await transport.call(dataclasses.replace(request, body=Upload(source)))


async def send_folder(
    transport: Transport, request: Request, folder: Path, mtime: int | None = None
) -> None:
    """With `mtime`, every entry has that time instead of its own."""
    # Packed first, since a retry of the step must send the very same bytes.
    with tempfile.TemporaryFile() as archive:
        await asyncio.to_thread(_pack, folder, archive, mtime)
        await send(transport, request, archive)


def _pack(folder: Path, archive: IO[bytes], mtime: int | None) -> None:
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for child in sorted(folder.iterdir()):
            tar.add(child, child.name, filter=lambda member: _portable(member, mtime))


def _portable(member: tarfile.TarInfo, mtime: int | None) -> tarfile.TarInfo | None:
    if mtime is not None:
        member.mtime = mtime
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return None if member.isdev() else member


async def receive(
    transport: Transport, request: Request, sink: IO[bytes], max_bytes: int | None
) -> None:
    async def copy(response: aiohttp.ClientResponse) -> None:
        # The file may have changed since a broken attempt, so none of that is kept.
        sink.seek(0)
        sink.truncate()
        size = 0
        batch = bytearray()
        async for piece in response.content.iter_any():
            size += len(piece)
            if max_bytes is not None and size > max_bytes:
                raise RequestError("too_large", f"the download is over max_bytes ({max_bytes})")
            batch += piece
            if len(batch) >= CHUNK_BYTES:
                await _write(sink, batch)
                batch = bytearray()
        await _write(sink, batch)

    await transport.fetch(request, copy)


async def _write(sink: IO[bytes], data: bytearray) -> None:
    if isinstance(sink, io.BytesIO):
        sink.write(data)
    else:
        await asyncio.to_thread(sink.write, data)


async def receive_file(
    transport: Transport, request: Request, target: Path, max_bytes: int | None
) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".dsec-{new_token()}")
    try:
        with partial.open("xb") as sink:
            await receive(transport, request, sink, max_bytes)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


async def receive_folder(
    transport: Transport, request: Request, target: Path, max_bytes: int | None
) -> None:
    with tempfile.TemporaryFile() as archive:
        await receive(transport, request, archive, max_bytes)
        archive.seek(0)
        skipped = await asyncio.to_thread(unpack, archive, target)
    if skipped:
        message = (
            f"left out {len(skipped)} special files or links that lead outside the folder, "
            f"such as {skipped[0]!r}"
        )
        warnings.warn(message, DSecWarning, stacklevel=3)


async def stream(transport: Transport, request: Request) -> AsyncGenerator[bytes, None]:
    """Only a durable rollout's goes on after a break, and only if the file starts as it did."""
    retry = transport.retry_for(request)
    handed_bytes = 0
    handed = hashlib.sha256()
    while True:
        try:
            async with transport.attempt(request) as response:
                if handed_bytes:
                    await _skip(response, handed_bytes, handed.digest())
                async for piece in response.content.iter_any():
                    handed_bytes += len(piece)
                    if transport.follows_moves:
                        handed.update(piece)
                    yield piece
                    retry.progressed()
                return
        except DSecError as error:
            if handed_bytes and not transport.follows_moves:
                raise
            await transport.before_retry(request, error, retry)


async def _skip(response: aiohttp.ClientResponse, size: int, digest: bytes) -> None:
    skipped = hashlib.sha256()
    while size and (piece := await response.content.read(min(size, CHUNK_BYTES))):
        skipped.update(piece)
        size -= len(piece)
    if skipped.digest() != digest:
        message = "the download broke off, and the file now starts differently; read it again"
        raise PlatformError("transfer_interrupted", message, executed="yes")
