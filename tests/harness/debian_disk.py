"""A bootable Debian disk for full VMs: all of `base`, with systemd, a kernel and GRUB."""

import json
import struct
import subprocess
import tarfile
from pathlib import Path

from .base_image import cached_images
from .cache import cached
from .server import Server

RECIPE = Path(__file__).with_suffix(".sh")
MIB = 1 << 20
SECTOR_BYTES = 512
# In MiB. GRUB's BIOS half lies before the first partition.
BOOT_START, ROOT_START, DISK_END = 1, 32, 12 * 1024


def cached_disk() -> Path:
    """A sparse raw disk that boots through BIOS and UEFI. Never write to it.

    Its host name is `sandbox`, and root is logged in on ttyS0 and tty1. Remove
    build/test-cache/debian-1.raw after a change to debian_disk.sh.
    """
    return cached("debian-1.raw", _build)


def _build(scratch: Path) -> Path:
    _unpack_base(scratch / "root")
    # The namespaces end the recipe's mounts, and whatever a package starts.
    apart = ["unshare", "--mount-proc", "--pid", "--fork", "--kill-child"]
    recipe = ["sh", str(RECIPE), str(BOOT_START), str(ROOT_START), str(DISK_END)]
    subprocess.run(
        [*apart, *recipe], cwd=scratch, stdin=subprocess.DEVNULL, timeout=900, check=True
    )
    _write_partition_table(scratch / "disk")
    return scratch / "disk"


def _unpack_base(root: Path) -> None:
    archive = root.with_name("base.tar")
    server = Server(images=cached_images())
    try:
        server.start()
        exported = server.cli("image", "export", "base", archive)
        assert exported.returncode == 0, exported.stderr
    finally:
        server.close()

    layout = root.with_name("base")
    with tarfile.open(archive) as tar:
        tar.extractall(layout)

    def blob(descriptor: dict[str, str]) -> Path:
        return layout / "blobs" / descriptor["digest"].replace(":", "/")

    index = json.loads((layout / "index.json").read_text())
    manifest = json.loads(blob(index["manifests"][0]).read_text())
    root.mkdir()
    for layer in manifest["layers"]:
        unpack = ["tar", "--extract", "--numeric-owner", "--xattrs", "--xattrs-include=*"]
        subprocess.run([*unpack, "--file", blob(layer)], cwd=root, timeout=600, check=True)


def _write_partition_table(disk: Path) -> None:
    def entry(flags: int, kind: int, start_mib: int, end_mib: int) -> bytes:
        use_lba = b"\xfe\xff\xff"
        start, end = (mib * MIB // SECTOR_BYTES for mib in (start_mib, end_mib))
        return struct.pack("<B3sB3sII", flags, use_lba, kind, use_lba, start, end - start)

    active, efi_system, linux = 0x80, 0xEF, 0x83
    table = entry(active, efi_system, BOOT_START, ROOT_START)
    table += entry(0, linux, ROOT_START, DISK_END)
    with disk.open("r+b") as file:
        file.seek(446)
        file.write(table.ljust(64, b"\0") + b"\x55\xaa")
