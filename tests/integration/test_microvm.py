"""What a microVM has beyond the conformance suite: templates, pauses, forks and failures."""

import hashlib
import os
import signal
import time

import pytest
from harness import Client, host, wait_until
from harness.vms import QEMU, folder_of, memory_kib, monitors, vm_config, vm_folders

COUNTER = "n=0; while :; do n=$((n + 1)); echo $n > /dev/shm/n; sleep 0.1; done &> /dev/null &"


def create(server, image="base", **fields):
    """A microVM, with its QEMU's pid as `monitor`."""
    before = monitors(server)
    sandbox = server.create(image, backend="microvm", **fields)
    (sandbox.monitor,) = monitors(server) - before
    return sandbox


@pytest.fixture
def vm(microvm_server):
    return create(microvm_server)


def count_of(sandbox):
    return int(sandbox.output("until grep . /dev/shm/n; do :; done"))


def test_it_has_a_kernel_of_its_own_and_says_how_it_runs(microvm_server):
    sandbox = microvm_server.create(isolation="kernel")
    assert (sandbox.created["backend"], sandbox.created["isolation"]) == ("microvm", "kernel")
    assert sandbox.output("uname -r").strip().endswith("cloud-amd64")
    sandbox.output("mount -t tmpfs none /mnt && mkdir /mnt/a && unshare -n true")
    doctor = microvm_server.cli("doctor", "--state-dir", microvm_server.state_dir).stdout
    assert ("VMs are emulated" in doctor) == sandbox.created["emulated"], doctor


def test_its_kernel_can_patch_itself_while_another_cpu_runs(vm):
    """Each of these writes makes the kernel rewrite its own code."""
    script = """
        for n in 1 2; do while :; do cat /proc/self/stat >/dev/null; done & done
        while ((SECONDS < 8)); do
          for name in sched_schedstats timer_migration; do
            echo $((n % 2)) >/proc/sys/kernel/$name || exit
          done
          ((n++))
        done
        kill %1 %2
    """
    assert vm.run(script)["exit_code"] == 0


def test_its_card_stays_down_until_it_has_a_network(vm):
    assert vm.output("cd /sys/class/net/eth0; cat operstate mtu") == "down\n65520\n"
    assert vm.output("tail -n +2 /proc/net/route") == ""


def test_qemu_is_confined_and_cannot_write_its_template(microvm_server, vm):
    status = host.status(vm.monitor)
    assert int(status["Uid"].split()[0]) > 100_000
    assert (status["CapEff"], status["CapBnd"]) == ("0" * 16, "0" * 16)
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    for kind in ("user", "pid", "net", "mnt", "ipc"):
        assert os.readlink(f"/proc/{vm.monitor}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert not os.path.exists(f"/proc/{vm.monitor}/root{microvm_server.state_dir}")

    template = folder_of(microvm_server, vm.monitor) / "memory"
    assert (template.stat().st_uid, template.stat().st_mode & 0o777) == (0, 0o400)
    maps = [
        line for line in host.read(f"/proc/{vm.monitor}/maps").splitlines() if "/memory" in line
    ]
    maps = [line for line in maps if line.endswith("/memory")]
    assert maps and all(line.split()[1] == "rw-p" for line in maps)
    changed = template.stat().st_mtime_ns
    vm.output("head -c 50M /dev/zero > /dev/shm/f; rm /dev/shm/f")
    assert template.stat().st_mtime_ns == changed


def test_clones_share_memory_and_nothing_else(microvm_server, vm):
    other = create(microvm_server, env={"WHO": "other"})
    memory = memory_kib(other.monitor)
    assert memory["Shared_Clean"] + memory["Shared_Dirty"] > 1024
    probe = "head -c 16 /dev/urandom | md5sum; cat /proc/sys/kernel/random/boot_id"
    assert not set(vm.output(probe).splitlines()) & set(other.output(probe).splitlines())
    vm.output("echo mine | tee /etc/mark /dev/shm/mark")
    assert other.output("ls /etc/mark /dev/shm/mark; echo $WHO") == "other\n"
    assert vm.output("echo [$WHO]") == "[]\n"


def test_the_clock_is_right_after_a_restore(vm):
    vm.pause()
    paused_at = time.time()
    wait_until(lambda: time.time() > paused_at + 4, "the guest's clock to fall behind")
    before = time.time()
    assert before - 3 < float(vm.output("date +%s.%N")) < time.time() + 1


@pytest.mark.parametrize("dax", [False, True])
def test_layers_are_stacked(microvm_server, tmp_path, dax):
    for number in range(10):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "top").write_text(str(number))
        (folder / f"own-{number}").write_bytes(os.urandom(300_000))
        microvm_server.import_layer(folder, f"part-{number}", at="/tmp/parts")
    sandbox = create(microvm_server, layers=[f"part-{number}" for number in range(10)], dax=dax)
    assert sandbox.output("cat /tmp/parts/top; stat -c %a /tmp") == "91777\n"
    assert sandbox.read("/tmp/parts/own-3") == (tmp_path / "3/own-3").read_bytes()
    assert ("pmem0p1\n" in sandbox.output("cat /proc/partitions")) == dax


def test_a_pause_ends_the_process_and_keeps_everything(microvm_server, vm):
    vm.output("V=kept; cd /etc", shell="a")
    vm.output(COUNTER)
    waiting = vm.begin("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done; echo done")
    vm.wait_for("test -e /tmp/began")
    count = count_of(vm)
    assert vm.pause()["reclaimed_bytes"] > 1 << 20
    assert not host.is_alive(vm.monitor) and not monitors(microvm_server)
    assert vm.output("echo $V; pwd; touch /tmp/go", shell="a") == "kept\n/etc\n"
    assert Client.receive(waiting).expect(200).json()["stdout"] == "done\n"
    wait_until(lambda: count_of(vm) > count, "the counter to go on")


def test_a_timeout_stands_still_in_a_pause(vm):
    waiting = vm.begin("touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.1; done", timeout_s=12)
    vm.wait_for("test -e /tmp/began")
    vm.pause()
    paused_at = time.monotonic()
    wait_until(lambda: time.monotonic() > paused_at + 12, "the timeout to pass")
    vm.output("touch /tmp/go")
    assert Client.receive(waiting).expect(200).json()["outcome"] == "exited"
    assert vm.run("sleep 600", timeout_s=1)["outcome"] == "timed_out"


def test_pauses_lose_no_write_and_no_byte_of_a_stream(vm):
    process = vm.start("exec seq 1000000000", keep_output=True)
    for cycle in range(5):
        vm.output(f"echo {cycle} | tee -a /root/log >> /dev/shm/log")
        vm.pause()
    assert vm.output("cat /root/log /dev/shm/log") == "0\n1\n2\n3\n4\n" * 2
    received = b""
    for event in vm.events(process):
        received += event["data"]
        if len(received) % 7 == 0:
            vm.pause()
            vm.resume()
        if len(received) > 1 << 20:
            break
    numbers = [int(line) for line in received.split()[1:-1]]
    assert numbers == list(range(numbers[0], numbers[0] + len(numbers)))


@pytest.mark.parametrize("paused", [False, True])
def test_a_fork_carries_memory_and_processes(microvm_server, vm, paused):
    vm.output("V=before; echo parent > /root/f", shell="a")
    vm.output(COUNTER)
    count = count_of(vm)
    if paused:
        vm.pause()
    answer = microvm_server.post(f"{vm.route}/fork", {"count": 2}).expect(201).json()
    assert answer["carried"] == "memory"
    assert vm.state() == ("paused" if paused else "running")
    first, second = (type(vm)(microvm_server, fork) for fork in answer["sandboxes"])
    vm.delete()
    first.output("V=changed; echo first > /root/f", shell="a")
    assert second.output("echo $V; cat /root/f", shell="a") == "before\nparent\n"
    wait_until(lambda: count_of(first) > count, "the counter to go on")
    random = "head -c 16 /dev/urandom | md5sum"
    assert first.output(random) != second.output(random)


def test_a_rollback_brings_back_processes(vm):
    vm.output("V=early", shell="a")
    vm.checkpoint("early")
    vm.output("V=late; touch /late", shell="a")
    assert vm.rollback("early")["carried"] == "memory"
    assert vm.output("echo $V; test ! -e /late", shell="a") == "early\n"


def test_a_snapshot_is_the_image_that_a_container_would_give(microvm_server, vm):
    changes = """set -e; mkdir -p /w/answers; cd /w; echo x > answers/key; echo ls > ~/.bash_history
        seq 200000 > large; ln large linked; ln -s large link; truncate -s 1G holes; echo e >> holes
        : > empty; mkfifo fifo; chown user:user empty; chmod 4750 empty
        rm /etc/issue; rm -r /etc/skel; mkdir /etc/skel
        python3 -c "import os; os.rename('/etc/apt', 'apt'); os.setxattr('large', 'user.k', b'v')"
    """
    listing = """cd /; find w etc root -printf '%p %y %m %u %n %l\\n' | sort; md5sum w/large
        tail -c 2 w/holes; python3 -c "import os; print(os.getxattr('w/large', 'user.k'))"
    """
    seen = []
    for name, sandbox in (("of-vm", vm), ("of-container", microvm_server.create())):
        sandbox.output(changes)
        sandbox.pause()
        sandbox.snapshot(name, exclude=["/w/answers"])
        assert sandbox.state() == "paused" and not monitors(microvm_server)
        seen.append(microvm_server.create(name).output(listing))
    assert seen[0] == seen[1]
    assert "w/apt/apt.conf.d" in seen[0] and "answers" not in seen[0] and "_history" not in seen[0]
    assert vm.output("cat /w/answers/key") == "x\n"


def test_a_large_file_goes_in_and_out(vm):
    content = os.urandom(8 << 20)
    vm.write("/tmp/f", content)
    assert vm.output("md5sum < /tmp/f").split()[0] == hashlib.md5(content).hexdigest()
    assert vm.read("/tmp/f") == content


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo 1 > /proc/sys/kernel/sysrq; echo c > /proc/sysrq-trigger", "guest_halted"),
        ("python3 -c 'import ctypes; ctypes.CDLL(None).reboot(0x1234567)'", "guest_unresponsive"),
        ("echo 1 > /sys/fs/cgroup/agent/cgroup.freeze", "guest_unresponsive"),
    ],
)
def test_a_guest_that_ends_itself_is_to_blame(microvm_server, vm, command, reason):
    error = vm.try_run(command).error(410, "sandbox_stopped")
    assert vm.describe()["stop_reason"] == error["stop_reason"] == reason
    assert ("Kernel panic" in str(vm.describe()["warnings"])) == (reason == "guest_halted")
    wait_until(
        lambda: not vm_folders(microvm_server) and not monitors(microvm_server), "the teardown"
    )


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_qemu_is_a_platform_fault(microvm_server, vm, number):
    waiting = vm.begin("touch /tmp/began; sleep 600")
    vm.wait_for("test -e /tmp/began")
    os.kill(vm.monitor, number)
    error = Client.receive(waiting).error(410, "sandbox_lost", fault="platform")
    assert (error["stop_reason"], error["executed"]) == ("crashed", "unknown")
    wait_until(lambda: not vm_folders(microvm_server), "the teardown")


def test_the_end_of_an_idle_vm_is_noticed(microvm_server, vm):
    os.kill(vm.monitor, signal.SIGKILL)
    wait_until(lambda: not vm_folders(microvm_server), "the teardown")
    assert vm.state() == "lost"


def test_the_console_is_readable_and_a_screen_is_refused(microvm_server, vm):
    vm.output("echo on-the-console > /dev/ttyS0")
    wait_until(
        lambda: b"on-the-console" in microvm_server.get(f"{vm.route}/console").body, "the text"
    )
    microvm_server.get(f"{vm.route}/screenshot").error(400, "invalid_request", "fullvm")


def test_vms_survive_the_server(start_server):
    server = start_server(vm_config(accelerator='"emulate"'))
    running, paused, doomed = (create(server) for _ in range(3))
    for sandbox in (running, paused):
        sandbox.output("V=kept", shell="a")
    running.checkpoint("early")
    paused.pause()
    command = "echo ran >> /tmp/runs; until [ -e /tmp/go ]; do sleep 0.1; done; cat /tmp/runs"
    connection = running.begin(command, step="1")
    running.wait_for("test -e /tmp/runs")
    # The server dies with half a request on the line.
    flood = server.send("PUT", f"{running.route}/files?path=/tmp/f", iter([b"x" * (4 << 20)]))
    server.kill()
    connection.close()
    flood.close()
    os.kill(doomed.monitor, signal.SIGKILL)
    server.start()

    running.output("touch /tmp/go")
    assert running.output(command, step="1") == "ran\n"
    assert (paused.state(), doomed.state()) == ("paused", "lost")
    assert paused.output("echo $V", shell="a") == "kept\n"
    running.rollback("early")
    assert running.output("echo $V; test ! -e /tmp/runs", shell="a") == "kept\n"
    wait_until(lambda: len(vm_folders(server)) == len(monitors(server)) == 2, "the teardowns")


def test_a_hung_boot_ends_and_leaks_nothing(start_server):
    server = start_server(vm_config(accelerator='"emulate"', boot_timeout_s=1))
    answer = server.post("/v1/sandboxes", {"image": "base", "backend": "microvm"})
    answer.error(500, "internal", "vm.boot_timeout_s", fault="platform")
    assert not vm_folders(server) and not monitors(server)


def test_without_qemu_a_vm_is_refused_and_containers_work(start_server):
    server = start_server(vm_config(qemu=f'"{QEMU}-missing"'))
    answer = server.post("/v1/sandboxes", {"image": "base", "isolation": "kernel"})
    assert "apt-get install qemu-system-x86" in answer.json()["error"]["message"]
    assert answer.json()["error"]["code"] == "unsupported"
    assert server.create(isolation="process").created["backend"] == "container"
    doctor = server.cli("doctor", "--config", server.config_path)
    assert doctor.returncode == 0 and f"{QEMU}-missing" in doctor.stdout


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"backend": "container", "isolation": "kernel"}, "does not give"),
        ({"dax": True}, '"dax"'),
        ({"backend": "microvm", "firmware": "uefi"}, '"firmware"'),
        ({"backend": "microvm", "agent": False}, '"agent"'),
        ({"backend": "fullvm", "layers": ["base"]}, '"layers"'),
        ({"isolation": "machine"}, "boots a disk"),
        ({"backend": "microvm", "memory_limit_mb": 16_000_000}, "memory_limit_mb"),
    ],
)
def test_fields_that_do_not_fit_are_refused(server, fields, naming):
    server.post("/v1/sandboxes", {"image": "base", **fields}).error(400, "invalid_request", naming)


def test_a_key_keeps_its_backend(server):
    server.create(key="one-backend")
    answer = server.post(
        "/v1/sandboxes", {"image": "base", "key": "one-backend", "isolation": "kernel"}
    )
    answer.error(409, "key_conflict", "backend")
