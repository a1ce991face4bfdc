"""Unpacks a hostile tar so that nothing lands, or points, outside the target.

No path is ever followed through a link, and no existing file is written into: it is replaced.
"""

import contextlib
import errno
import os
import stat
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from .tar_reader import read_members, unsafe_archive

# Deeper trees break recursive tools, `shutil.rmtree` among them.
_DEPTH_LIMIT = 256
# What an archive's own content can cause, unlike a full or read-only disk.
_ARCHIVE_ERRNOS = (errno.ENAMETOOLONG, errno.EMLINK, errno.EILSEQ, errno.EINVAL)


def unpack(archive: IO[bytes], target: Path) -> list[str]:
    """Returns the names that were left out: special files, and links that lead outside."""
    target.mkdir(parents=True, exist_ok=True)
    unpacker = _Unpacker(target)
    skipped = []
    for member, content in read_members(archive):
        try:
            if not unpacker.place(member, content):
                skipped.append(member.name)
        except (OSError, UnicodeError) as cause:
            if isinstance(cause, OSError) and cause.errno not in _ARCHIVE_ERRNOS:
                raise
            raise unsafe_archive(f"{member.name[:200]!r} cannot be stored here") from cause
    return skipped


class _Unpacker:
    def __init__(self, target: Path) -> None:
        self._target = target
        self._files: set[tuple[str, ...]] = set()

    def place(self, member: tarfile.TarInfo, content: Iterator[bytes]) -> bool:
        parts = _split(member.name)
        if member.isdir():
            self._make_folders(parts)
        elif member.isreg():
            _write_file(self._clear(parts), member, content)
            self._files.add(parts)
        elif member.islnk():
            self._hard_link(parts, _split(member.linkname))
        elif member.issym() and _stays_inside(member.linkname, depth=len(parts) - 1):
            self._clear(parts).symlink_to(member.linkname)
        else:
            return False
        return True

    def _make_folders(self, parts: tuple[str, ...]) -> Path:
        path = self._target
        for part in parts:
            path /= part
            try:
                status = path.lstat()
            except FileNotFoundError:
                path.mkdir()
                continue
            is_junction = getattr(status, "st_reparse_tag", 0) != 0
            if not stat.S_ISDIR(status.st_mode) or is_junction:
                raise unsafe_archive(f"{'/'.join(parts)!r} leads through a link or a file")
        return path

    def _clear(self, parts: tuple[str, ...]) -> Path:
        """Makes room for a file or link. Folders stay, which `_stays_inside` relies on."""
        path = self._make_folders(parts[:-1]).joinpath(*parts[-1:])
        with contextlib.suppress(FileNotFoundError):
            if not parts or stat.S_ISDIR(path.lstat().st_mode):
                raise unsafe_archive(f"{'/'.join(parts)!r} would replace a folder")
            path.unlink()
        self._files.discard(parts)
        return path

    def _hard_link(self, parts: tuple[str, ...], source_parts: tuple[str, ...]) -> None:
        path = self._clear(parts)
        source = self._target.joinpath(*source_parts)
        # Where case is ignored, a link may have replaced the file under another spelling.
        if source_parts not in self._files or source.is_symlink() or not source.is_file():
            raise unsafe_archive(f"{'/'.join(parts)!r} links to no file of the archive")
        os.link(source, path)
        self._files.add(parts)


def _write_file(path: Path, member: tarfile.TarInfo, content: Iterator[bytes]) -> None:
    with path.open("xb") as file:
        file.writelines(content)
    path.chmod(member.mode & 0o755 | 0o600)  # Never setuid, nor writable by others.
    with contextlib.suppress(OverflowError, ValueError, OSError):
        os.utime(path, (member.mtime, member.mtime))


def _split(name: str) -> tuple[str, ...]:
    parts = tuple(part for part in name.split("/") if part not in ("", "."))
    if name.startswith("/") or not all(map(_is_plain, parts)):
        raise unsafe_archive(f"{name[:200]!r} leads outside the folder")
    if len(parts) > _DEPTH_LIMIT:
        raise unsafe_archive(f"folders nested over {_DEPTH_LIMIT} deep")
    return parts


def _is_plain(part: str) -> bool:
    if sys.platform == "win32":
        special = "\\" in part or ":" in part or part.endswith((".", " "))
        if special or PureWindowsPath(part).is_reserved():
            return False
    return part != ".." and "\0" not in part


def _stays_inside(link: str, depth: int) -> bool:
    """Whether a link in a folder `depth` below the target can only resolve inside it.

    Leading `..` climb real folders, so they can be counted. A later one might follow another
    link, and is refused.
    """
    parts = [part for part in link.split("/") if part not in ("", ".")]
    climbs = 0
    while climbs < len(parts) and parts[climbs] == "..":
        climbs += 1
    is_relative = bool(link) and not link.startswith("/")
    return is_relative and climbs <= depth and all(map(_is_plain, parts[climbs:]))
