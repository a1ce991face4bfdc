"""Debian's Docker, as a layer for `base`."""

import subprocess
from pathlib import Path

from .cache import cached

# Of what the package depends on, the daemon needs only these to run a container on a bridge.
PACKAGES = (
    "docker.io containerd runc iptables libip4tc2 libip6tc2 libxtables12 libnftnl11 libmnl0 "
    "libnetfilter-conntrack3 libnfnetlink0 libdevmapper1.02.1"
)
RECIPE = f"""
apt-get download -qq -o APT::Sandbox::User=root {PACKAGES}
for package in *.deb; do dpkg --extract "$package" layer; done
cd layer
for folder in lib sbin bin; do
  if [ -d $folder ]; then cp -a $folder usr/ && rm -r $folder; fi
done
ln -s xtables-nft-multi usr/sbin/iptables
"""


def cached_docker_layer() -> Path:
    return cached("docker-layer-1", _build)


def _build(scratch: Path) -> Path:
    subprocess.run(["sh", "-ec", RECIPE], cwd=scratch, timeout=900, check=True)
    return scratch / "layer"
