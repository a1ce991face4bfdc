"""Real etcd, in a network namespace that has its addresses."""

import base64
import http.client
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from .certificates import Certificates
from .client import Client, Json
from .namespaces import Namespace
from .server import REPOSITORY
from .waiting import wait_until

# The shortest lease that etcd grants is one and a half election timeouts.
TIMING = {"heartbeat-interval": "50", "election-timeout": "500"}


def find_etcd() -> str | None:
    return shutil.which("etcd") or shutil.which("etcd", path=REPOSITORY / "build/etcd")


def encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Member:
    def __init__(self, namespace: Namespace, folder: Path, flags: dict[str, str]) -> None:
        self.url = flags["listen-client-urls"]
        self._namespace = namespace
        self._log_path = folder / f"{flags['name']}.log"
        self._command = [find_etcd() or "etcd", *(f"--{key}={it}" for key, it in flags.items())]
        self._process: subprocess.Popen[bytes] | None = None

    def launch(self) -> None:
        """Does nothing if it is running."""
        if self._process:
            return
        # Its environment could name a proxy, or other settings.
        env = {"PATH": os.environ["PATH"]}
        with self._namespace.entered(), self._log_path.open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=log, env=env)

    def check_running(self) -> None:
        assert self._process and self._process.poll() is None, self._log_path.read_text()[-4000:]

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None


class Etcd:
    """A member on each address. With `certificates`, its clients need TLS and a certificate."""

    def __init__(
        self, namespace: Namespace, addresses: Sequence[str], certificates: Certificates | None
    ) -> None:
        self._namespace = namespace
        # In memory, since a slow fsync would cost leases.
        self._folder = Path(tempfile.mkdtemp(prefix="dsec-test-etcd-", dir="/dev/shm"))
        self._tls = None
        common = TIMING | {"initial-cluster": ",".join(f"{a}=http://{a}:2380" for a in addresses)}
        if certificates:
            self._tls = certificates.context()
            self._tls.load_cert_chain(certificates.cert_file, certificates.key_file)
            common |= {
                "cert-file": certificates.cert_file,
                "key-file": certificates.key_file,
                "trusted-ca-file": certificates.ca_file,
                "client-cert-auth": "true",
            }
        self.members = [
            Member(namespace, self._folder, common | self._flags_of(address))
            for address in addresses
        ]
        self.urls = [member.url for member in self.members]

    def _flags_of(self, address: str) -> dict[str, str]:
        clients = f"{'https' if self._tls else 'http'}://{address}:2379"
        return {
            "name": address,
            "data-dir": str(self._folder / address),
            "listen-client-urls": clients,
            "advertise-client-urls": clients,
            "listen-peer-urls": f"http://{address}:2380",
            "initial-advertise-peer-urls": f"http://{address}:2380",
        }

    def start(self) -> None:
        """Starts the members that are not running, and waits until each can serve a read."""
        for member in self.members:
            member.launch()
        wait_until(lambda: all(map(self._serves, self.members)), "etcd to have a leader")

    def stop(self) -> None:
        for member in self.members:
            member.kill()

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._folder)

    def revision(self) -> int:
        """It rises with every write."""
        return int(self._call("range", {"key": encode("/")})["header"]["revision"])

    def contents(self) -> dict[str, bytes]:
        found = self._call("range", {"key": encode("\0"), "range_end": encode("\0")})
        return {
            base64.b64decode(pair["key"]).decode(): base64.b64decode(pair.get("value", ""))
            for pair in found.get("kvs", [])
        }

    def put(self, key: str, value: str) -> None:
        self._call("put", {"key": encode(key), "value": encode(value)})

    def _serves(self, member: Member) -> bool:
        member.check_running()
        try:
            self._call("range", {"key": encode("/")}, member, timeout_s=1)
        except (OSError, http.client.HTTPException, AssertionError):
            return False
        return True

    def _call(
        self, method: str, body: Json, member: Member | None = None, timeout_s: float = 30
    ) -> Json:
        client = Client((member or self.members[0]).url, None)
        client.tls = self._tls
        with self._namespace.entered():
            answer = client.request("POST", f"/v3/kv/{method}", body, timeout_s=timeout_s)
        fields: Json = answer.expect(200).json()
        return fields
