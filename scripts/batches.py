"""Groups C++ files that can be joined and compiled as one, since most time goes on headers.

Given the most files in a batch, and files, it prints each one's batch, as a CMake list.
"""

import re
import sys
from pathlib import Path

PRIVATE_PART = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# Macros declare nothing, and a using-declaration or a namespace's alias may be repeated.
DECLARED = re.compile(
    r"^(?![A-Z_]+\(|using [\w:]+;|namespace \w+ = )"
    r"[\w\[][^({=;\n]*?(\w+)(?:\[\])?(?: final)?(?: : .*)? ?[({=;]",
    re.MULTILINE,
)


def private_names(source: Path) -> set[str]:
    parts = PRIVATE_PART.findall(source.read_text())
    return {name for part in parts for name in DECLARED.findall(part)}


def batches_of(sources: list[Path], size: int) -> list[list[Path]]:
    """Keeps apart the files whose private names would clash."""
    batches: list[tuple[list[Path], set[str]]] = []
    for source in sources:
        names = private_names(source)
        fits = (each for each in batches if len(each[0]) < size and not each[1] & names)
        if (batch := next(fits, None)) is None:
            batches.append(batch := ([], set()))
        batch[0].append(source)
        batch[1].update(names)
    return [files for files, _ in batches]


if __name__ == "__main__":
    given = [Path(name) for name in sys.argv[2:]]
    numbers = {
        file: number
        for number, files in enumerate(batches_of(given, int(sys.argv[1])))
        for file in files
    }
    print(";".join(str(numbers[file]) for file in given), end="")
