"""The large images, made once from Debian's packages and kept as an OCI layout with gzip layers.

`science` has compilers and scientific Python. Each `task-N` adds one layer to it: the project that
its task tests, and other libraries up to a size, in a combination that no other image has.
"""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tests.harness.oci import MEDIA_TYPE
from tests.harness.server import REPOSITORY

from .workloads import ENVIRONMENT, MODULES, project_of

# Remove it after a change to this file or to science_root.sh.
CACHE = REPOSITORY / "build/bench-images"
SCIENCE = "science"
SCIENCE_IN_ONE_LAYER = "science-flat"
TASK_IMAGES = 50
TASK_LAYER_BYTES = 200_000_000
TAG = "org.opencontainers.image.ref.name"

# Several layers, as a built image has, so that a pull can unpack them at once.
SCIENCE_LAYERS = {
    "python": (MODULES,),
    "compilers": ("usr/lib/gcc", "usr/include"),
    "libraries": (f"usr/lib/{os.uname().machine}-linux-gnu",),
    "system": (".",),
}
# Those of task layers: each one's module, and its Debian package after `python3-`.
LIBRARIES = {
    "Bio": "biopython",
    **{name: name for name in ("astropy", "botocore", "dask", "django", "mypy", "networkx")},
    **{name: name for name in ("nltk", "skimage", "sklearn", "sqlalchemy", "statsmodels")},
    **{name: name for name in ("sympy", "tables", "twisted", "xarray")},
}
# The folders of each piece of the root. A folder inside another belongs to its own piece alone.
PIECES = SCIENCE_LAYERS | {name: (f"{MODULES}/{name}",) for name in LIBRARIES}

Json = dict[str, Any]


def task_image(number: int) -> str:
    return f"task-{number}"


def blob_path(descriptor: Json, layout: Path = CACHE) -> Path:
    return layout.joinpath("blobs", *descriptor["digest"].split(":"))


def manifests() -> dict[str, Json]:
    """The descriptor of each image's manifest, by name. The first call takes minutes."""
    if not CACHE.exists():
        print("making the large images, once...", file=sys.stderr)
        build()
    index = json.loads((CACHE / "index.json").read_text())
    return {entry["annotations"][TAG]: entry for entry in index["manifests"]}


def manifest(name: str) -> Json:
    document: Json = json.loads(blob_path(manifests()[name]).read_text())
    return document


def build() -> None:
    work = CACHE.with_suffix(".partial")
    shutil.rmtree(work, ignore_errors=True)
    work.mkdir(parents=True)
    try:
        apart = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = str(Path(__file__).with_name("science_root.sh"))
        packages = [f"python3-{name}" for name in LIBRARIES.values()]
        subprocess.run([*apart, script, *packages], cwd=work, stdout=sys.stderr, check=True)
        write_layout(work / "root", work).rename(CACHE)
    finally:
        shutil.rmtree(work)


def entries(root: Path, piece: str) -> Iterator[Path]:
    """Without its parents, which joined pieces would repeat; some runtimes refuse that."""
    claimed = {root / folder for folders in PIECES.values() for folder in folders}
    for top in PIECES[piece]:
        for folder, folders, files in os.walk(root / top):
            folders[:] = sorted(name for name in folders if Path(folder, name) not in claimed)
            links = [name for name in folders if Path(folder, name).is_symlink()]
            yield Path(folder)
            yield from (Path(folder, name) for name in sorted(files + links))


def pack(root: Path, piece: str, target: Path) -> int:
    """Writes a gzipped tar with no end mark, so that pieces can be joined. Gives the tar's size."""
    with target.open("wb") as output, tarfile.open(target.with_suffix(""), "w") as tar:
        tar.format = tarfile.GNU_FORMAT
        for path in entries(root, piece):
            tar.add(path, str(path.relative_to(root)), recursive=False)
        size = tar.offset
        tar.close()
        os.truncate(target.with_suffix(""), size)
        subprocess.run(["gzip", "-nc", target.with_suffix("")], stdout=output, check=True)
    target.with_suffix("").unlink()
    return size


def task_layers(sizes: dict[str, int]) -> Iterator[list[str]]:
    chance = random.Random(0)
    seen: list[set[str]] = []
    while len(seen) < TASK_IMAGES:
        chosen = {project_of(len(seen))}
        while sum(sizes[name] for name in chosen) < TASK_LAYER_BYTES:
            chosen.add(chance.choice(list(LIBRARIES)))
        if chosen not in seen:
            seen.append(chosen)
            yield sorted(chosen)


def write_layout(root: Path, work: Path) -> Path:
    layout = work / "layout"
    (layout / "blobs/sha256").mkdir(parents=True)
    sizes = {piece: pack(root, piece, work / f"{piece}.gz") for piece in PIECES}
    end_mark = subprocess.check_output(["gzip", "-n"], input=bytes(1024))

    def store(kind: str, data: bytes) -> Json:
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        descriptor = {"mediaType": f"{MEDIA_TYPE}.{kind}", "digest": digest, "size": len(data)}
        blob_path(descriptor, layout).write_bytes(data)
        return descriptor

    def layer(pieces: Iterable[str]) -> Json:
        data = b"".join((work / f"{piece}.gz").read_bytes() for piece in pieces) + end_mark
        descriptor = store("layer.v1.tar+gzip", data)
        tar = subprocess.check_output(["igzip", "-dc"], input=data)
        notes = {"diff_id": f"sha256:{hashlib.sha256(tar).hexdigest()}", "tar_bytes": str(len(tar))}
        return descriptor | {"annotations": notes}

    def image(name: str, layers: list[Json]) -> Json:
        diff_ids = [entry["annotations"]["diff_id"] for entry in layers]
        settings = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Env": [f"{name}={value}" for name, value in ENVIRONMENT.items()]},
            "rootfs": {"type": "layers", "diff_ids": diff_ids},
        }
        config = store("config.v1+json", json.dumps(settings).encode())
        document = json.dumps({"schemaVersion": 2, "config": config, "layers": layers})
        return store("manifest.v1+json", document.encode()) | {"annotations": {TAG: name}}

    order = list(reversed(SCIENCE_LAYERS))
    science = [layer([piece]) for piece in order]
    images = [image(SCIENCE, science), image(SCIENCE_IN_ONE_LAYER, [layer(order)])]
    for number, libraries in enumerate(task_layers(sizes)):
        images.append(image(task_image(number), [*science, layer(libraries)]))
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": images}))
    (layout / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    return layout
