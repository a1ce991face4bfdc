"""Runs clang-tidy over the given C++ files, or all that git tracks.

Nearly all of its time goes on headers, so files with equal flags are joined and checked as one.
A batch that fails is halved until the files at fault stand alone, so joining can only cost time.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from batches import batches_of

FOLDER = Path("build/lint")
SOURCES = Path("src").resolve()
TIDY = ["clang-tidy-19", "--quiet", "--config-file=.clang-tidy"]
JOINED = re.compile(r'^#include "(/.*\.cc)"', re.MULTILINE)
BATCH_SIZE = 30

Flags = tuple[str, ...]


def flags_by_file() -> dict[Path, Flags]:
    """The agent's files are compiled twice, and one check of each is enough."""
    flags = {}
    for entry in reversed(json.loads(Path("build/compile_commands.json").read_text())):
        words = shlex.split(entry["command"])
        compiled = Path(entry["file"])
        for source in map(Path, JOINED.findall(compiled.read_text()) or [compiled]):
            # Only outside src/ is a header found beside its file.
            beside = [] if source.is_relative_to(SOURCES) else [f"-iquote{source.parent}"]
            flags[source] = (*words[1 : words.index("-o")], *beside)
    return flags


def check(sources: list[Path], flags: Flags) -> bool:
    target = sources[0]
    if len(sources) > 1:
        target = FOLDER / "-".join(target.relative_to(Path.cwd()).parts)
        target.write_text("".join(source.read_text() for source in sources))
    command = [*TIDY, str(target), "--", *flags, "-Wno-unknown-warning-option"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        return True
    if len(sources) == 1:
        print(done.stdout, done.stderr, flush=True)
        return False
    half = len(sources) // 2
    return check(sources[:half], flags) & check(sources[half:], flags)


def main() -> int:
    names = sys.argv[1:] or subprocess.check_output(["git", "ls-files", "*.cc"], text=True).split()
    flags = flags_by_file()
    alike = defaultdict(list)
    for source in (Path(name).resolve() for name in names):
        alike[flags[source]].append(source)
    FOLDER.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = [
            pool.submit(check, batch, shared)
            for shared, sources in alike.items()
            for batch in batches_of(sources, BATCH_SIZE)
        ]
        return 0 if all([result.result() for result in results]) else 1


if __name__ == "__main__":
    sys.exit(main())
