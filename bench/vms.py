"""What VMs cost, beside a cold boot and beside each other."""

import contextlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.harness import Sandbox, Server, host, wait_until
from tests.harness.debian_disk import cached_disk
from tests.harness.vms import memory_kib, monitors, vm_config, vm_folders

from .report import Row, compared
from .setting import Scale, running_server
from .timing import Samples

MIB = 1 << 20


def microvm(server: Server, **fields: Any) -> Sandbox:
    return server.create(backend="microvm", **fields)


def label(sandbox: Sandbox) -> str:
    return " (emulated)" if sandbox.created["emulated"] else ""


def clear(server: Server) -> None:
    for sandbox in server.sandboxes():
        server.delete(f"/v1/sandboxes/{sandbox['id']}").expect(204)
    wait_until(lambda: not vm_folders(server), "the teardown")


@contextlib.contextmanager
def vm_server() -> Iterator[Server]:
    with running_server(vm_config()) as server:
        microvm(server)
        clear(server)
        yield server


def private_mib(pid: int) -> float:
    """Anonymous memory, and the page tables that map it and the template."""
    return (memory_kib(pid)["Anonymous"] + int(host.status(pid)["VmPTE"].split()[0])) / 1024


def create(scale: Scale) -> list[Row]:
    restored, new_image, cold = Samples(), Samples(), Samples()
    with vm_server() as server:
        for number in range(scale.of(3)):
            # A template holds its workdir, so each of these mounts the image anew.
            with new_image.take():
                sandbox = microvm(server, workdir=f"/{number}")
            clear(server)
        for _ in range(scale.of(20)):
            with restored.take():
                microvm(server)
            clear(server)
        for _ in range(scale.of(3)):
            server.restart()  # It forgets its templates.
            microvm(server, memory_limit_mb=16)  # The kernel's files are made here, untimed.
            clear(server)
            cold.add(time_boot(server))
    what = f"microVM create{label(sandbox)}"
    return [
        compared(what, restored, "Cold boot", cold, times_faster=10),
        compared("The same, the first of its image", new_image, "Cold boot", cold),
    ]


def time_boot(server: Server) -> float:
    """The seconds from a create to its guest's first answer, when there is no template.

    The base template's `devices` file is made at that answer. Mounting the image is not counted.
    """
    before = set(server.state_dir.glob("vms/templates/*/devices"))
    began = time.perf_counter()
    connection = server.send("POST", "/v1/sandboxes", {"image": "base", "backend": "microvm"})
    wait_until(lambda: set(server.state_dir.glob("vms/templates/*/devices")) - before, "the boot")
    seconds = time.perf_counter() - began
    server.receive(connection).expect(201)
    clear(server)
    return seconds


def density(scale: Scale) -> list[Row]:
    count = scale.of(100)
    with vm_server() as server:
        sandboxes = [microvm(server) for _ in range(count)]
        time.sleep(5)
        idle = sorted(private_mib(pid) for pid in monitors(server))
        for sandbox in sandboxes:
            sandbox.output("true")
        used = sorted(private_mib(pid) for pid in monitors(server))
        assert len(idle) == len(used) == count
    return [
        Row(
            measure=f"Private memory of each of {count} idle microVMs{label(sandboxes[0])}",
            dsec=f"{idle[count // 2]:.1f} MiB, at most {idle[-1]:.1f}",
            result=f"{used[count // 2]:.1f} MiB after a command",
            target="25 MiB",
            met=idle[-1] <= 25,
            figures={"idle_mib": idle, "after_command_mib": used},
        )
    ]


def cached_mib(paths: list[Path]) -> float:
    sizes = subprocess.check_output(["fincore", "-b", "-n", "-o", "RES", *paths], text=True)
    return sum(map(int, sizes.split())) / MIB


def shared_reads(scale: Scale) -> list[Row]:
    count, size = scale.of(10), 200_000_000
    used: dict[bool, float] = {}
    with vm_server() as server, tempfile.TemporaryDirectory() as folder:
        Path(folder, "data").write_bytes(os.urandom(size))
        before = set(server.state_dir.glob("images/layers/*/*"))
        server.import_layer(folder, "data", at="/data")
        layer = list(set(server.state_dir.glob("images/layers/*/*")) - before)
        for dax in (False, True):
            sandboxes = [microvm(server, layers=["data"], dax=dax) for _ in range(count)]
            for sandbox in sandboxes:
                assert sandbox.output("cat /data/data | wc -c") == f"{size}\n"
            used[dax] = sum(map(private_mib, monitors(server))) + cached_mib(layer)
            clear(server)
    saved = 1 - used[True] / used[False]
    return [
        Row(
            measure=f"Host memory of {count} microVMs that read 200 MB{label(sandboxes[0])}",
            dsec=f"DAX {used[True]:,.0f} MiB",
            peer=f"virtio-blk {used[False]:,.0f} MiB",
            result=f"{saved:.0%} less",
            target="40% less",
            met=saved >= 0.4,
            figures={"dax_mib": used[True], "blk_mib": used[False]},
        )
    ]


def pauses(scale: Scale) -> list[Row]:
    count = scale.of(100)
    pausing, resuming = Samples(), Samples()
    with vm_server() as server:
        sandbox = microvm(server)
        for cycle in range(count):
            sandbox.output(f"echo {cycle} >> /root/log; echo {cycle} >> /dev/shm/log")
            with pausing.take():
                sandbox.pause()
            processes = len(monitors(server))
            (folder,) = vm_folders(server)
            resident = cached_mib([folder / name for name in ("pages", "devices", "disk")])
            with resuming.take():
                sandbox.resume()
        expected = "".join(f"{cycle}\n" for cycle in range(count))
        kept = [sandbox.output(f"cat {path}") == expected for path in ("/root/log", "/dev/shm/log")]
    return [
        Row(
            measure="A paused microVM",
            dsec=f"{processes} processes, {resident:.1f} MiB cached",
            target="None",
            met=processes == 0 and resident == 0,
            figures={"processes": processes, "cached_mib": resident},
        ),
        Row(
            measure=f"{count} pauses and resumes, with writes between{label(sandbox)}",
            dsec=f"Pause {pausing}; resume {resuming}",
            result="Every write kept" if all(kept) else "Writes were lost",
            target="Every write kept",
            met=all(kept),
            figures={"pause": pausing.figures(), "resume": resuming.figures(), "kept": kept},
        ),
    ]


def costs(scale: Scale) -> list[Row]:
    """The same few things on each backend that has sandboxes."""
    rows = []
    with vm_server() as server:
        server.import_image(cached_disk(), "debian")
        for backend in ("container", "microvm", "fullvm"):
            image = "debian" if backend == "fullvm" else "base"
            times = {name: Samples() for name in ("first", "create", "echo", "python", "fork")}
            with times["first"].take():
                server.create(image, backend=backend, workdir="/tmp")
            for _ in range(scale.of(5)):
                clear(server)
                with times["create"].take():
                    sandbox = server.create(image, backend=backend, workdir="/tmp")
            idle = sum(map(private_mib, monitors(server)))
            for _ in range(scale.of(10)):
                with times["echo"].take():
                    sandbox.output("echo hi")
                with times["python"].take():
                    sandbox.output("python3 -c pass")
            for _ in range(scale.of(3)):
                with times["fork"].take():
                    sandbox.fork()
            medians = ", ".join(f"{name} {each.p50:,.0f}" for name, each in times.items())
            rows.append(
                Row(
                    measure=f"Medians of a {backend}{label(sandbox)}, in ms",
                    dsec=medians,
                    result=f"{idle:.0f} MiB idle" if idle else "",
                    figures={name: each.figures() for name, each in times.items()},
                )
            )
    return rows
