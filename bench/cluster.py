"""Three nodes in network namespaces: what forwarding costs, what etcd sees, and chaos."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict

from tests.harness.base_image import cached_images
from tests.harness.chaos import Plan, run
from tests.harness.client import Json
from tests.harness.cluster import Cluster

from .api import Api
from .report import Row, compared
from .rollout_api import RolloutApi
from .setting import Scale, running_server
from .timing import Samples

# The product's own defaults, in place of those that make tests quick.
AS_SHIPPED = dict.fromkeys(("cluster.lease_s", "cluster.lost_after_s", "container.warm_pool"))
WARM_UP = 20


@contextlib.contextmanager
def running_cluster(settings: Json | None = None, members: int = 1) -> Iterator[Cluster]:
    """Each node has mounted `base` and run a command."""
    with Cluster(cached_images(), settings, members=members) as cluster, cluster.entered():
        for node in cluster.start("abc"):
            sandbox = node.create_here()
            sandbox.output("true")
            sandbox.delete()
        yield cluster


def commands_in_turn(count: int, *routes: tuple[Api, str]) -> list[Samples]:
    """Each route is a client and a sandbox. Taking turns, they meet the same noise."""
    samples = [Samples() for _ in routes]
    for turn in range(WARM_UP + count):
        for (api, sandbox), taken in zip(routes, samples, strict=True):
            api.echo(sandbox, timer=taken.take if turn >= WARM_UP else contextlib.nullcontext)
    return samples


def creates_in_turn(count: int, *apis: RolloutApi) -> list[Samples]:
    samples = [Samples() for _ in apis]
    for _ in range(count):
        for api, taken in zip(apis, samples, strict=True):
            with taken.take():
                sandbox = api.create_and_echo()
            api.delete(sandbox)
    return samples


def forwarding(scale: Scale) -> list[Row]:
    with running_cluster(AS_SHIPPED) as cluster, running_server() as machine:
        entry, owner, _ = cluster.nodes
        ordinary = owner.create_here().id
        durable = owner.create_here(key="durable", durable=True).id
        with RolloutApi(entry) as far, Api(owner) as near, RolloutApi(machine) as alone:
            routes = ((near, ordinary), (far, ordinary), (near, durable))
            direct, forwarded, shipped = commands_in_turn(scale.of(1000), *routes)
            placed, single = creates_in_turn(scale.of(200), far, alone)

    ratio = forwarded.p50 / direct.p50
    return [
        Row(
            measure="Command through another node",
            dsec=str(forwarded),
            peer=f"at its owner {direct}",
            result=f"{ratio:.2f}x as long",
            target="at most 2x",
            met=ratio <= 2,
            figures={"forwarded": forwarded.figures(), "direct": direct.figures(), "ratio": ratio},
        ),
        compared("Durable command, with a folder as the store", shipped, "ordinary", direct),
        compared("Keyed create and first command, 3 nodes", placed, "one machine", single),
    ]


def etcd_writes(scale: Scale) -> list[Row]:
    count, commands = scale.of(300), 5
    with running_cluster(AS_SHIPPED) as cluster, contextlib.ExitStack() as stack:
        cluster.nodes[0].make_project("limited", max_sandboxes=count, max_creates_per_s=10_000)
        clients = (*cluster.nodes, *cluster.member("limited"))
        apis = [stack.enter_context(RolloutApi(client)) for client in clients]
        before = cluster.etcd.revision()
        for number in range(count):
            api = apis[number % len(apis)]
            sandbox = api.create()
            for _ in range(commands):
                api.echo(sandbox)
            api.delete(sandbox)
        writes = cluster.etcd.revision() - before

    return [
        Row(
            measure=f"Writes to etcd for {count} creates and {count * commands:,} commands",
            dsec=str(writes),
            result="half under a quota",
            target="none",
            met=writes == 0,
            figures={"writes": writes, "creates": count, "commands": count * commands},
        )
    ]


def chaos(scale: Scale) -> list[Row]:
    plan = Plan(faults=max(scale.of(24), 4), turns=12, concurrency=12, quota=10)
    with running_cluster(members=3) as cluster:
        outcome = run(cluster, plan)

    harm = (outcome.lost, outcome.doubled, outcome.stale_answers)
    all_right = outcome.right_rewards == outcome.rollouts and not outcome.failures
    return [
        Row(
            measure=f"{outcome.rollouts} rollouts under {plan.faults} faults of nodes and etcd",
            dsec="{} steps lost, {} doubled, {} by an old owner".format(*harm),
            result=f"{outcome.right_rewards} rewards right after {outcome.moves} moves; "
            f"{outcome.most_live} live of {plan.quota}",
            target="none; all right; within the quota",
            met=all_right and not any(harm) and outcome.most_live <= plan.quota,
            figures=vars(outcome) | {"plan": asdict(plan), "faults": dict(outcome.faults)},
        )
    ]
