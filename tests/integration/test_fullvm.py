"""Full VMs: disks, firmware, the agent's installation, and guests that have none."""

import struct
import subprocess

import pytest
from harness import wait_until
from harness.vms import monitors, vm_folders

# A boot sector that says "up" on the serial port, and then sends there each byte that comes from
# that port or from the keyboard.
ECHO_SECTOR = bytes.fromhex(
    "baf803 b075 ee b070 ee"  # mov dx, 0x3f8; out "u"; out "p"
    "fb f4"  # wait: sti; hlt
    "b2fd ec b2f8 a801 7402 ec ee"  # if the port has a byte: in, out
    "b401 cd16 74ed"  # if no key: wait
    "b400 cd16 ee ebe6"  # take the key; out; wait
).ljust(510, b"\0") + bytes.fromhex("55aa")

READ_TABLET = """import glob, struct
devices = glob.glob("/sys/class/input/event*")
device, = (each for each in devices if "Tablet" in open(each + "/device/name").read())
with open("/dev/input/" + device.split("/")[-1], "rb", buffering=0) as events:
    print("ready", flush=True)
    seen = {}
    while seen.get((1, 0x111)) != 0:
        kind, code, value = struct.unpack("16xHHi", events.read(24))
        seen[kind, code] = value
print(seen[3, 0], seen[3, 1])
"""


def qemu_img(*arguments):
    subprocess.run(["qemu-img", *map(str, arguments)], check=True, capture_output=True, timeout=300)


def console(sandbox):
    return sandbox.client.get(f"{sandbox.route}/console").expect(200).json()["output"]


def send(sandbox, device, **body):
    return sandbox.client.post(f"{sandbox.route}/{device}", body)


def screen_size(sandbox):
    png = sandbox.client.get(f"{sandbox.route}/screenshot").expect(200).body
    assert png.startswith(b"\x89PNG")
    return struct.unpack_from(">II", png, 16)


@pytest.fixture
def vm(vm_server):
    return vm_server.create("debian", backend="fullvm")


@pytest.fixture
def echo_disk(tmp_path):
    path = tmp_path / "echo.raw"
    path.write_bytes(ECHO_SECTOR.ljust(1 << 20, b"\0"))
    return path


@pytest.fixture
def bare_vm(microvm_server, echo_disk):
    """A guest that is not Linux, from a compressed qcow2 file."""
    packed = echo_disk.with_suffix(".qcow2")
    qemu_img("convert", "-c", "-f", "raw", "-O", "qcow2", echo_disk, packed)
    assert microvm_server.import_image(packed, "echo")["kind"] == "disk"
    sandbox = microvm_server.create("echo", isolation="machine", memory_limit_mb=64)
    wait_until(lambda: console(sandbox).endswith("up"), "the boot sector")
    return sandbox


def test_it_runs_its_own_system_on_a_disk_of_its_own(vm_server, vm):
    assert vm.created["agent"] and not vm.created["warnings"]
    assert vm.output("cat /proc/1/comm; test ! -e /sys/firmware/efi") == "systemd\n"
    vm.output("echo mine > /etc/mark; systemd-run --quiet --unit=probe sleep 600")
    vm.pause()
    assert not monitors(vm_server)
    (fork,) = vm.fork()
    assert fork.output("cat /etc/mark; systemctl is-active probe") == "mine\nactive\n"
    vm_server.create("debian", backend="fullvm").output("test ! -e /etc/mark")


def test_a_snapshot_is_a_disk_that_boots_through_uefi_too(vm_server, vm):
    vm.output("echo kept > /etc/mark")
    refused = vm_server.post(f"{vm.route}/snapshot", {"name": "marked", "exclude": ["/etc/mark"]})
    refused.error(400, "invalid_request", "leave nothing out")
    taken = vm.snapshot("marked")
    assert taken["size_bytes"] < 100 << 20 and "history" in taken["warnings"][0]
    vm.delete()
    copy = vm_server.create("marked", backend="fullvm", firmware="uefi", cpu_cores_limit=1)
    assert copy.output("cat /etc/mark; test -d /sys/firmware/efi") == "kept\n"


def test_the_mouse_lands_on_its_pixel(vm):
    width, height = screen_size(vm)
    vm.write("/tmp/tablet.py", READ_TABLET.encode())
    events = vm.events(vm.start("python3 /tmp/tablet.py", keep_output=True))
    assert next(events)["data"].startswith(b"ready")
    send(vm, "mouse", x=width, y=0).error(400, "invalid_request", f"{width} by {height}")
    send(vm, "mouse", x=100, y=height - 1, button="right").expect(204)
    x, y = map(int, b"".join(event["data"] for event in events).split())
    assert (x * width // 0x8000, y * height // 0x8000) == (100, height - 1)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("echo c > /proc/sysrq-trigger", "guest_halted"),
        # A slow shutdown is overtaken by the wait for its agent.
        ("trap '' TERM; systemctl reboot; sleep 600", "guest_"),
        ("pkill -9 dsec-agent; sleep 60", "guest_unresponsive"),
    ],
)
def test_a_guest_that_ends_itself_is_to_blame(vm_server, vm, command, reason):
    assert vm.try_run(command).error(410, "sandbox_stopped")["stop_reason"].startswith(reason)
    wait_until(lambda: not vm_folders(vm_server) and not monitors(vm_server), "the teardown")


def test_a_guest_with_no_agent_has_its_console_and_keyboard(bare_vm):
    assert not bare_vm.created["agent"] and "no agent" in bare_vm.created["warnings"][0]
    bare_vm.try_run("true").error(400, "invalid_request", "no agent")
    for _ in range(2):
        send(bare_vm, "keyboard", text="Hi, ~1!", step="typed").expect(204)
    send(bare_vm, "keyboard", keys=["shift+a", "enter"]).expect(204)
    wait_until(lambda: console(bare_vm).endswith("upHi, ~1!A\r"), "the keys")
    bare_vm.pause()
    send(bare_vm, "console", input="serial").expect(204)
    wait_until(lambda: console(bare_vm).endswith("A\rserial"), "the input")
    (fork,) = bare_vm.fork()
    send(fork, "keyboard", text="fork").expect(204)
    wait_until(lambda: console(fork).endswith("serialfork"), "the fork's keys")
    assert console(bare_vm).endswith("serial")
    assert [entry["request"] for entry in bare_vm.trajectory("keyboard", "console")] == [
        {"text": "Hi, ~1!"},
        {"keys": ["shift+a", "enter"]},
        {"input": "serial"},
    ]
    send(bare_vm, "keyboard", text="é").error(400, "invalid_request", "ASCII")
    send(bare_vm, "keyboard", keys=['a"}']).error(400, "invalid_request", "unknown")
    send(bare_vm, "keyboard").error(400, "invalid_request", "either")


def test_vnc_needs_the_key_and_shows_the_screen(microvm_server, bare_vm):
    def upgrade(key):
        connection = microvm_server.connect()
        head = f"GET {bare_vm.route}/vnc HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\n"
        connection.sendall(f"{head}Connection: Upgrade\r\nUpgrade: rfb\r\n\r\n".encode())
        with connection:
            stream = connection.makefile("rwb")
        return stream, b"".join(iter(stream.readline, b"\r\n"))

    def answer(stream, message, size):
        stream.write(message)
        stream.flush()
        return stream.read(size)

    stream, head = upgrade("wrong")
    stream.close()
    assert head.startswith(b"HTTP/1.1 401")
    stream, head = upgrade(microvm_server.api_key)
    with stream:
        assert head.startswith(b"HTTP/1.1 101") and stream.read(12) == b"RFB 003.008\n"
        assert answer(stream, b"RFB 003.008\n", 2) == b"\1\1"
        assert answer(stream, b"\1", 4) == bytes(4)
        *size, name_length = struct.unpack(">HH16xI", answer(stream, b"\1", 24))
        assert stream.read(name_length) and min(size) >= 400
        answer(stream, struct.pack(">BBxxIBBxxI", 4, 1, ord("v"), 4, 0, ord("v")), 0)
        wait_until(lambda: console(bare_vm).endswith("upv"), "the viewer's key")
        bare_vm.delete()
        assert stream.read() == b""


def test_a_disk_cannot_name_a_file_of_the_host(server, echo_disk, tmp_path):
    refusals = {
        "backing file": ("-f", "qcow2", "-F", "raw", "-b", echo_disk),
        "another file": ("-f", "qcow2", "-o", f"data_file={tmp_path}/data"),
        "neither qcow2 nor raw": ("-f", "vmdk", "-o", "subformat=monolithicFlat"),
    }
    for number, (naming, options) in enumerate(refusals.items()):
        path = tmp_path / f"disk-{number}"
        qemu_img("create", *options, path, "1M")
        path.write_bytes(path.read_bytes().ljust(512, b"\0"))
        error = server.last_event("/v1/images", source=str(path), name="refused")["error"]
        assert error["code"] == "invalid_request" and naming in error["message"], error


def test_a_disk_that_was_cut_short_is_refused(server, echo_disk, tmp_path):
    partition = struct.pack("<4xB3xII", 0x83, 1, 2047)
    content = ECHO_SECTOR[:446] + partition + ECHO_SECTOR[462:] + b"x" * 2047 * 512
    echo_disk.write_bytes(content)
    qemu_img("convert", "-f", "raw", "-O", "qcow2", echo_disk, tmp_path / "disk.qcow2")
    for path in (echo_disk, tmp_path / "disk.qcow2"):
        server.import_image(path, path.name)
        path.write_bytes(path.read_bytes()[: -1 << 17])
        error = server.last_event("/v1/images", source=str(path), name="refused")["error"]
        assert "ends before its data" in error["message"], error


def test_a_disk_is_for_a_full_vm_alone(server, echo_disk):
    server.import_image(echo_disk, "echo")
    server.post("/v1/sandboxes", {"image": "echo"}).error(400, "invalid_request", "fullvm")
    call = {"image": "echo", "language": "bash", "code": "true"}
    server.post("/v1/fncalls", call).error(400, "invalid_request", "is a disk")


def test_a_damaged_disk_is_the_callers_fault(microvm_server, tmp_path):
    path = tmp_path / "damaged.qcow2"
    qemu_img("create", "-f", "qcow2", path, "1M")
    with path.open("r+b") as disk:
        disk.seek(48)  # The place of the table of reference counts.
        disk.write(b"\xff" * 8)
    microvm_server.import_image(path, "damaged")
    answer = microvm_server.post("/v1/sandboxes", {"image": "damaged", "backend": "fullvm"})
    answer.error(400, "invalid_request", "table")
    assert not vm_folders(microvm_server)
