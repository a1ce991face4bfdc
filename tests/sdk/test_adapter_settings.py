"""The parts of the adapters that need no harness: Docker's flags, sizes and Compose files."""

import contextlib
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libdsec.adapters.building import Recipe
from libdsec.adapters.compose import interpolate, read_services, seconds
from libdsec.adapters.settings import docker_flags, megabytes, run_args

seeded = settings(derandomize=True, database=None, deadline=None)
FOLDER = Path("/task")


def service(**fields):
    [only] = read_services({"services": {"default": {"image": "base", **fields}}}, FOLDER)
    return only


def test_importing_the_sdk_imports_no_adapter():
    program = "import sys, libdsec; print([name for name in sys.modules if '.adapters' in name])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_later_settings_win_and_variables_add_up():
    flags = docker_flags(["--rm", "-m", "1.5g", "--net=none", "-e", "A=1=2", "--env=B=", "-u", "7"])
    args = run_args("base", {"network_rules": {"*": True}}, *flags, {"init_user": "user"})
    assert (args.memory_limit_mb, args.network_rules, args.init_user) == (1536, {}, "user")
    assert args.env == {"A": "1=2", "B": ""}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [(["-v", "/a:/b"], "'-v'"), (["--cpus"], "needs a value"), (["--network=host"], "'host'")],
)
def test_a_flag_that_would_be_lost_is_refused(flags, complaint):
    with pytest.raises(ValueError, match=complaint):
        docker_flags(flags)


@seeded
@given(st.integers(1, 1 << 20))
def test_a_size_is_the_same_in_any_unit(count):
    texts = [f"{count}m", f"{count}MB", f"{count} MiB", f"{count << 10}k", count << 20]
    assert {megabytes(text) for text in texts} == {count}
    assert megabytes((count << 20) + 1) == count + 1


@seeded
@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 999))
def test_the_parts_of_a_duration_add_up(minutes, whole, millis):
    expected = 60 * minutes + whole + millis / 1000
    assert seconds(f"{minutes}m{whole}s{millis}ms") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("$SET ${SET}x $UNSET.", "1 1x ."),
        ("${EMPTY:-d} ${EMPTY-d} ${UNSET-d} ${SET:-d}", "d  d 1"),
        ("${EMPTY:+p} ${EMPTY+p} ${UNSET+p}", " p "),
        ("$$SET $ $1", "$SET $ $1"),
    ],
)
def test_variables_are_filled_in_as_compose_does(text, expected):
    assert interpolate({"key": [text, 3]}, {"SET": "1", "EMPTY": ""}) == {"key": [expected, 3]}


@pytest.mark.parametrize("text", ["${UNSET:?say why}", "${A:-${B}}", "${open"])
def test_a_variable_that_cannot_be_filled_in_is_an_error(text):
    with pytest.raises(ValueError, match=r"say why|malformed"):
        interpolate(text, {})


@seeded
@given(st.text("${}:-+?A b"))
def test_escaped_text_and_values_stay_text(text):
    assert interpolate(text.replace("$", "$$"), {"A": "1"}) == text
    assert interpolate("${A}", {"A": text}) == text


def test_a_service_becomes_a_creates_fields():
    read = service(
        build={"context": "image", "args": {"N": 1}},
        entrypoint=["env"],
        command="echo 'a b'",
        environment={"PORT": 80, "ON": True},
        deploy={"resources": {"limits": {"cpus": "0.5", "memory": "1g"}}},
        healthcheck={"test": "true", "interval": "1s", "retries": 5, "start_period": "1m"},
    )
    assert read.image == Recipe(FOLDER / "image", FOLDER / "image/Dockerfile", (("N", "1"),))
    assert (read.argv, read.healthcheck.patience_s) == (["env", "echo", "a b"], 65)
    args = run_args("built", read.fields)
    assert (args.env, args.network_rules) == ({"PORT": "80", "ON": "true"}, {"*": True})
    assert (args.cpu_cores_limit, args.memory_limit_mb) == (0.5, 1024)
    assert service(network_mode="none").fields["network_rules"] == {}


@pytest.mark.parametrize(
    ("services", "complaint"),
    [
        ({"a": {}, "b": {}}, 'name one service "default"'),
        ({"default": {"depends_on": ["gone"]}}, "'gone', which is no service"),
        ({"default": {"depends_on": ["b"]}, "b": {"depends_on": ["default"]}}, "circle"),
        ({"default": {"networks": ["x"]}, "b": {"networks": ["y"]}}, "one network"),
        ({"default": {"volumes": ["a:/a"]}}, "service 'default': dsec cannot honour volumes"),
        ({"default": {"deploy": {"resources": {"reservations": {"devices": []}}}}}, "devices"),
        ({"default": {"x-dsec": {"memory": 1}}}, "no setting 'memory'"),
    ],
)
def test_what_would_be_lost_is_refused(services, complaint):
    document = {"services": {name: {"image": "base", **each} for name, each in services.items()}}
    with pytest.raises(ValueError, match=complaint):
        read_services(document, FOLDER)


KEYS = st.sampled_from(
    [
        "build",
        "command",
        "cpus",
        "depends_on",
        "deploy",
        "environment",
        "healthcheck",
        "mem_limit",
        "network_mode",
        "networks",
        "pids_limit",
        "x-dsec",
        "test",
        "interval",
        "resources",
        "limits",
        "context",
        "default",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@settings(seeded, max_examples=300)
@given(st.dictionaries(KEYS, VALUES, max_size=2))
def test_any_service_is_read_or_refused_with_a_value_error(fields):
    with contextlib.suppress(ValueError):
        assert service(**fields).is_default
