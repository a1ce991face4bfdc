"""A tar from a sandbox is hostile."""

import contextlib
import io
import os
import stat
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libdsec import DSecWarning, RequestError
from libdsec.tar_reader import read_members
from libdsec.unpack import unpack
from sdk.mock_server import reply

fuzz = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def entry(name, kind=tarfile.REGTYPE, link="", data=b"", **fields):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.size = kind, link, len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    return member, data


def file(name, data=b"planted", **fields):
    return entry(name, data=data, **fields)


def symlink(name, link):
    return entry(name, tarfile.SYMTYPE, link)


def hardlink(name, link):
    return entry(name, tarfile.LNKTYPE, link)


def tar(*entries, format=tarfile.PAX_FORMAT):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as archive:
        for member, data in entries:
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


@contextlib.contextmanager
def guarded_target():
    """A folder whose surroundings must stay as they are, and that no link may leave."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        # Deep, so that even a broken guard could only reach what this test made.
        outside = root.joinpath(*"pqrstuvwxyz")
        target = outside / "target"
        target.mkdir(parents=True)
        canary = outside / "canary"
        canary.write_text("safe")
        before = set(root.rglob("*"))
        yield target
        assert {path for path in root.rglob("*") if target not in path.parents} == before
        assert (canary.read_text(), canary.stat().st_nlink) == ("safe", 1)
        for path in target.rglob("*"):
            assert Path(os.path.realpath(path)).is_relative_to(target)


ATTACKS = {
    "climbs": lambda outside: [file("../canary")],
    "climbs later": lambda outside: [file("a/../../canary")],
    "absolute": lambda outside: [file(f"{outside}/canary")],
    "climbs in an extension": lambda outside: [file("a", pax_headers={"path": "../canary"})],
    "through a link": lambda outside: [symlink("a", "."), file("a/b")],
    "hard link out": lambda outside: [hardlink("a", "../canary")],
    "absolute hard link": lambda outside: [hardlink("a", f"{outside}/canary")],
    "hard link moves a link up": lambda outside: [symlink("a/b", ".."), hardlink("c", "a/b")],
    "link over a folder": lambda outside: [file("a/b"), symlink("a", ".")],
    "file over the target": lambda outside: [file(".")],
    "too deep": lambda outside: [file("a/" * 300 + "b")],
    "too long": lambda outside: [file("a" * 5000)],
    "huge extension": lambda outside: [file("a", pax_headers={"comment": "x" * 100_000})],
    "negative size": lambda outside: [file("a", b"", pax_headers={"size": "-512"})],
    "lying size": lambda outside: [file("a", b"", pax_headers={"size": str(1 << 60)})],
    "sparse": lambda outside: [file("a", pax_headers={"GNU.sparse.size": str(1 << 40)})],
}


@pytest.mark.parametrize("attack", ATTACKS)
def test_an_attack_is_refused_as_the_sandboxs_fault(attack):
    with guarded_target() as target, pytest.raises(RequestError, match="unsafe_archive"):
        unpack(io.BytesIO(tar(*ATTACKS[attack](target.parent))), target)


def test_links_that_lead_out_and_special_files_are_left_out_with_a_warning(mock, box):
    with guarded_target() as target:
        archive = tar(
            symlink("absolute", str(target.parent)),
            symlink("up", "../canary"),
            symlink("d/here", ".."),
            symlink("d/chained", "here/../canary"),
            entry("pipe", tarfile.FIFOTYPE),
        )
        mock.script(reply(archive))
        with pytest.warns(DSecWarning, match="left out 4"):
            box.download_folder("d", target)
        assert sorted(path.name for path in target.rglob("*")) == ["d", "here"]


def test_links_already_in_the_target_are_replaced_not_written_through():
    with guarded_target() as target:
        (target / "soft").symlink_to("../canary")
        os.link(target.parent / "canary", target / "hard")
        unpack(io.BytesIO(tar(file("soft"), file("hard"))), target)
        assert (target / "soft").read_text() == (target / "hard").read_text() == "planted"


def test_modes_and_times_are_kept_but_not_setuid(tmp_path):
    unpack(io.BytesIO(tar(file("a", mode=0o6777, mtime=1000), hardlink("b", "a"))), tmp_path)
    status = (tmp_path / "b").stat()
    assert (stat.S_IMODE(status.st_mode), status.st_mtime, status.st_nlink) == (0o755, 1000, 2)


def paths(*parts):
    return st.lists(st.sampled_from(parts), min_size=1, max_size=3).map("/".join)


NAMES = paths("a", "b")
LINKS = paths("a", "b", "..", ".", "canary")


@fuzz
@given(
    st.lists(
        st.builds(file, NAMES | LINKS)
        | st.builds(symlink, NAMES, LINKS)
        | st.builds(hardlink, NAMES, NAMES | LINKS),
        max_size=4,
    )
)
def test_no_mix_of_links_and_files_gets_out(entries):
    with guarded_target() as target, contextlib.suppress(RequestError):
        unpack(io.BytesIO(tar(*entries)), target)


@fuzz
@given(
    st.dictionaries(st.text("aé€ =\n", min_size=1).map(lambda name: name * 20), st.binary()),
    st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
)
def test_the_reader_reads_what_tarfile_writes(files, format):
    archive = tar(*(file(name, data) for name, data in files.items()), format=format)
    members = read_members(io.BytesIO(archive))
    assert {member.name: b"".join(content) for member, content in members} == files


@fuzz
@given(
    st.binary() | st.from_regex(rb"(-?\d{1,2} (size|mtime|path)=[-\d.naif]*\n)+", fullmatch=True)
)
def test_a_garbled_extension_gives_only_our_error(garbage):
    archive = tar(entry("x", tarfile.XHDTYPE, data=garbage), file("a"), format=tarfile.GNU_FORMAT)
    with guarded_target() as target, contextlib.suppress(RequestError):
        unpack(io.BytesIO(archive), target)


@pytest.mark.parametrize("length", [0, 100, 512, 515, 1024])
def test_a_tar_that_is_cut_short_is_refused(tmp_path, length):
    with pytest.raises(RequestError, match="cut short"):
        unpack(io.BytesIO(tar(file("a"))[:length]), tmp_path)
