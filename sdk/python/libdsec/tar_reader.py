"""Walks a hostile tar in one pass, in bounded memory.

`tarfile` is used for single headers only. Its own walk trusts the sizes that headers give, expands
sparse files, and on some versions that we support can be made to loop for ever.
"""

import tarfile
from collections.abc import Iterator
from typing import IO

from .errors import RequestError

_BLOCK_BYTES = 512
_CHUNK_BYTES = 1 << 20
_EXTENSION_LIMIT_BYTES = 64 << 10
_LONG_FIELDS = {tarfile.GNUTYPE_LONGNAME: "path", tarfile.GNUTYPE_LONGLINK: "linkpath"}
_EXTENSIONS = (*_LONG_FIELDS, tarfile.XHDTYPE, tarfile.XGLTYPE)


def unsafe_archive(detail: str) -> RequestError:
    # The sandbox made the archive, and what a sandbox does is never a platform fault.
    return RequestError("unsafe_archive", f"the sandbox sent a bad tar: {detail}", executed="yes")


def read_members(archive: IO[bytes]) -> Iterator[tuple[tarfile.TarInfo, Iterator[bytes]]]:
    """Each member with its content, which is valid until the next member is taken."""
    overrides: dict[str, str] = {}
    while any(header := _read_exactly(archive, _BLOCK_BYTES)):
        member = _parse_header(header)
        if member.type in _EXTENSIONS:
            overrides.update(_read_extension(archive, member))
            continue
        _apply(overrides, member)
        overrides = {}
        has_content = not (member.isdir() or member.issym() or member.islnk() or member.isdev())
        content = _read_content(archive, member.size if has_content else 0)
        yield member, content
        for _ in content:
            pass


def _parse_header(header: bytes) -> tarfile.TarInfo:
    try:
        member = tarfile.TarInfo.frombuf(header, "utf-8", "surrogateescape")
    except (tarfile.HeaderError, ValueError) as cause:
        raise unsafe_archive(str(cause)) from None
    if member.size < 0 or member.type == tarfile.GNUTYPE_SPARSE:
        raise unsafe_archive(f"{member.name!r} is sparse, or has a negative size")
    return member


def _read_extension(archive: IO[bytes], member: tarfile.TarInfo) -> dict[str, str]:
    if member.size > _EXTENSION_LIMIT_BYTES:
        raise unsafe_archive(f"an extended header of {member.size} bytes")
    data = b"".join(_read_content(archive, member.size))
    if member.type in _LONG_FIELDS:
        return {_LONG_FIELDS[member.type]: _text(data.partition(b"\0")[0])}
    return _parse_pax(data) if member.type == tarfile.XHDTYPE else {}


def _parse_pax(data: bytes) -> dict[str, str]:
    """Records are `LENGTH key=value\\n`, where LENGTH counts the whole record."""
    fields = {}
    while data:
        digits = data[:8].partition(b" ")[0]
        if not digits.isdigit() or not len(digits) + 1 < int(digits) <= len(data):
            raise unsafe_archive("a malformed extended header")
        record, data = data[len(digits) + 1 : int(digits) - 1], data[int(digits) :]
        key, _, value = record.partition(b"=")
        if key.startswith(b"GNU.sparse."):
            raise unsafe_archive("a sparse file")
        if key in (b"path", b"linkpath", b"size", b"mtime"):
            fields[key.decode()] = _text(value)
    return fields


def _apply(overrides: dict[str, str], member: tarfile.TarInfo) -> None:
    member.name = overrides.get("path", member.name)
    member.linkname = overrides.get("linkpath", member.linkname)
    try:
        member.size = int(overrides.get("size", member.size))
        member.mtime = float(overrides.get("mtime", member.mtime))
    except ValueError:
        raise unsafe_archive(f"{member.name!r} has a malformed size or time") from None
    if member.size < 0:
        raise unsafe_archive(f"{member.name!r} has a negative size")


def _read_content(archive: IO[bytes], size: int) -> Iterator[bytes]:
    for offset in range(0, size, _CHUNK_BYTES):
        yield _read_exactly(archive, min(_CHUNK_BYTES, size - offset))
    _read_exactly(archive, -size % _BLOCK_BYTES)


def _read_exactly(archive: IO[bytes], size: int) -> bytes:
    data = archive.read(size)
    if len(data) < size:
        raise unsafe_archive("it is cut short")
    return data


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")
