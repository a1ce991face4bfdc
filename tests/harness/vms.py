"""Servers that run VMs, and what the host shows of those."""

import os
from pathlib import Path

from . import host
from .guest_kernel import cached_guest_kernel
from .server import Server

QEMU = "/usr/bin/qemu-system-x86_64"


def vm_config(**settings: object) -> str:
    """The config's `[vm]` table, which must come last. Text values need their own quotes."""
    lines = (f"{name} = {value}\n" for name, value in settings.items())
    return f'[vm]\nkernel = "{cached_guest_kernel()}"\n' + "".join(lines)


def monitors(server: Server) -> set[int]:
    return {pid for pid in server.processes() if host.command_line(pid).startswith(QEMU)}


def vm_folders(server: Server) -> set[Path]:
    return set(server.state_dir.glob("vms/live/*"))


def folder_of(server: Server, monitor: int) -> Path:
    inside = os.stat(f"/proc/{monitor}/root/vm")
    return next(path for path in vm_folders(server) if os.path.samestat(path.stat(), inside))


def memory_kib(pid: int) -> dict[str, int]:
    """The fields of smaps_rollup, such as Pss and Private_Dirty."""
    rows = (line.split() for line in host.read(f"/proc/{pid}/smaps_rollup").splitlines()[1:])
    return {row[0].rstrip(":"): int(row[1]) for row in rows}
