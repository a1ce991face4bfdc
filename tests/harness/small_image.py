"""A root file system of a few megabytes, made of this machine's own programs."""

import hashlib
import random
import re
import shutil
import subprocess
from pathlib import Path

PROGRAMS = "bash cat chmod chown cp dd ln ls mkdir mv rm sha256sum sleep stat timeout"


def make_root(root: Path, *more_programs: str, **sizes: int) -> Path:
    """Each keyword is a file of that many bytes in /data; see `content`."""
    for folder in ("usr/bin", "usr/lib", "usr/lib64", "etc", "root", "data", "tmp"):
        (root / folder).mkdir(parents=True)
    (root / "tmp").chmod(0o1777)
    for link in ("bin", "lib", "lib64"):
        (root / link).symlink_to(f"usr/{link}")
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\n")
    programs = [f"/usr/bin/{name}" for name in (*PROGRAMS.split(), *more_programs)]
    needs = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=True).stdout
    for path in {*programs, *re.findall(r"(/\S+) \(0x", needs)}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, root / path[1:])
    for name, size in sizes.items():
        (root / "data" / name).write_bytes(content(name, size))
    return root


def content(name: str, size: int) -> bytes:
    return random.Random(name).randbytes(size)


def checksum_line(name: str, size: int) -> str:
    """What `sha256sum /data/NAME` prints."""
    return f"{hashlib.sha256(content(name, size)).hexdigest()}  /data/{name}\n"
