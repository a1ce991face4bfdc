"""The notation of the case files: long strings, expectations and archives."""

import base64
import io
import posixpath
import re
import reprlib
import tarfile

TESTS = {
    "any": lambda actual, _: True,
    "contains": lambda actual, part: part in actual,
    "matches": lambda actual, pattern: re.fullmatch(pattern, actual),
    "at_least": lambda actual, bound: actual >= bound,
    "one_of": lambda actual, choices: actual in choices,
}

brief = reprlib.Repr()
brief.maxstring = 600
brief.maxdict = 20


def expand(value):
    """Replaces each {repeat, times}, {join} and {base64} with what it stands for."""
    match value:
        case {"repeat": text, "times": count}:
            return text * count
        case {"join": parts}:
            return "".join(map(expand, parts))
        case {"base64": text}:
            return base64.b64decode(text)
        case dict():
            return {name: expand(item) for name, item in value.items()}
        case list():
            return [expand(item) for item in value]
    return value


def satisfies(actual, expected):
    if isinstance(expected, dict) and len(expected) == 1 and set(expected) <= set(TESTS):
        [(test, argument)] = expected.items()
        return actual is not None and bool(TESTS[test](actual, argument))
    return actual == expected


def look_up(answer, path):
    """The value at a dotted path, or None."""
    for name in path.split("."):
        if isinstance(answer, list):
            answer = {str(position): item for position, item in enumerate(answer)}
        answer = answer.get(name) if answer else None
    return answer


def mismatches(answer, expectations):
    return [
        f"{path} is {brief.repr(look_up(answer, path))}, not {brief.repr(expected)}"
        for path, expected in expectations.items()
        if not satisfies(look_up(answer, path), expected)
    ]


def pack(entries):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, entry in entries.items():
            content = entry.get("text", "").encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            member.mode = int(entry.get("mode", "644"), 8)
            member.mtime = entry.get("mtime", 0)
            if "folder" in entry:
                member.type = tarfile.DIRTYPE
            elif "symlink" in entry:
                member.type, member.linkname = tarfile.SYMTYPE, entry["symlink"]
            elif "hardlink" in entry:
                member.type, member.linkname = tarfile.LNKTYPE, entry["hardlink"]
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def unpack(archive):
    entries = {}
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as tar:
        for member in tar:
            mode = f"{member.mode:o}"
            if member.issym():
                entry = {"symlink": member.linkname}
            elif member.isdir():
                entry = {"folder": True, "mode": mode}
            else:
                entry = {"text": tar.extractfile(member).read().decode(), "mode": mode}
            entries[posixpath.normpath(member.name)] = entry
    entries.pop(".", None)
    return entries
