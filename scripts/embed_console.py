"""Writes the C++ file that holds the console's files.

Given the console's folder, the folder of xterm.js, and the file to write.
"""

import hashlib
import json
import posixpath
import re
import sys
from pathlib import Path

MEDIA_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
XTERM_ENTRY = "public/Terminal"
REQUIRE = re.compile(r'require\("(\.[^"]*)"\)')
SOURCE_MAP = re.compile(r"^//# sourceMappingURL=.*$", re.MULTILINE)
LOADER = """
const loaded = {};
function require(name) {
  if (!loaded[name]) modules[name]((loaded[name] = {}));
  return loaded[name];
}
"""


def add_module(lib: Path, name: str, modules: dict[str, str]) -> None:
    """Adds it and all that it requires, each by its path under `lib`."""

    def resolve(call: re.Match[str]) -> str:
        required = posixpath.normpath(posixpath.join(posixpath.dirname(name), call[1]))
        add_module(lib, required, modules)
        return f"require({json.dumps(required)})"

    if name not in modules:
        modules[name] = ""  # Modules require each other.
        source = (lib / f"{name}.js").read_text(encoding="utf-8")
        modules[name] = REQUIRE.sub(resolve, SOURCE_MAP.sub("", source))


def xterm_files(lib: Path) -> dict[str, bytes]:
    """Debian's browser bundle lacks the library's code, so its CommonJS files are joined here."""
    if not (lib / f"{XTERM_ENTRY}.js").exists():
        return {"xterm.js": b"export const Terminal = null;\n", "xterm.css": b""}
    modules: dict[str, str] = {}
    add_module(lib, XTERM_ENTRY, modules)
    style = (lib / "xterm.css").read_text(encoding="utf-8")
    licence = style[: style.index("*/") + 2]
    listed = (f"{json.dumps(name)}(exports) {{\n{code}}},\n" for name, code in modules.items())
    script = f"{licence}\nconst modules = {{\n{''.join(listed)}}};{LOADER}"
    script += f"export const {{ Terminal }} = require({json.dumps(XTERM_ENTRY)});\n"
    return {"xterm.js": script.encode(), "xterm.css": style.encode()}


def console_files(web: Path, xterm: Path) -> dict[str, bytes]:
    own = {path.name: path.read_bytes() for path in web.iterdir() if path.suffix in MEDIA_TYPES}
    return dict(sorted((own | xterm_files(xterm / "lib")).items()))


def literal(content: bytes) -> str:
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), content)
    return f'{{"{escaped.decode()}", {len(content)}}}'


def main(web: str, xterm: str, output: str) -> None:
    rows = []
    for name, content in console_files(Path(web), Path(xterm)).items():
        etag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
        fields = (name.encode(), MEDIA_TYPES[Path(name).suffix].encode(), etag.encode(), content)
        rows.append(f"    {{{', '.join(map(literal, fields))}}},\n")
    Path(output).write_text(
        '#include "api/console/files.h"\n\n'
        "std::span<const dsec::api::console::File> dsec::api::console::files() {\n"
        f"  static constexpr File kFiles[] = {{\n{''.join(rows)}  }};\n  return kFiles;\n}}\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
