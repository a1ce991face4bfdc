"""What the network costs: in a create, and in a download."""

import contextlib
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.harness import Server
from tests.harness.base_image import cached_images
from tests.harness.internet import PUBLIC, Internet

from .api import Api
from .link import SHAPING
from .report import Row
from .setting import Scale
from .timing import PAUSE_S, Samples

RULES = {"*.example.test": True}
ROUNDS = 5


class NetworkApi(Api):
    def create_with(self, rules: dict[str, bool]) -> str:
        body = {"image": "base", "network_rules": rules, "key": uuid.uuid4().hex}
        return str(self._call("POST", "", body)["id"])


@contextlib.contextmanager
def node() -> Iterator[tuple[Internet, Server]]:
    """Its node trusts a CA of its own, so each sandbox with rules is also given certificates."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Internet(Path(folder))) as internet,
        internet.near.entered(),
        contextlib.closing(internet.serve(cached_images())) as server,
    ):
        server.create(network_rules=RULES).delete()
        yield internet, server


def slowdown(measure: str, ruled: Samples, plain: Samples) -> Row:
    ratio = ruled.p50 / plain.p50
    return Row(
        measure=measure,
        dsec=str(ruled),
        peer=f"without {plain}",
        result=f"{ratio:.2f}x as slow",
        target="1.5x at most",
        met=ratio <= 1.5,
        figures={"dsec": ruled.figures(), "peer": plain.figures(), "ratio": ratio},
    )


def create(scale: Scale) -> list[Row]:
    creates, firsts = [Samples(), Samples()], [Samples(), Samples()]
    with node() as (_, server), NetworkApi(server) as api:
        for _turn in range(scale.of(200)):
            for side, rules in enumerate((RULES, {})):
                time.sleep(3 * PAUSE_S)
                with firsts[side].take():
                    with creates[side].take():
                        sandbox = api.create_with(rules)
                    api.echo(sandbox)
                api.delete(sandbox)
    return [
        slowdown("Create with network rules", *creates),
        slowdown("The same, and the first command", *firsts),
    ]


def rates(internet: Internet, server: Server, scheme: str, mib: int, **fields: Any) -> list[float]:
    """Bits a second in a sandbox, and on the node. They take turns."""
    curl = ["curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}"]
    url = f"{scheme}://a.example.test/big?mib={mib}"
    direct = [*curl, "--noproxy", "*", "--cacert", str(internet.ca_file), url]
    direct += ["--connect-to", f"::{PUBLIC}:"]
    sandbox = server.create(network_rules=RULES, **fields)
    turns = [
        (float(sandbox.output(argv=[*curl, url])), float(subprocess.check_output(direct)))
        for _ in range(ROUNDS)
    ]
    sandbox.delete()
    return [8 * statistics.median(side) for side in zip(*turns, strict=True)]


def rate_row(measure: str, inside: float, direct: float, least: float | None = None) -> Row:
    return Row(
        measure=measure,
        dsec=f"{inside / 1e6:,.0f} Mbit/s",
        peer=f"direct {direct / 1e6:,.0f} Mbit/s",
        result=f"{inside / direct:.1%}",
        target=f"{least:.0%} at least" if least else "",
        met=inside >= least * direct if least else None,
        figures={"dsec_bits_per_s": inside, "direct_bits_per_s": direct},
    )


def download(scale: Scale) -> list[Row]:
    secret = {"secrets": [{"host": "a.example.test", "value": "Bearer " + uuid.uuid4().hex}]}
    ways: list[tuple[str, str, dict[str, Any]]] = [
        ("HTTP", "http", {}),
        ("HTTPS", "https", {}),
        ("HTTPS with a secret", "https", secret),
    ]
    rows = []
    with node() as (internet, server):
        for name, scheme, fields in ways:
            inside, direct = rates(internet, server, scheme, scale.of(1024), **fields)
            rows.append(rate_row(f"Download over {name}, unlimited", inside, direct))
        internet.far.run(f"tc qdisc add dev wire root {SHAPING}")
        for name, scheme, fields in ways:
            inside, direct = rates(internet, server, scheme, scale.of(256), **fields)
            rows.append(rate_row(f"Download over {name}, 1 Gbit/s", inside, direct, 0.9))
    return rows
