"""A node and the hosts around it, in two network namespaces with no route out.

Every address here exists only in those namespaces, the private and link-local ones too.
"""

import contextlib
import socket
import socketserver
import struct
import subprocess
import threading
from pathlib import Path
from typing import Any

from .internet_servers import Echo, Proxy, Web, WebServer
from .namespaces import Namespace
from .server import Server

NODE = "192.0.2.1"
DNS = "192.0.2.53"
PROXY = "192.0.2.8"
PUBLIC = "203.0.113.10"
OTHER = "198.51.100.20"
PRIVATE = "10.9.0.2"
LINK_LOCAL = "169.254.7.7"
ECHO_PORT = 7
PROXY_URL = f"http://user:proxy-password@{PROXY}:3128"

# Any other name under example.test is at PUBLIC, but for those that only the proxy knows.
NAMES = {
    "other.test": [OTHER],
    "inside.example.test": [PRIVATE],
    "metadata.example.test": [LINK_LOCAL],
    "node.example.test": [NODE],
    "loop.example.test": ["127.0.0.1"],
    "mixed.example.test": [PRIVATE, PUBLIC],
    "missing.example.test": [],
    "proxied.example.test": [],
}
CERTIFICATES = """
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test-ca \
  -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test \
  -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext 'subjectAltName=DNS:*.example.test' -keyout server.pem -out chain.pem
cat chain.pem >>server.pem
"""


class Dns(socketserver.BaseRequestHandler):
    def handle(self) -> None:
        query, sender = self.request
        labels, at = [], 12
        while query[at]:
            labels.append(query[at + 1 : at + 1 + query[at]].decode())
            at += 1 + query[at]
        name = ".".join(labels).lower()
        self.server.asked.append(name)  # type: ignore[attr-defined]
        known = NAMES.get(name, [PUBLIC] if name.endswith(".example.test") else [])
        given = known if query[at + 1 : at + 3] == b"\0\1" else []
        head = query[:2] + struct.pack(">5H", 0x8180 if known else 0x8183, 1, len(given), 0, 0)
        records = (struct.pack(">3HIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(a) for a in given)
        sender.sendto(head + query[12 : at + 5] + b"".join(records), self.client_address)


class Internet:
    """Web servers on 80, 443, 8080 and 8443 of every far address, which also serve `files`.

    Call `serve` and use its server with the thread in `near`.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = folder / "files"
        self.files.mkdir()
        self.ca_file = folder / "ca.pem"
        self.requests: list[dict[str, Any]] = []
        self.proxied: list[str] = []
        self.asked: list[str] = []
        self.release = threading.Event()  # Lets the answers of /held go on.
        self._servers: list[socketserver.BaseServer] = []
        subprocess.run(["sh", "-ec", CERTIFICATES], cwd=folder, check=True, capture_output=True)
        (folder / "resolv.conf").write_text(f"nameserver {DNS}\n")

        self.near, self.far = Namespace(), Namespace()
        self.near.run(
            f"ip link add name wire type veth peer name wire netns {self.far.path}",
            "ip link set dev lo up",
            f"ip address add {NODE}/24 dev wire",
            "ip link set dev wire up",
            f"ip route add default via {DNS}",
        )
        addresses = (f"{DNS}/24", PROXY, PUBLIC, OTHER, PRIVATE, LINK_LOCAL)
        self.far.run(
            "ip link set dev lo up",
            *(f"ip address add {address} dev wire" for address in addresses),
            "ip link set dev wire up",
        )
        with self.far.entered():
            self._start(socketserver.UDPServer((DNS, 53), Dns))
            self._start(WebServer(("0.0.0.0", ECHO_PORT), Echo))
            self._start(WebServer((PROXY, 3128), Proxy))
            for port in (80, 443, 8080, 8443):
                certificate = folder / "server.pem" if port in (443, 8443) else None
                self._start(WebServer(("0.0.0.0", port), Web, certificate))
        with self.near.entered():
            self._start(WebServer(("0.0.0.0", 8080), Web))

    def _start(self, server: Any) -> None:
        server.internet, server.asked = self, self.asked
        self._servers.append(server)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.release.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self.near.close()
        self.far.close()

    def serve(self, images: Path, config: str = "", env: dict[str, str] | None = None) -> Server:
        """A running server that uses this DNS and trusts this CA. It has no proxy unless given."""
        blank = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
        cleared = {name: "" for lower in blank for name in (lower, lower.upper())}
        server = Server(
            config, images, cleared | {"SSL_CERT_FILE": str(self.ca_file)} | (env or {})
        )
        script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
        server.wrapper = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            script,
            str(self.folder / "resolv.conf"),
        ]
        with contextlib.ExitStack() as undo, self.near.entered():
            undo.callback(server.close)
            server.start()
            undo.pop_all()
        return server

    def paths(self, prefix: str = "/") -> list[str]:
        """Of the requests that the web servers have had."""
        return [seen["path"] for seen in self.requests if seen["path"].startswith(prefix)]
