"""A real SeaweedFS on loopback: an S3 server that requires credentials, and FUSE mounts of it."""

import contextlib
import hashlib
import hmac
import http.client
import json
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from .fuse_wire import unmount
from .server import REPOSITORY
from .waiting import wait_until

REGION = "us-east-1"
# By default a bucket takes seven volumes at once.
ONE_VOLUME = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}


def find_weed() -> str | None:
    """The program that `make tools` installs, or one on the PATH."""
    return shutil.which("weed", path=REPOSITORY / "build/tools/bin") or shutil.which("weed")


def _free_ports(count: int) -> list[int]:
    """Below the ports that the kernel gives to connections, which could take one meanwhile."""
    ports: set[int] = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(20_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


class SeaweedFS:
    """Keeps its data in `folder`. It starts with one bucket, `bucket`.

    A new master holds up writes for its first 15 s. With `wait=False`, do other work meanwhile,
    and then call `wait_until_ready`.

    A `path` below is "BUCKET/KEY".
    """

    bucket = "dsec"

    def __init__(self, folder: Path, *, wait: bool = True) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._sockets = Path(tempfile.mkdtemp(prefix="weed-"))  # Their paths must be short.
        self._access_key = secrets.token_hex(10)
        self._secret_key = secrets.token_hex(20)
        services = ("master", "volume", "filer", "s3")
        flags = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        self._ports = dict(zip(flags, _free_ports(len(flags)), strict=True))
        self._host = f"127.0.0.1:{self._ports['s3.port']}"
        self.endpoint = f"http://{self._host}"
        # Every variable that could send a client elsewhere is overridden.
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self._access_key,
            "AWS_SECRET_ACCESS_KEY": self._secret_key,
            "AWS_SESSION_TOKEN": "",
            "no_proxy": "127.0.0.1",
        }
        self._server = self._start_server()
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self) -> None:
        try:
            wait_until(self._takes_objects, "SeaweedFS to start")
            self.write(f"{self.bucket}/ready", b"again")  # Only the first write is not held up.
            self.delete(f"{self.bucket}/ready")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "SeaweedFS":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        shutil.rmtree(self._sockets, ignore_errors=True)
        for name, port in self._ports.items():  # No flag moves these sockets.
            Path(f"/tmp/seaweedfs-{name.partition('.')[0]}-grpc-{port}.sock").unlink(
                missing_ok=True
            )

    def _launch(self, command: str, flags: dict[str, object]) -> "subprocess.Popen[bytes]":
        weed = find_weed()
        assert weed, "SeaweedFS is not installed; run `make tools`"
        arguments = [f"-{name}={value}" for name, value in flags.items()]
        with open(self._folder / f"{command}.log", "ab") as log:
            return subprocess.Popen(
                [weed, "-logtostderr", command, *arguments],
                cwd=self._folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self._folder)} | ONE_VOLUME,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def _start_server(self) -> "subprocess.Popen[bytes]":
        identity = {
            "name": "tester",
            "credentials": [{"accessKey": self._access_key, "secretKey": self._secret_key}],
            "actions": ["Admin", "Read", "Write", "List"],
        }
        (self._folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        flags: dict[str, object] = {
            "dir": self._folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.peers": "none",  # No election to wait for.
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 200,
            "volume.minFreeSpace": 0,
            "filer.localSocket": self._sockets / "filer",
            "s3": "true",
            "s3.config": self._folder / "s3.json",
            "s3.iam": "false",
            "s3.port.iceberg": 0,
            "s3.localSocket": self._sockets / "s3",
        }
        return self._launch("server", flags | self._ports)

    def _takes_objects(self) -> bool:
        assert self._server.poll() is None, (self._folder / "server.log").read_text()[-4000:]
        try:
            self.request("PUT", self.bucket)
            return self.request("PUT", f"{self.bucket}/ready", b"ready")[0] == 200
        except OSError:
            return False

    def request(
        self, method: str, path: str, body: bytes = b"", query: dict[str, str] | None = None
    ) -> tuple[int, bytes]:
        """A signed request, and the status and the body of its answer."""
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        digest = hashlib.sha256(body).hexdigest()
        headers = {"host": self._host, "x-amz-content-sha256": digest, "x-amz-date": now}
        target = quote(f"/{path}"), urlencode(sorted((query or {}).items()), quote_via=quote)
        lines = [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([method, *target, *lines, "", ";".join(headers), digest])
        scope = f"{now[:8]}/{REGION}/s3/aws4_request"
        claim = (
            f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        )
        signature = f"AWS4{self._secret_key}".encode()
        for part in [*scope.split("/"), claim]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self._access_key}/{scope}, "
            f"SignedHeaders={';'.join(headers)}, Signature={signature.hex()}"
        )
        with contextlib.closing(http.client.HTTPConnection(self._host, timeout=60)) as connection:
            connection.request(method, "?".join(filter(None, target)), body, headers)
            answer = connection.getresponse()
            return answer.status, answer.read()

    def _demand(
        self, method: str, path: str, body: bytes = b"", query: dict[str, str] | None = None
    ) -> bytes:
        status, answer = self.request(method, path, body, query)
        assert status < 300, f"{method} {path}: {status} {answer!r}"
        return answer

    def url(self, path: str | None = None) -> str:
        """s3://`path`; by default, a prefix that nobody has used."""
        return f"s3://{path or f'{self.bucket}/{secrets.token_hex(6)}'}"

    def read(self, path: str) -> bytes:
        return self._demand("GET", path.removeprefix("s3://"))

    def write(self, path: str, content: bytes) -> None:
        self._demand("PUT", path.removeprefix("s3://"), content)

    def delete(self, path: str) -> None:
        self._demand("DELETE", path.removeprefix("s3://"))

    def objects(self, path: str) -> dict[str, int]:
        """The size of each object under `path`/, by the rest of its key."""
        bucket, _, prefix = (path.removeprefix("s3://").rstrip("/") + "/").partition("/")
        query = {"list-type": "2", "prefix": prefix}
        sizes = {}
        while True:
            page = ElementTree.fromstring(self._demand("GET", bucket, query=query))
            for entry in page.iterfind("{*}Contents"):
                key = entry.findtext("{*}Key", "").removeprefix(prefix)
                sizes[key] = int(entry.findtext("{*}Size", ""))
            if page.findtext("{*}IsTruncated") != "true":
                return sizes
            query["continuation-token"] = page.findtext("{*}NextContinuationToken", "")

    def unfinished_uploads(self, path: str) -> list[str]:
        bucket, _, prefix = path.removeprefix("s3://").partition("/")
        page = ElementTree.fromstring(self._demand("GET", bucket, query={"uploads": ""}))
        keys = (upload.findtext("{*}Key", "") for upload in page.iterfind("{*}Upload"))
        return [key for key in keys if key.startswith(prefix)]

    @contextlib.contextmanager
    def mount(self, path: Path, volume: str = "shared") -> Iterator[Path]:
        """Mounts its file system at `path`, as one node. Mounts of one `volume` share files."""
        path.mkdir(parents=True, exist_ok=True)
        name = secrets.token_hex(4)
        (self._folder / name).mkdir()
        flags: dict[str, object] = {
            "filer": f"127.0.0.1:{self._ports['filer.port']}.{self._ports['filer.port.grpc']}",
            "filer.path": f"/{volume}",
            "dir": path,
            "cacheDir": self._folder / name,
            "cacheCapacityMB": 0,
            "collection": self.bucket,  # Its volume exists.
            "localSocket": self._sockets / name,
        }
        client = self._launch("mount", flags)

        def is_mounted() -> bool:
            assert client.poll() is None, (self._folder / "mount.log").read_text()[-4000:]
            return path.is_mount()

        try:
            wait_until(is_mounted, "SeaweedFS to mount")
            yield path
        finally:
            client.kill()
            client.wait()
            unmount(path)
