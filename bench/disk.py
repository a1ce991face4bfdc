"""A node's disk: an empty ext4 on a loop device, so that its writes are counted apart."""

import contextlib
import ctypes
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

CLONE_NEWNS = 0x20000
SECTOR_BYTES = 512
SPARSE_SIZE = 128 << 30
DEFAULT_READ_AHEAD_KIB = 128


def scratch_folder() -> "tempfile.TemporaryDirectory[str]":
    """On a real disk, where the harness keeps its servers."""
    parent = os.environ.get("DSEC_TEST_DIR", "/var/tmp")
    return tempfile.TemporaryDirectory(prefix="dsec-bench-", dir=parent)


def keep_mounts_private() -> None:
    """Moves to a mount namespace that ends with this process."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS) != 0:
        raise OSError(ctypes.get_errno(), "cannot make a mount namespace")
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)


class Disk:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        device = folder.stat().st_dev
        self._device = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}")

    def written_bytes(self) -> int:
        """All that the device has been given, metadata and journal included, after a sync."""
        subprocess.run(["sync", "--file-system", self.folder], check=True)
        return int((self._device / "stat").read_text().split()[6]) * SECTOR_BYTES

    @contextlib.contextmanager
    def reading_ahead(self, kib: int) -> Iterator[None]:
        """A loop device keeps this setting for its next user, so it is put back."""
        setting = self._device / "queue/read_ahead_kb"
        before = setting.read_text()
        setting.write_text(str(kib))
        try:
            yield
        finally:
            setting.write_text(before)


@contextlib.contextmanager
def empty_disk() -> Iterator[Disk]:
    keep_mounts_private()
    with scratch_folder() as scratch:
        blocks, folder = Path(scratch, "blocks"), Path(scratch, "disk")
        folder.mkdir()
        blocks.touch()
        os.truncate(blocks, SPARSE_SIZE)
        subprocess.run(["mkfs.ext4", "-q", "-E", "lazy_journal_init=1", blocks], check=True)
        # Without noinit_itable, the kernel would clear the inode tables during the measure.
        subprocess.run(["mount", "-o", "loop,noinit_itable", blocks, folder], check=True)
        try:
            source = ["findmnt", "--noheadings", "--output=SOURCE", str(folder)]
            device = subprocess.check_output(source, text=True).strip()
            subprocess.run(["losetup", "--direct-io=on", device], check=True)
            blocks.unlink()  # Its room is then freed however this process ends.
            yield Disk(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
