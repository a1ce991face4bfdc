"""File systems that each differ from the imitation of 3FS in one way, mostly for the worse."""

import errno
import os
import stat
import time
from functools import cache
from pathlib import Path

from .fuse_wire import names, pack_entry, refusal
from .imitation_folder import ImitationFolder


class NoLinks(ImitationFolder):
    def link(self, source: int, target: bytes) -> None:
        raise refusal(errno.EPERM)


class LinksOverwrite(ImitationFolder):
    def link(self, source: int, target: bytes) -> None:
        time.sleep(0.05)
        aside = b"%s~%d" % (target, source)
        super().link(source, aside)
        os.rename(aside, target)


class LinkAnswersLost(ImitationFolder):
    def link(self, source: int, target: bytes) -> None:
        super().link(source, target)
        raise refusal(errno.EIO)


class RenamesCopy(ImitationFolder):
    def rename(self, source: bytes, target: bytes) -> None:
        if not os.path.exists(target):
            super().rename(source, target)
            return
        content = Path(os.fsdecode(source)).read_bytes()
        with open(target, "wb", buffering=0) as copy:
            copy.write(content[: len(content) // 2])
            time.sleep(0.05)
            copy.write(content[len(content) // 2 :])
        os.unlink(source)


class RenamesKeepTheOld(ImitationFolder):
    def rename(self, source: bytes, target: bytes) -> None:
        if os.path.exists(target):
            os.unlink(source)
        else:
            super().rename(source, target)


class DeletesIgnored(ImitationFolder):
    def on_unlink(self, node: int, body: bytes) -> bytes:
        return b""


class ListingsCached(ImitationFolder):
    @cache  # noqa: B019 - A process has one folder.
    def listing(self, node: int) -> list[tuple[bytes, int, int]]:
        return super().listing(node)


class ListingsCut(ImitationFolder):
    def listing(self, node: int) -> list[tuple[bytes, int, int]]:
        return super().listing(node)[:32]


class ListingsUntyped(ImitationFolder):
    def listing(self, node: int) -> list[tuple[bytes, int, int]]:
        return [(name, inode, 0) for name, inode, _ in super().listing(node)]


class MissesCached(ImitationFolder):
    """In the client itself, where the kernel cannot be made to look again."""

    def __init__(self, backing: str, keeps_deleted: bool) -> None:
        super().__init__(backing, keeps_deleted)
        self._misses: set[bytes] = set()

    def on_lookup(self, node: int, body: bytes) -> bytes:
        path = os.path.realpath(self.path(node, *names(body)))
        if path in self._misses or not os.path.exists(path):
            self._misses.add(path)
            return pack_entry(0, 0)
        return super().on_lookup(node, body)


class LengthsRounded(ImitationFolder):
    def length(self, node: int, status: os.stat_result) -> int:
        return status.st_size + (-status.st_size % 4096 if stat.S_ISREG(status.st_mode) else 0)


class FarReadsZeroed(ImitationFolder):
    def read(self, handle: int, offset: int, size: int) -> bytes:
        content = super().read(handle, offset, size)
        return bytes(len(content)) if offset >= 4 << 20 else content


DEFECTS: dict[str, type[ImitationFolder]] = {
    "no_links": NoLinks,
    "links_overwrite": LinksOverwrite,
    "link_answers_lost": LinkAnswersLost,
    "renames_copy": RenamesCopy,
    "renames_keep_the_old": RenamesKeepTheOld,
    "deletes_ignored": DeletesIgnored,
    "listings_cached": ListingsCached,
    "listings_cut": ListingsCut,
    "listings_untyped": ListingsUntyped,
    "misses_cached": MissesCached,
    "lengths_rounded": LengthsRounded,
    "far_reads_zeroed": FarReadsZeroed,
}
