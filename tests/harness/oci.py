"""Small images made on the spot, from the host's own bash."""

import hashlib
import io
import json
import os
import re
import subprocess
import tarfile
from pathlib import Path
from typing import Any

MEDIA_TYPE = "application/vnd.oci.image"


def layer(files: dict[str, bytes]) -> bytes:
    """A tar of executable files."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path, content in files.items():
            member = tarfile.TarInfo(path.lstrip("/"))
            member.size = len(content)
            member.mode = 0o755
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def bash_layer() -> bytes:
    """A root file system of bash and its libraries."""
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/bash"], text=True))
    return layer({path: Path(path).read_bytes() for path in ["/bin/bash", *libraries]})


def write_image(folder: Path, layers: list[bytes], **settings: Any) -> str:
    """Writes an OCI layout with settings such as `Env`, and returns it as an import source."""
    blobs = folder / "blobs/sha256"
    blobs.mkdir(parents=True)

    def store(kind: str, content: bytes | dict[str, Any]) -> dict[str, Any]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = hashlib.sha256(data).hexdigest()
        (blobs / digest).write_bytes(data)
        return {
            "mediaType": f"{MEDIA_TYPE}.{kind}",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    stored = [store("layer.v1.tar", content) for content in layers]
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
        "os": "linux",
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [entry["digest"] for entry in stored]},
    }
    manifest = {"schemaVersion": 2, "config": store("config.v1+json", config), "layers": stored}
    index = {"schemaVersion": 2, "manifests": [store("manifest.v1+json", manifest)]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text(json.dumps({"imageLayoutVersion": "1.0.0"}))
    return f"oci:{folder}"
