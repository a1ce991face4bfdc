"""Fetches the project that the rollouts work on: cachetools, by Thomas Kemmer (MIT licence)."""

import hashlib
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .failure import DemoError

NAME = "cachetools"
VERSION = "5.5.2"
_SHA256 = "1a661caa9175d26759571b2e19580f9d6393969e5dfca11fdb1f947a23e640d4"
_KEPT = ("src/cachetools/", "tests/", "README.rst", "LICENSE")

WORKDIR = "/project"
# Bytecode is matched by size and whole seconds, so a quick edit of one operator would go unseen.
ENV = {"PYTHONPATH": f"{WORKDIR}/src", "PYTHONDONTWRITEBYTECODE": "1", "PYTHONWARNINGS": "ignore"}
TEST_COMMAND = "python3 -m unittest --failfast"


@dataclass(frozen=True)
class Project:
    folder: Path
    sources: dict[str, bytes]


def fetch(cache: Path, folder: Path) -> Project:
    """Unpacks the project into `folder`, downloading it into `cache` the first time."""
    sdist = cache / f"{NAME}-{VERSION}.tar.gz"
    if not sdist.exists() or hashlib.sha256(sdist.read_bytes()).hexdigest() != _SHA256:
        _download(cache.resolve())
    sources = {}
    with tarfile.open(sdist) as tar:
        for member in tar:
            name = member.name.partition("/")[2]
            content = tar.extractfile(member) if name.startswith(_KEPT) else None
            if content is None:
                continue
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.read())
            if name.startswith("src/"):
                sources[name] = path.read_bytes()
    return Project(folder, sources)


def _download(cache: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        # pip checks the hash before it runs the project's build script.
        requirements = Path(scratch, "requirements.txt")
        requirements.write_text(f"{NAME}=={VERSION} --hash=sha256:{_SHA256}\n")
        options = ["--no-deps", "--no-binary", NAME, "--dest", str(cache), "-r", str(requirements)]
        # Not in the current folder, where a pip.py would run instead.
        command = [sys.executable, "-m", "pip", "download", *options]
        pip = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if pip.returncode != 0:
        raise DemoError(f"pip could not download {NAME} {VERSION}:\n{pip.stderr.strip()}")
