"""FUSE operations on a backing folder, with the limits of 3FS's client. docs/3fs.md lists them.

What is not here is refused with ENOSYS, as in 3FS: locks, which the kernel then keeps to one
mount, rename with flags, O_TMPFILE, and fsync of a folder.
"""

import os
import stat
import struct
import threading
from collections import Counter

from .fuse_wire import (
    names,
    pack_attributes,
    pack_entry,
    pack_handle,
    pack_init,
    pack_listed,
)

PRESENT_VALID_S = 30
MISSING_VALID_S = 5
# Marks a backing file whose length its writer has not yet recorded. Other mounts see it empty.
UNSYNCED = stat.S_ISVTX
SET_MODE, SET_SIZE, SET_MTIME, SET_MTIME_NOW = 1, 1 << 3, 1 << 5, 1 << 8
DT_DIR, DT_REG = 4, 8


class ImitationFolder:
    """Each `on_` method takes a request's node and body, and gives the answer's body."""

    def __init__(self, backing: str, keeps_deleted: bool) -> None:
        self._keeps_deleted = keeps_deleted
        self._nodes = {1: os.open(backing, os.O_PATH)}
        self._lookups: Counter[int] = Counter()
        self._unsynced: set[int] = set()
        self._listings: dict[int, list[bytes]] = {}
        self._lock = threading.Lock()

    def path(self, node: int, name: bytes = b"") -> bytes:
        """Reaches the node even after its name has gone."""
        return b"/proc/self/fd/%d" % self._nodes[node] + (name and b"/" + name)

    def length(self, node: int, status: os.stat_result) -> int:
        return 0 if status.st_mode & UNSYNCED and node not in self._unsynced else status.st_size

    def attributes(self, node: int) -> bytes:
        status = os.fstat(self._nodes[node])
        return pack_attributes(status, status.st_mode & ~UNSYNCED, self.length(node, status))

    def entry(self, path: bytes) -> bytes:
        held = os.open(path, os.O_PATH)
        node = os.fstat(held).st_ino + 1
        with self._lock:
            if self._nodes.setdefault(node, held) != held:
                os.close(held)
            self._lookups[node] += 1
        return pack_entry(node, PRESENT_VALID_S, self.attributes(node))

    def listing(self, node: int) -> list[tuple[bytes, int, int]]:
        with os.scandir(self.path(node)) as entries:
            return [(e.name, e.inode(), DT_DIR if e.is_dir() else DT_REG) for e in entries]

    def on_init(self, node: int, body: bytes) -> bytes:
        return pack_init()

    def on_lookup(self, node: int, body: bytes) -> bytes:
        try:
            return self.entry(self.path(node, *names(body)))
        except FileNotFoundError:
            return pack_entry(0, MISSING_VALID_S)

    def on_forget(self, node: int, body: bytes) -> None:
        with self._lock:
            self._lookups[node] -= struct.unpack("<Q", body)[0]
            if self._lookups[node] == 0:
                del self._lookups[node]
                os.close(self._nodes.pop(node))

    def on_batch_forget(self, node: int, body: bytes) -> None:
        for forgotten, count in struct.iter_unpack("<Q8s", body[8:]):
            self.on_forget(forgotten, count)

    def on_getattr(self, node: int, body: bytes) -> bytes:
        return struct.pack("<Q8x", PRESENT_VALID_S) + self.attributes(node)

    def on_setattr(self, node: int, body: bytes) -> bytes:
        chosen, size, mtime, mode = struct.unpack_from("<I12xQ16xQ20xI", body)
        if chosen & SET_MODE:
            os.chmod(self.path(node), mode | (UNSYNCED if node in self._unsynced else 0))
        if chosen & SET_SIZE:
            os.truncate(self.path(node), size)
        if chosen & SET_MTIME:
            os.utime(self.path(node), None if chosen & SET_MTIME_NOW else (mtime, mtime))
        return self.on_getattr(node, b"")

    def on_mkdir(self, node: int, body: bytes) -> bytes:
        path = self.path(node, *names(body[8:]))
        os.mkdir(path, struct.unpack_from("<I", body)[0])
        return self.entry(path)

    def on_unlink(self, node: int, body: bytes) -> bytes:
        os.unlink(self.path(node, *names(body)))
        return b""

    def on_rmdir(self, node: int, body: bytes) -> bytes:
        os.rmdir(self.path(node, *names(body)))
        return b""

    def rename(self, source: bytes, target: bytes) -> None:
        os.rename(source, target)

    def on_rename(self, node: int, body: bytes) -> bytes:
        old, new = names(body[8:])
        self.rename(self.path(node, old), self.path(struct.unpack_from("<Q", body)[0], new))
        return b""

    def link(self, source: int, target: bytes) -> None:
        # Without a folder's descriptor, Python would link /proc's symbolic link itself.
        os.link(self.path(source), target, src_dir_fd=self._nodes[1], follow_symlinks=True)

    def on_link(self, node: int, body: bytes) -> bytes:
        (source,) = struct.unpack_from("<Q", body)
        self.link(source, self.path(node, *names(body[8:])))
        return self.entry(self.path(source))

    def on_open(self, node: int, body: bytes) -> bytes:
        # This succeeds for a deleted file too: 3FS asks no server when it opens for reading.
        (flags,) = struct.unpack_from("<I", body)
        return pack_handle(os.open(self.path(node), flags & os.O_ACCMODE))

    def on_create(self, node: int, body: bytes) -> bytes:
        flags, mode = struct.unpack_from("<II", body)
        flags &= os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC
        handle = os.open(self.path(node, *names(body[16:])), flags, mode)
        return self.entry(b"/proc/self/fd/%d" % handle) + pack_handle(handle)

    def read(self, handle: int, offset: int, size: int) -> bytes:
        if os.fstat(handle).st_nlink == 0 and not self._keeps_deleted:
            return b""  # In 3FS, collected chunks read as the end of the file.
        return os.pread(handle, size, offset)

    def on_read(self, node: int, body: bytes) -> bytes:
        return self.read(*struct.unpack_from("<QQI", body))

    def on_write(self, node: int, body: bytes) -> bytes:
        handle, offset = struct.unpack_from("<QQ", body)
        if node not in self._unsynced:
            self._unsynced.add(node)
            os.fchmod(handle, os.fstat(handle).st_mode | UNSYNCED)
        return struct.pack("<I4x", os.pwrite(handle, body[40:], offset))

    def on_flush(self, node: int, body: bytes) -> bytes:
        if node in self._unsynced:
            os.chmod(self.path(node), os.stat(self.path(node)).st_mode & ~UNSYNCED)
            self._unsynced.discard(node)
        return b""

    def on_fsync(self, node: int, body: bytes) -> bytes:
        only_data = struct.unpack_from("<8xI", body)[0] & 1
        return b"" if only_data else self.on_flush(node, body)

    def on_release(self, node: int, body: bytes) -> bytes:
        os.close(struct.unpack_from("<Q", body)[0])
        return b""

    def on_opendir(self, node: int, body: bytes) -> bytes:
        return pack_handle(os.open(self.path(node), os.O_PATH))

    def on_readdir(self, node: int, body: bytes) -> bytes:
        handle, offset, size = struct.unpack_from("<QQI", body)
        if handle not in self._listings:  # One listing for each open, even after a rewind.
            entries = enumerate(self.listing(node), start=1)
            self._listings[handle] = [pack_listed(*entry, after) for after, entry in entries]
        answer = b""
        for packed in self._listings[handle][offset:]:
            if len(answer) + len(packed) > size:
                break
            answer += packed
        return answer

    def on_releasedir(self, node: int, body: bytes) -> bytes:
        self._listings.pop(struct.unpack_from("<Q", body)[0], None)
        return self.on_release(node, body)

    def on_statfs(self, node: int, body: bytes) -> bytes:
        space = os.statvfs(self.path(1))
        counts = (space.f_blocks, space.f_bfree, space.f_bavail, space.f_files, space.f_ffree)
        return struct.pack("<5Q3I28x", *counts, space.f_bsize, space.f_namemax, space.f_frsize)
