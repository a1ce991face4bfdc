"""Nodes in a network namespace each, joined to etcd and the test by a bridge in one more.

    with Cluster(images) as cluster, cluster.entered():
        a, b = cluster.start("ab")
        b.create_here().through(a).output("true")

No namespace has a route out, and every address here exists only in them.
"""

import contextlib
import json
import os
import shutil
import signal
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .certificates import Certificates
from .client import Client, Json, Sandbox
from .etcd import Etcd
from .namespaces import Namespace
from .server import Server, link_or_copy
from .waiting import wait_until

TEST_ADDRESS = "192.0.2.1"
NODE_ADDRESSES = [f"192.0.2.{number}" for number in range(11, 20)]
ETCD_ADDRESSES = [f"192.0.2.{number}" for number in range(101, 104)]
ETCD_RANGE = "192.0.2.96/28"
PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy")
NO_PROXY = {name: "" for lower in PROXY_VARIABLES for name in (lower, lower.upper())}
DEFAULTS = {"cluster.lease_s": 2, "cluster.lost_after_s": 2, "container.warm_pool": 0}
# For tests in which a restart must not lose the node, however slow the machine.
PATIENT = {"cluster.lost_after_s": 120}
# For those in which no node should seem absent or slow.
STEADY = PATIENT | {"cluster.lease_s": 8, "cluster.report_wait_s": 2}


class Node(Server):
    """A server with the label `name=NAME`. `settings` has its config, by dotted key."""

    def __init__(
        self, hub: Namespace, address: str, settings: Json, env: dict[str, str] | None
    ) -> None:
        super().__init__(env=NO_PROXY | (env or {}))
        self.name: str = settings["node"]
        self.settings = settings
        self.url = f"{'https' if 'tls.cert_file' in settings else 'http'}://{address}:7420"
        self.namespace = Namespace()
        self._hub = hub
        self._port = f"port{address.rpartition('.')[2]}"
        self._repairs = contextlib.ExitStack()
        hub.run(
            f"ip link add name {self._port} type veth peer name wire netns {self.namespace.path}",
            f"ip link set dev {self._port} master switch up",
        )
        self.namespace.run(
            "ip link set dev lo up",
            f"ip address add {address}/24 dev wire",
            "ip link set dev wire up",
        )

    def launch(self) -> None:
        given = {key: value for key, value in self.settings.items() if value is not None}
        self.config_path.write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in given.items()))
        with self.namespace.entered():
            super().launch()

    def close(self) -> None:
        with contextlib.closing(self.namespace):
            self.heal()
            super().close()

    def create_here(self, image: str = "base", **fields: Any) -> Sandbox:
        sandbox = self.create(image, node_labels={"name": self.name}, **fields)
        assert sandbox.created["node"] == self.name, sandbox.created
        return sandbox

    def crash(self) -> None:
        """Kills the server, and then every sandbox. Nobody is told."""
        self.kill()
        for pid in self.sandbox_processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def cut_off(self) -> None:
        """Its packets vanish. A thread in its `namespace` still reaches it."""
        self._hub.run(f"ip link set dev {self._port} nomaster")
        self._repairs.callback(self._hub.run, f"ip link set dev {self._port} master switch")

    def cut_off_from_etcd(self) -> None:
        self.namespace.run(f"ip route add blackhole {ETCD_RANGE}")
        self._repairs.callback(self.namespace.run, f"ip route del blackhole {ETCD_RANGE}")

    def heal(self) -> None:
        self._repairs.close()


class Cluster:
    """A running etcd, and a store with `images`. `settings` go to every node.

    Clients work only in a thread that has `entered` it, or was started by one that has.
    """

    def __init__(
        self, images: Path, settings: Json | None = None, *, members: int = 1, tls: bool = False
    ) -> None:
        self.nodes: list[Node] = []
        self._addresses = iter(NODE_ADDRESSES)
        self._logs_read: dict[Node, int] = {}
        with contextlib.ExitStack() as undo:
            parent = os.environ.get("DSEC_TEST_DIR", "/var/tmp")
            self.folder = Path(tempfile.mkdtemp(prefix="dsec-test-", dir=parent)).resolve()
            undo.callback(shutil.rmtree, self.folder)
            self.store = self.folder / "store"
            shutil.copytree(images, self.store, copy_function=link_or_copy)
            self._hub = undo.enter_context(contextlib.closing(Namespace()))
            self._make_bridge()
            addresses = [*NODE_ADDRESSES, *ETCD_ADDRESSES]
            self.certificates = Certificates(self.folder / "tls", addresses) if tls else None
            self.etcd = Etcd(self._hub, ETCD_ADDRESSES[:members], self.certificates)
            undo.callback(self.etcd.close)
            self.etcd.start()
            self._undo = undo.pop_all()
        self._settings = DEFAULTS | self._locations() | (settings or {})

    def _make_bridge(self) -> None:
        self._hub.run(
            "ip link set dev lo up",
            # Without an address of its own, a bridge takes a port's, and changes it when that goes.
            "ip link add name switch address 02:00:00:00:00:01 type bridge",
            *(f"ip address add {it}/24 dev switch" for it in (TEST_ADDRESS, *ETCD_ADDRESSES)),
            "ip link set dev switch up",
        )

    def _locations(self) -> Json:
        settings: Json = {"store": str(self.store), "cluster.etcd": self.etcd.urls}
        if self.certificates:
            for file in ("ca_file", "cert_file", "key_file"):
                path = getattr(self.certificates, file)
                settings |= {f"tls.{file}": path, f"cluster.etcd_{file}": path}
        return settings

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def entered(self) -> contextlib.AbstractContextManager[None]:
        return self._hub.entered()

    def prepare(
        self, name: str, settings: Json | None = None, env: dict[str, str] | None = None
    ) -> Node:
        """A node that is not started, nor in `nodes`. A setting of None is left out."""
        own = {"node": name, "cluster.labels": [f"name={name}"]}
        node = Node(self._hub, next(self._addresses), self._settings | own | (settings or {}), env)
        node.tls = self.certificates.context() if self.certificates else None
        self._undo.callback(node.close)
        self._logs_read[node] = 0
        return node

    def join(self, node: Node) -> Node:
        node.start()
        self.nodes.append(node)
        self.wait_until_whole()
        return node

    def add(self, name: str, settings: Json | None = None) -> Node:
        return self.join(self.prepare(name, settings))

    def start(self, names: Iterable[str]) -> list[Node]:
        return [self.add(name) for name in names]

    def named(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def others(self, node: Node) -> list[Node]:
        return [other for other in self.nodes if other is not node]

    @property
    def urls(self) -> list[str]:
        return [node.url for node in self.nodes]

    def wait_for(self, node: Node, askers: Iterable[Node] = (), **fields: object) -> None:
        """Until `askers`, or else all other nodes, list it with these fields."""

        def agrees(asker: Node) -> bool:
            return fields.items() <= listed_nodes(asker).get(node.name, {}).items()

        asked = list(askers) or self.others(node)
        with self.entered():
            wait_until(lambda: all(map(agrees, asked)), f"node {node.name} to have {fields}")

    def wait_until_whole(self) -> None:
        for node in self.nodes:
            self.wait_for(node, self.nodes, state="ready")

    def schedule(self, node: Node, action: str) -> None:
        """Cordons, drains or uncordons it, and waits until all know."""
        wanted = {"cordon": "cordoned", "drain": "draining", "uncordon": "open"}[action]
        answer = self.nodes[0].post(f"/v1/nodes/{node.name}/{action}").expect(200).json()
        assert (answer["name"], answer["scheduling"]) == (node.name, wanted), answer
        self.wait_for(node, self.nodes, scheduling=wanted)

    @contextlib.contextmanager
    def placing_on(self, node: Node) -> Iterator[None]:
        """Creates go there meanwhile. Unlike a label, that lets a rollout move later."""
        for other in self.others(node):
            self.schedule(other, "cordon")
        yield
        for other in self.others(node):
            self.schedule(other, "uncordon")

    def member(self, project: str) -> list[Client]:
        """A client of each node with one new key, once all of them accept it."""
        key = self.nodes[0].make_key(project=project)["key"]
        clients = [node.with_key(key) for node in self.nodes]
        wait_until(lambda: all(map(is_accepted, clients)), "every node to know the key")
        return clients

    def repair(self) -> None:
        """Undoes every fault."""
        self.etcd.start()
        for node in self.nodes:
            node.heal()
            node.check_log()
            if not node.is_running:
                node.check_no_crash()
                node.start()
        self.wait_until_whole()

    def reset(self) -> None:
        """Also opens every node, and deletes every sandbox."""
        self.repair()
        first = self.nodes[0]
        for name, listed in listed_nodes(first).items():
            if listed["scheduling"] != "open":
                self.schedule(self.named(name), "uncordon")
        for sandbox in first.sandboxes():
            first.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)

    def new_logs(self) -> str:
        """The end of what each node has logged since the last call."""
        parts = []
        for node, start in self._logs_read.items():
            log = node.log()
            parts.append(f"--- node {node.name}\n{log[start:][-4000:]}")
            self._logs_read[node] = len(log)
        return "\n".join(parts)


def listed_nodes(client: Client) -> dict[str, Json]:
    return {node["name"]: node for node in client.get("/v1/nodes").expect(200).json()["nodes"]}


def is_accepted(client: Client) -> bool:
    return client.get("/v1/keys").expect(200, 401).status == 200


def create_patiently(client: Client, **fields: Any) -> Sandbox:
    """A create that is sent again after a retryable error, as the SDK's is."""

    def attempt() -> Sandbox | None:
        answer = client.try_create(**fields)
        if answer.status >= 400 and answer.json()["error"]["retryable"]:
            return None
        return Sandbox(client, answer.expect(200, 201).json())

    return wait_until(attempt, f"a sandbox with {fields}")
