"""What the host's kernel says of a server: its processes, cgroups, mounts and loop devices."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from pathlib import Path

LOOP_GET_STATUS64 = 0x4C05


def read(path: str | Path) -> str:
    """A kernel file's text, or nothing if its process or device has just gone."""
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def pids() -> Iterator[int]:
    return (int(name) for name in os.listdir("/proc") if name.isdigit())


def status(pid: int) -> dict[str, str]:
    fields = (line.partition(":") for line in read(f"/proc/{pid}/status").splitlines())
    return {name: value.strip() for name, _, value in fields}


def is_alive(pid: int) -> bool:
    return not status(pid).get("State", "Z").startswith(("Z", "X"))


def command_line(pid: int) -> str:
    return read(f"/proc/{pid}/cmdline").replace("\0", " ").strip()


def descriptors(pid: int) -> list[str]:
    """What each of a process's descriptors refers to."""
    targets = []
    for link in Path(f"/proc/{pid}/fd").glob("*"):
        try:
            targets.append(os.readlink(link))
        except OSError:
            continue
    return targets


def cgroup_mounts() -> list[Path]:
    mounts = (line.split() for line in read("/proc/self/mounts").splitlines())
    return [Path(fields[1]) for fields in mounts if fields[2] in ("cgroup", "cgroup2")]


def is_frozen(pid: int) -> bool:
    """Whether the kernel has finished freezing its cgroup."""
    cgroup = read(f"/proc/{pid}/cgroup").rpartition("0::/")[2].strip()
    return any("frozen 1" in read(mount / cgroup / "cgroup.events") for mount in cgroup_mounts())


def cgroups_named(name: str) -> list[Path]:
    """A server's top cgroup in every hierarchy."""
    found = []
    for mount in cgroup_mounts():
        for folder, folders, _ in os.walk(mount):
            if name in folders:
                found.append(Path(folder, name))
            folders[:] = [entry for entry in folders if not entry.startswith("dsec-")]
    return found


def mounts_mentioning(text: str) -> list[str]:
    return [line for line in read("/proc/self/mountinfo").splitlines() if text in line]


def loop_devices() -> dict[str, int]:
    """Each attached device, and the inode of its file, whose path may be another namespace's."""
    inodes = {}
    for attached in Path("/sys/block").glob("loop*/loop"):
        name = attached.parent.name
        with contextlib.suppress(OSError), open(f"/dev/{name}", "rb") as device:
            info = fcntl.ioctl(device, LOOP_GET_STATUS64, bytes(232))
            inodes[name] = struct.unpack_from("QQ", info)[1]
    return inodes
