"""One tiny package for each of pip, npm, apt and git, as files for `Internet` to serve."""

import base64
import hashlib
import io
import json
import re
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

from .cache import cached

APT_AND_GIT = """
mkdir -p deb/DEBIAN deb/usr/share/greeting debian
echo 'hello from apt' >deb/usr/share/greeting/text
printf 'Package: greeting\\nVersion: 1\\nArchitecture: all\\nMaintainer: none\\nDescription: x\\n' \
  >deb/DEBIAN/control
dpkg-deb --build deb debian/greeting.deb
{ cat deb/DEBIAN/control
  echo "Filename: greeting.deb"
  echo "Size: $(stat -c %s debian/greeting.deb)"
  echo "SHA256: $(sha256sum <debian/greeting.deb | cut -d ' ' -f 1)"; } >debian/Packages
git init -q work && echo 'hello from git' >work/text && git -C work add text
git -C work -c user.name=test -c user.email=test@example.test commit -qm first
git clone -q --bare work greeting.git
"""


def publish(files: Path) -> None:
    """pip's index is /simple/, npm's /npm/, apt's /debian/, and git's /greeting.git."""
    index = files / "simple/greeting"
    index.mkdir(parents=True)
    wheel = "greeting-1.0-py3-none-any.whl"
    with zipfile.ZipFile(index / wheel, "w") as archive:
        archive.writestr("greeting.py", "print('hello from pip')\n")
        about = "greeting-1.0.dist-info"
        archive.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0")
        archive.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{about}/RECORD", "")
    (index / "index.html").write_text(f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')

    (files / "npm").mkdir()
    package = {"name": "greeting", "version": "1.0.0"}
    sources = {"package.json": json.dumps(package), "index.js": "console.log('hello from npm')"}
    with tarfile.open(files / "npm/greeting.tgz", "w:gz") as tar:
        for name, text in sources.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    digest = hashlib.sha512((files / "npm/greeting.tgz").read_bytes()).digest()
    dist = {
        "tarball": "https://npm.example.test/npm/greeting.tgz",
        "integrity": "sha512-" + base64.b64encode(digest).decode(),
    }
    listing = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package | {"dist": dist}}}
    (files / "npm/greeting").write_text(json.dumps({"name": "greeting"} | listing))
    subprocess.run(["sh", "-ec", APT_AND_GIT], cwd=files, check=True, capture_output=True)


def cached_npm_layer() -> Path:
    """This machine's own node and npm, as a layer for `base`."""
    return cached("npm-layer-1", _copy_npm)


def _copy_npm(scratch: Path) -> Path:
    node, npm = (Path(shutil.which(name) or name).resolve() for name in ("node", "npm"))
    layer = scratch / "layer"
    (layer / "usr/local/bin").mkdir(parents=True)
    shutil.copy2(node, layer / "usr/local/bin/node")
    (layer / "usr/local/bin/npm").symlink_to(npm)
    for folder in {npm.parents[1], Path("/usr/share/nodejs")}:
        if folder.exists():
            shutil.copytree(folder, layer / folder.relative_to("/"), True, dirs_exist_ok=True)
    needs = subprocess.check_output(["ldd", node], text=True)
    for path in map(Path, re.findall(r"=> (/\S+)", needs)):
        folder = layer / path.parent.resolve().relative_to("/")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, folder / path.name)
    return layer
