"""The kernel's FUSE protocol, version 7.31: enough of it to serve a folder. See fuse(4)."""

import contextlib
import ctypes
import errno
import os
import struct
from collections.abc import Callable

MAX_TRANSFER = 1 << 20
OPERATIONS = {
    1: "lookup",
    2: "forget",
    3: "getattr",
    4: "setattr",
    9: "mkdir",
    10: "unlink",
    11: "rmdir",
    12: "rename",
    13: "link",
    14: "open",
    15: "read",
    16: "write",
    17: "statfs",
    18: "release",
    20: "fsync",
    25: "flush",
    26: "init",
    27: "opendir",
    28: "readdir",
    29: "releasedir",
    35: "create",
    42: "batch_forget",
}
REQUEST_HEADER = struct.Struct("<IIQQ16x")
ASYNC_READ, BIG_WRITES, AUTO_INVAL_DATA = 1, 1 << 5, 1 << 12
PARALLEL_DIROPS, MAX_PAGES = 1 << 18, 1 << 22
MS_NOSUID_NODEV = 6
MNT_DETACH = 2

# Takes the operation's name, the node and the body. Gives the answer, or None if none is due.
Handler = Callable[[str, int, bytes], bytes | None]

_libc = ctypes.CDLL(None, use_errno=True)


def refusal(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def mount(path: str) -> int:
    """Gives the descriptor that requests arrive on."""
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other,default_permissions"
    if _libc.mount(b"imitation", os.fsencode(path), b"fuse", MS_NOSUID_NODEV, options.encode()):
        raise refusal(ctypes.get_errno())
    return device


def unmount(path: str | os.PathLike[str]) -> None:
    """Detaches what is mounted there, if anything is, whether or not it still answers."""
    _libc.umount2(os.fsencode(path), MNT_DETACH)


def serve(device: int, handle: Handler) -> None:
    """Answers requests until the mount has gone. Many threads may run this."""
    buffer = bytearray(MAX_TRANSFER + 4096)
    while True:
        try:
            size = os.readv(device, [buffer])
        except FileNotFoundError:  # The request was withdrawn.
            continue
        except OSError:
            return
        _, code, unique, node = REQUEST_HEADER.unpack_from(buffer)
        error = 0
        try:
            if code not in OPERATIONS:
                raise refusal(errno.ENOSYS)
            answer = handle(OPERATIONS[code], node, bytes(buffer[REQUEST_HEADER.size : size]))
        except OSError as failure:
            error, answer = failure.errno or errno.EIO, b""
        if answer is not None:
            with contextlib.suppress(OSError):
                os.writev(device, [struct.pack("<IiQ", 16 + len(answer), -error, unique), answer])


def names(body: bytes) -> list[bytes]:
    return body.split(b"\0")[:-1]


def pack_init() -> bytes:
    flags = ASYNC_READ | BIG_WRITES | AUTO_INVAL_DATA | PARALLEL_DIROPS | MAX_PAGES
    limits = struct.pack("<HHIIH", 32, 24, MAX_TRANSFER, 1, MAX_TRANSFER // 4096)
    return (struct.pack("<4I", 7, 31, MAX_TRANSFER, flags) + limits).ljust(64, b"\0")


def pack_attributes(status: os.stat_result, mode: int, size: int) -> bytes:
    times = (int(status.st_atime), int(status.st_mtime), int(status.st_ctime))
    owner = (status.st_uid, status.st_gid)
    return struct.pack(
        "<6Q12x4I12x", status.st_ino, size, status.st_blocks, *times, mode, status.st_nlink, *owner
    )


def pack_entry(node: int, valid_s: int, attributes: bytes = bytes(88)) -> bytes:
    """Node 0 is a missing name, which the kernel remembers for as long."""
    return struct.pack("<4Q8x", node, 0, valid_s, valid_s) + attributes


def pack_handle(handle: int) -> bytes:
    return struct.pack("<Q8x", handle)


def pack_listed(name: bytes, inode: int, kind: int, next_offset: int) -> bytes:
    return struct.pack("<QQII", inode, next_offset, len(name), kind) + name + bytes(-len(name) % 8)
