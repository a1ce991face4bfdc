"""A throwaway authority, and one certificate that serves as a server's and as a client's."""

import ssl
import subprocess
from collections.abc import Iterable
from pathlib import Path

NEW = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
AUTHORITY = "-subj /CN=test-ca -addext keyUsage=critical,keyCertSign -keyout ca.key -out ca.pem"
# It has no common name: etcd's JSON gateway refuses a client certificate that has one, if etcd
# has users.
LEAF = (
    "-subj /O=test -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem "
    "-addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth"
)


class Certificates:
    def __init__(self, folder: Path, addresses: Iterable[str]) -> None:
        folder.mkdir()
        names = ",".join(f"IP:{address}" for address in addresses)
        for flags in (AUTHORITY, f"{LEAF} -addext subjectAltName={names}"):
            subprocess.run(f"{NEW} {flags}".split(), cwd=folder, check=True, capture_output=True)
        self.ca_file = str(folder / "ca.pem")
        self.cert_file = str(folder / "cert.pem")
        self.key_file = str(folder / "key.pem")

    def context(self) -> ssl.SSLContext:
        """For a client that trusts the authority, and has no certificate."""
        return ssl.create_default_context(cafile=self.ca_file)
