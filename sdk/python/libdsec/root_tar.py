"""Packs a folder as the server reads one by path, so that an upload gives the same digest."""

import contextlib
import os
import stat
import tarfile
from typing import IO


def pack_root(folder: str, archive: IO[bytes]) -> None:
    """Keeps owners, modes, links, xattrs and exact times. Enters no other file system."""
    root = os.path.realpath(folder)
    device = os.stat(root).st_dev
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
        pending = ["."]
        while pending:
            name = pending.pop()
            path = os.path.join(root, name)
            status = os.lstat(path)
            if stat.S_ISSOCK(status.st_mode):
                continue
            _add(tar, path, name, status)
            if stat.S_ISDIR(status.st_mode) and status.st_dev == device:
                prefix = "" if name == "." else f"{name}/"
                children = sorted(os.listdir(path), key=os.fsencode, reverse=True)
                pending += [prefix + child for child in children]


def _add(tar: tarfile.TarFile, path: str, name: str, status: os.stat_result) -> None:
    member = tar.gettarinfo(path, name)
    member.uname = member.gname = ""
    seconds, nanoseconds = divmod(max(status.st_mtime_ns, 0), 10**9)
    member.mtime = seconds
    headers = {"mtime": f"{seconds}.{nanoseconds:09}"}
    if member.isreg() or member.isdir():
        headers |= _xattr_headers(path)
    member.pax_headers = headers
    with open(path, "rb") if member.isreg() else contextlib.nullcontext() as content:
        tar.addfile(member, content)


def _xattr_headers(path: str) -> dict[str, str]:
    try:
        names = os.listxattr(path)
    except (AttributeError, OSError):  # This system, or this file system, has none.
        return {}
    return {
        f"SCHILY.xattr.{name}": os.getxattr(path, name).decode(errors="surrogateescape")
        for name in names
    }
