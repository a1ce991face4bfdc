"""How fast sandboxes are made and commands run. Peers take turns with dsec, to share the noise."""

import time
from collections.abc import Iterator

from tests.harness import oci, wait_until

from .api import Api
from .peers import peers_of
from .report import Row, compared
from .setting import Scale, running_server
from .timing import PAUSE_S, Samples, sample_create, share_out

DEFAULT_WARM_POOL = 4


def creates_beside_runc(count: int, config: str) -> tuple[Samples, Samples, Samples]:
    """Creates with a pause between them, `runc run` likewise, and creates with no pause."""
    paced, runc, unpaced = Samples(), Samples(), Samples()
    with running_server(config) as server, peers_of(server) as peers, Api(server) as api:
        peers.runc_run()
        for _ in range(count):
            sample_create(server, api, paced)
            with runc.take():
                peers.runc_run()
        for _ in range(count):
            with unpaced.take():
                api.create_and_echo()
    return paced, runc, unpaced


def create(scale: Scale) -> list[Row]:
    paced, runc, unpaced = creates_beside_runc(scale.of(300), "")
    return [
        compared("Create and first command", paced, "runc run", runc, times_faster=4),
        compared("The same, back to back", unpaced, "runc run", runc),
    ]


def create_without_pool(scale: Scale) -> list[Row]:
    paced, runc, _ = creates_beside_runc(scale.of(200), "container.warm_pool = 0")
    return [compared("Create with warm_pool = 0", paced, "runc run", runc)]


def create_with_layers(scale: Scale) -> list[Row]:
    shallow, deep = Samples(), Samples()
    layers = [oci.bash_layer(), *(oci.layer({f"/opt/{n}": b"x"}) for n in range(124))]
    with running_server() as server:
        server.import_image(oci.write_image(server.folder / "shallow", layers[:1]), "shallow")
        server.import_image(oci.write_image(server.folder / "deep", layers), "deep")
        with Api(server) as api:
            api.create_and_echo("shallow")
            api.create_and_echo("deep")
            for _ in range(scale.of(200)):
                sample_create(server, api, shallow, "shallow")
                sample_create(server, api, deep, "deep")
    return [compared("Create with 125 layers", deep, "1 layer", shallow)]


def sustained(scale: Scale) -> list[Row]:
    count, runc_count = scale.of(5000), scale.of(500)
    cycles, runc_runs = Samples(), Samples()
    with running_server() as server, peers_of(server) as peers:

        def cycle(turns: Iterator[int]) -> None:
            with Api(server) as api:
                for _ in turns:
                    with cycles.take():
                        api.delete(api.create_and_echo())

        def run_runc(turns: Iterator[int]) -> None:
            for _ in turns:
                with runc_runs.take():
                    peers.runc_run()

        def is_torn_down() -> bool:
            left = max(len(server.container_folders()), len(server.container_cgroups()))
            return left <= DEFAULT_WARM_POOL

        start = time.perf_counter()
        share_out(runc_count, run_runc)
        runc_rate = runc_count / (time.perf_counter() - start)
        time.sleep(10 * PAUSE_S)

        start = time.perf_counter()
        share_out(count, cycle)
        wait_until(is_torn_down, "the teardown", 600)
        rate = count / (time.perf_counter() - start)

    return [
        Row(
            measure=f"Create, command, delete: {count:,}",
            dsec=f"{rate:.0f}/s, {cycles}",
            peer=f"runc run {runc_rate:.0f}/s, {runc_runs}",
            result=f"{rate / runc_rate:.1f}x the rate",
            target="4x; aim 200/s",
            met=rate >= 4 * runc_rate,
            figures={
                "dsec": {"per_s": rate, **cycles.figures()},
                "peer": {"per_s": runc_rate, **runc_runs.figures()},
                "ratio": rate / runc_rate,
                "aim_met": rate >= 200,
            },
        )
    ]


def command(scale: Scale) -> list[Row]:
    fresh, beside, in_shell, host, runc = (Samples() for _ in range(5))
    with (
        running_server() as server,
        peers_of(server) as peers,
        peers.runc_container() as container,
        Api(server) as api,
    ):
        sandbox = api.create_and_echo()
        with_shell = api.create_and_echo()
        api.echo(with_shell, shell="bench")
        for _ in range(scale.of(200)):
            peers.runc_exec(container, runc.take)
            time.sleep(PAUSE_S)
            for _ in range(10):
                # Each follows a pause, or the host would be charged for what dsec does after
                # it has answered.
                api.echo(sandbox, timer=fresh.take)
                time.sleep(PAUSE_S / 10)
                peers.host(host.take)
                time.sleep(PAUSE_S / 10)
                api.echo(with_shell, timer=beside.take)
                time.sleep(PAUSE_S / 10)
                api.echo(with_shell, shell="bench", timer=in_shell.take)
                time.sleep(PAUSE_S / 10)

    extra_ms = fresh.p50 - host.p50
    return [
        Row(
            measure="Command",
            dsec=str(fresh),
            peer=f"host {host}",
            result=f"{extra_ms:+.2f} ms",
            target="+1 ms",
            met=extra_ms <= 1,
            figures={"dsec": fresh.figures(), "peer": host.figures(), "extra_ms": extra_ms},
        ),
        compared("Command", fresh, "runc exec", runc, times_faster=5),
        compared("Command beside another process", beside, "host", host),
        compared("Command in a persistent shell", in_shell, "host", host),
    ]
