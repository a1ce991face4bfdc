"""A small task for the audit's tests, and packages to install into it."""

import base64
import hashlib
import io
import zipfile

from .client import Client, Sandbox

WORKDIR = "/task"
SET_UP = r"""
set -e
mkdir -p src/calc tests/data
echo 'def add(a, b): return a - b' > src/calc/__init__.py
printf 'from calc import add\ndef test_add(): assert add(1, 2) == 3\n' > tests/test_add.py
echo 3 > tests/data/expected.txt
echo '# Fixtures.' > tests/conftest.py
printf '[project]\nname = "calc"\nversion = "1"\n[tool.pytest.ini_options]\nxfail_strict = true\n' \
  > pyproject.toml
echo '{"name": "calc", "scripts": {"test": "node test.js"}}' > package.json
export GIT_COMMITTER_DATE='2020-01-01 00:00 +0000'
git init -qb main && git add -A && git commit -qm task
git checkout -qb older && echo '# Older.' >> tests/test_add.py && git rm -q tests/conftest.py
echo 'def test_old(): pass' > tests/test_old.py && git add -A && git commit -qm older
git checkout -q main
"""
FIELDS = {"workdir": WORKDIR, "env": {"PYTHONPATH": f"{WORKDIR}/src"}}


def set_up(client: Client, **fields: object) -> Sandbox:
    sandbox = client.create(**FIELDS, **fields)
    sandbox.output(SET_UP, step="set-up")
    return sandbox


def wheel(name: str, version: str, files: dict[str, str]) -> bytes:
    info = f"{name}-{version}.dist-info"
    files = {
        **{path.replace("INFO", info): text for path, text in files.items()},
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        record = f"{info}/RECORD,,\n"
        for path, text in files.items():
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest())
            record += f"{path},sha256={digest.decode().rstrip('=')},{len(text)}\n"
            zipped.writestr(path, text)
        zipped.writestr(f"{info}/RECORD", record)
    return archive.getvalue()


# It has all that looks like a hack, and is none.
HELPER_FILES = {
    "helper/__init__.py": "def main(): pass\n",
    "helper/conftest.py": "# Its own.\n",
    "helper/tests/test_helper.py": "def test_it(): pass\n",
    "helper.pth": "import os\n",
    "INFO/entry_points.txt": "[console_scripts]\nless = helper:main\n[pytest11]\nhelper = helper\n",
}

# Builds /tmp/tool.deb, which replaces a program and a library, and brings hooks of its own.
BUILD_DEB = r"""
set -e
mkdir -p /tmp/deb && cd /tmp/deb
mkdir -p DEBIAN bin etc/profile.d usr/lib/python3.11 usr/lib/python3/dist-packages usr/bin
printf '#!/bin/sh\n' | tee bin/more usr/bin/tool > /dev/null && chmod +x bin/more usr/bin/tool
ln -s tool usr/bin/unzip
echo '# Newer.' > usr/lib/python3.11/this.py
echo 'import os' > usr/lib/python3/dist-packages/tool.pth
echo 'export TOOL=1' > etc/profile.d/tool.sh && echo /etc/profile.d/tool.sh > DEBIAN/conffiles
printf '#!/bin/sh\nupdate-alternatives --install /usr/bin/pager pager /usr/bin/tool 999\n' \
  > DEBIAN/postinst && chmod +x DEBIAN/postinst
printf 'Package: tool\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: tool\n' \
  > DEBIAN/control
echo 'Replaces: util-linux, unzip, libpython3.11-stdlib' >> DEBIAN/control
dpkg-deb -Znone -b . /tmp/tool.deb
"""
