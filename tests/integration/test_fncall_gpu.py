"""GPU FnCalls, on a CDI spec whose devices are copies of /dev/zero and /dev/full."""

import json
import subprocess

import pytest
from harness import wait_until
from harness.fncalls import call, held_call, output, try_call

LIBRARIES = "/opt/driver/lib"


def device(name, host_path):
    nodes = [{"path": f"/dev/gpu{name}", "hostPath": host_path}]
    return {"name": name, "containerEdits": {"deviceNodes": nodes, "env": [f"GPU={name}"]}}


@pytest.fixture
def gpu_server(start_server, tmp_path):
    library = tmp_path / "libdriver.so.1.2"
    build = ["gcc", "-shared", "-Wl,-soname,libdriver.so.1", "-o", library, "-xc", "-"]
    subprocess.run(build, input=b"int answer(void) { return 42; }", check=True)
    hook = tmp_path / "hook"
    hook.write_text(f"#!/bin/sh\ntouch {tmp_path}/hook-ran")
    hook.chmod(0o755)
    hooks = [
        ["create-symlinks", "--link", f"libdriver.so.1::{LIBRARIES}/libdriver.so"],
        ["update-ldcache", "--folder", LIBRARIES],
    ]
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "test.example/gpu",
        "devices": [device("0", "/dev/zero"), device("1", "/dev/full"), device("all", "/dev/null")],
        "containerEdits": {
            "deviceNodes": [{"path": "/dev/gpus/control", "type": "c", "major": 1, "minor": 3}],
            "mounts": [{"hostPath": str(library), "containerPath": f"{LIBRARIES}/{library.name}"}],
            "hooks": [
                {"hookName": "createContainer", "path": str(hook), "args": ["hook", *arguments]}
                for arguments in hooks
            ],
        },
    }
    (tmp_path / "gpus.json").write_text(json.dumps(spec, indent="\t"))
    (tmp_path / "broken.yaml").write_text("kind: [")
    yield start_server(f"""
        [fncall]
        cdi_dirs = ["{tmp_path}"]
        max_gpu_sharers = 2
        [fncall.languages.probe]
        file = "unused"
        compile = ["sh", "-c", "ls /dev | grep gpu > seen; true"]
        artefacts = ["seen"]
        run = ["sh", "-c", "cat seen; echo -; ls /dev | grep gpu"]
    """)
    assert not (tmp_path / "hook-ran").exists()


def is_free(server, gpu, name=None):
    answer = try_call(server, "", "bash", gpu=gpu, gpu_device=name, wait_s=0)
    return answer.status == 200 or not answer.error(503, "no_capacity", "GPU", fault="platform")


def test_a_call_gets_its_own_device_and_the_driver(gpu_server):
    code = f"""
import ctypes, fcntl, glob, os
print(os.environ["GPU"], sorted(glob.glob("/dev/gpu*")), os.stat("/dev/gpu1").st_rdev & 255)
print(ctypes.CDLL("libdriver.so.1").answer(), os.path.realpath("{LIBRARIES}/libdriver.so"))
print(os.statvfs("{LIBRARIES}/libdriver.so").f_flag & os.ST_RDONLY, end=" ")
print(os.write(os.open("/dev/gpus/control", os.O_WRONLY), b"x"))
print(os.ttyname(os.openpty()[1]), os.listdir("/dev/shm"))"""
    result = call(gpu_server, code, gpu=True, gpu_device="1")
    assert result["stdout"].splitlines() == [
        "1 ['/dev/gpu1', '/dev/gpus'] 7",
        f"42 {LIBRARIES}/libdriver.so.1.2",
        "1 1",
        "/dev/pts/0 []",
    ], result
    assert result["gpu_device"] == "test.example/gpu=1"
    # The compiler has no device.
    assert output(gpu_server, "", "probe", gpu="shared") == "-\ngpu0\ngpus\n"
    assert output(gpu_server, "ls /dev/gpu* /opt/driver; true", "bash", gpu=False) == ""

    try_call(gpu_server, "", gpu=True, gpu_device="all").error(400, "invalid_request", "gpu=0")
    report = gpu_server.cli("doctor", "--config", gpu_server.config_path).stdout
    assert "test.example/gpu=0, test.example/gpu=1; left out" in report


def test_only_a_call_with_a_gpu_may_send_a_drivers_requests(gpu_server):
    code = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
for request in 0xC020462A, 0x30000001, 37, 2047:
    libc.ioctl(os.open("/dev/zero", 0), ctypes.c_ulong(request), 0)
    print(errno.errorcode[ctypes.get_errno()])"""
    assert set(output(gpu_server, code, gpu=True).split()) == {"ENOTTY"}
    assert set(output(gpu_server, code).split()) == {"ENOSYS"}


def test_a_device_is_held_alone_or_shared_within_a_bound_and_in_order(gpu_server):
    server = gpu_server
    with held_call(server, gpu=True, gpu_device="0") as alone:
        alone.running()
        assert not is_free(server, "shared", "0")
        with held_call(server, gpu="shared") as sharer:
            sharer.running()
            assert (is_free(server, "shared"), is_free(server, "exclusive")) == (True, False)
            with held_call(server, gpu="shared") as second:
                second.running()
                assert not is_free(server, "shared")
                assert output(server, "print(1)", wait_s=0) == "1\n"
                second.finish()
            with held_call(server, gpu=True, gpu_device="1") as waiting:
                wait_until(lambda: not is_free(server, "shared"), "sharers to queue behind it")
                assert not waiting.find()
                assert sharer.finish()["gpu_device"] == waiting.finish()["gpu_device"]
        pid = alone.running()
    # Its client has left, which ends it.
    output(server, "", gpu=True, gpu_device="0")
    assert pid not in server.processes()


def test_a_node_without_a_gpu_says_so(start_server):
    server = start_server("fncall.cdi_dirs = []")
    try_call(server, "", gpu=True).error(400, "invalid_request", "dsec doctor")
