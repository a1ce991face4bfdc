"""The config file and the flags of `serve`."""

import pytest
from harness import run_dsec


def serve(tmp_path, *flags):
    state = ["--state-dir", tmp_path / "state"]
    return run_dsec("serve", *state, "--listen", "127.0.0.1:0", *flags, timeout=20)


def test_defaults_and_the_node_name_come_from_the_file(start_server):
    limits = {
        "memory_limit_mb": 100,
        "cpu_cores_limit": 0.5,
        "disk_limit_mb": 200,
        "pids_limit": 30,
        "ttl_running_stop": 400,
    }
    lines = ['node = "rack-7"', "[defaults]", *(f"{key} = {n}" for key, n in limits.items())]
    server = start_server("\n".join(lines))
    created = server.create().created
    assert {key: created[key] for key in limits} == limits
    assert created["node"] == "rack-7"
    assert server.create(pids_limit=31).created["pids_limit"] == 31


def test_flags_win_over_the_file(start_server, tmp_path):
    server = start_server(f'state_dir = "{tmp_path}/unused"\nlisten = "127.0.0.2:0"', base=False)
    assert server.address[0] == "127.0.0.1"
    assert not (tmp_path / "unused").exists()


@pytest.mark.parametrize(
    ("text", "naming"),
    [
        ("lisen = 'x'", "lisen"),
        ("[admision]\nmax_queued = 1", "admision"),
        ("[admission]\nmax_sandbox = 1", "max_sandbox"),
        ("[admission]\nmax_sandboxes = 'many'", "max_sandboxes"),
        ("[admission]\nmax_sandboxes = 16001", "max_sandboxes"),
        ("[defaults]\nmemory_limit_mb = -1", "memory_limit_mb"),
        ("[container]\nwarm_pool = 257", "warm_pool"),
        ("[container]\nloop_devices = 1", "loop_devices"),
        ("defaults = 1", "defaults"),
        ("node = 'a'\nnode = ", "dsec.toml"),
    ],
)
def test_a_bad_config_is_refused_and_the_cause_named(root, tmp_path, text, naming):
    (tmp_path / "dsec.toml").write_text(text)
    done = serve(tmp_path, "--config", tmp_path / "dsec.toml")
    assert done.returncode > 0
    assert naming in done.stderr


def test_a_missing_config_file_is_named(root, tmp_path):
    done = serve(tmp_path, "--config", tmp_path / "absent.toml")
    assert done.returncode > 0
    assert "absent.toml" in done.stderr
