"""A sandbox's life: create, keys, listing, idle TTL and delete."""

import re
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import host, oci, wait_until


@pytest.fixture
def job():
    return f"job-{uuid.uuid4()}"


def ids(sandboxes):
    return [sandbox["id"] for sandbox in sandboxes]


def wait_until_stopped(sandbox):
    wait_until(lambda: sandbox.describe()["state"] == "stopped", "the sandbox to stop")


def test_a_new_sandbox_is_described_with_the_defaults(server):
    created = server.post("/v1/sandboxes", {"image": "base"}).expect(201).json()
    images = server.get("/v1/images").json()["images"]
    [image] = [image for image in images if image["name"] == "base"]
    expected = {
        "state": "running",
        "backend": "container",
        "image": "base",
        "image_digest": image["digest"],
        "layer_digests": image["layer_digests"],
        "job": None,
        "key": None,
        "labels": {},
        "stop_reason": None,
        "warnings": [],
        "memory_limit_mb": 2048,
        "cpu_cores_limit": 2,
        "disk_limit_mb": 10240,
        "pids_limit": 1024,
        "ttl_running_stop": 3600,
        "qos": "latency",
    }
    assert {field: created[field] for field in expected} == expected
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+(Z|[+-][\d:]+)", created["created_at"])
    assert server.get(f"/v1/sandboxes/{created['id']}").json() == created


def test_an_image_can_be_pinned_by_digest(server, sandbox):
    server.create(f"base@{sandbox.created['image_digest']}")
    other = f"base@sha256:{'0' * 64}"
    server.post("/v1/sandboxes", {"image": other}).error(404, "image_not_found")


def test_an_images_env_workdir_and_user_apply_unless_overridden(server, tmp_path):
    layers = [oci.bash_layer(), oci.layer({"/etc/passwd": b"app:x:1234:1234::/app:/bin/bash\n"})]
    settings = {"Env": ["A=image", "B=image"], "WorkingDir": "/app", "User": "app"}
    source = oci.write_image(tmp_path, layers, Entrypoint=["/absent"], **settings)
    server.import_image(source, "with-settings")
    report = "echo $A $B $PWD $UID"

    assert server.create("with-settings").output(report) == "image image /app 1234\n"
    overridden = server.create("with-settings", env={"B": "mine"}, workdir="/etc", init_user="0")
    assert overridden.output(report) == "image mine /etc 0\n"


def test_a_network_rule_that_opens_nothing_is_warned_of(server):
    assert server.create(network_rules={"npm": False}).created["warnings"] == []
    assert server.create(network_rules={"10.0.0.0/8": True}).created["warnings"]


def test_delete_can_be_repeated_and_later_work_is_refused(server, sandbox):
    sandbox.delete()
    sandbox.delete()
    described = sandbox.describe()
    assert (described["state"], described["stop_reason"]) == ("stopped", "deleted")
    sandbox.try_run("true").error(410, "sandbox_stopped")
    server.get(f"{sandbox.route}/files", path="/etc/passwd").error(410, "sandbox_stopped")
    server.get(f"{sandbox.route}/processes").error(410, "sandbox_stopped")


def test_delete_ends_running_work_as_the_callers_doing(server, sandbox):
    events = sandbox.events(sandbox.start("echo ready; sleep 600"))
    next(events)
    running = sandbox.begin("touch /tmp/began; sleep 600")
    sandbox.wait_for("test -e /tmp/began")
    sandbox.delete()
    assert server.receive(running).error(410, "sandbox_stopped")["executed"] != "no"
    assert list(events)[-1]["error"]["code"] == "sandbox_stopped"


def test_delete_frees_processes_cgroups_and_files(start_server):
    server = start_server("container.warm_pool = 0")
    sandbox = server.create()
    sandbox.output("setsid sleep 600 & touch /tmp/f; chmod 0 /tmp", shell="a")
    sandbox.output('python3 -c \'import os\nfor _ in range(3000): os.mkdir("d"); os.chdir("d")\'')
    assert server.container_folders() and server.container_cgroups()
    assert server.sandbox_processes()

    sandbox.delete()
    wait_until(lambda: not server.sandbox_processes(), "the processes to end")
    wait_until(lambda: not server.container_cgroups(), "the cgroups to go")
    wait_until(lambda: not server.container_folders(), "the folder to go")


def test_idle_sandboxes_cost_the_server_no_descriptors_or_threads(start_server):
    server = start_server()

    def held():
        return len(host.descriptors(server.pid)) + int(host.status(server.pid)["Threads"])

    server.create().output("true")
    before = held()
    for _ in range(60):
        server.create().output("true")
    wait_until(lambda: held() < before + 20, "the server to let go of idle sandboxes")


def test_deleting_a_job_deletes_its_sandboxes_alone(server, sandbox, job):
    for _ in range(3):
        server.create(job=job)
    server.delete(f"/v1/jobs/{job}").expect(204)
    server.delete(f"/v1/jobs/{job}").expect(204)
    assert [s["stop_reason"] for s in server.sandboxes(job=job, state="all")] == ["deleted"] * 3
    assert sandbox.output("echo alive") == "alive\n"


def test_listing_filters_by_job_key_label_and_state(server, sandbox, job):
    first = server.create(job=job, key="one", labels={"task": "a=b", "try": "1"}).id
    second = server.create(job=job, labels={"task": "a=b", "try": "2"}).id
    stopped = server.create(job=job, labels={"try": "2"})
    stopped.delete()

    assert ids(server.sandboxes(job=job)) == [first, second]
    assert ids(server.sandboxes(job=job, key="one")) == [first]
    assert ids(server.sandboxes(job=job, label=["task=a=b", "try=2"])) == [second]
    assert ids(server.sandboxes(job=job, state="stopped")) == [stopped.id]
    assert ids(server.sandboxes(job=job, state="all", label="try=2")) == [second, stopped.id]


def test_pages_miss_nothing_while_sandboxes_come_and_go(server, job):
    made = [server.create(job=job) for _ in range(5)]
    page = server.get("/v1/sandboxes", job=job, limit=2).json()
    made[0].delete()
    made[1].delete()
    made.append(server.create(job=job))
    rest = server.sandboxes(job=job, limit=2, cursor=page["next_cursor"])
    assert len(page["sandboxes"]) == 2
    assert ids(page["sandboxes"] + rest) == [sandbox.id for sandbox in made]
    assert server.get("/v1/sandboxes", job=job, limit=4).json()["next_cursor"] is None


def test_concurrent_creates_with_one_key_make_one_sandbox(server, job):
    body = {"image": "base", "job": job, "key": "k"}
    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda _: server.post("/v1/sandboxes", body), range(32)))
    assert sorted(answer.status for answer in answers) == [200] * 31 + [201]
    [only] = server.sandboxes(job=job, state="all")
    assert {(a.json()["id"], a.json()["state"]) for a in answers} == {(only["id"], "running")}


def test_a_key_belongs_to_its_job(server, job):
    assert server.create(job=job, key="k").id != server.create(job=job + "2", key="k").id


@pytest.mark.parametrize(
    "change",
    [
        {"env": {"A": "1"}},
        {"workdir": "/usr"},
        {"init_user": "user"},
        {"memory_limit_mb": 64},
        {"cpu_cores_limit": 0.5},
        {"disk_limit_mb": 64},
        {"pids_limit": 64},
    ],
    ids=str,
)
def test_a_key_with_another_request_conflicts(server, job, change):
    body = {"image": "base", "job": job, "key": "k"}
    server.post("/v1/sandboxes", body).expect(201)
    server.post("/v1/sandboxes", body | change).error(409, "key_conflict")
    server.post("/v1/sandboxes", body | {"wait_s": 1}).expect(200)


def test_a_key_still_names_its_sandbox_after_the_stop(server, job):
    sandbox = server.create(job=job, key="k")
    sandbox.delete()
    again = server.post("/v1/sandboxes", {"image": "base", "job": job, "key": "k"}).expect(200)
    assert (again.json()["id"], again.json()["state"]) == (sandbox.id, "stopped")


def test_an_idle_sandbox_stops_despite_background_work_and_zero_means_never(server):
    lasting = server.create(ttl_running_stop=0)
    sandbox = server.create(ttl_running_stop=4)
    sandbox.start("sleep 600")
    wait_until_stopped(sandbox)
    assert sandbox.describe()["stop_reason"] == "idle_ttl"
    sandbox.try_run("true").error(410, "sandbox_stopped")
    assert lasting.describe()["state"] == "running"


def test_a_running_command_is_activity_and_its_end_restarts_the_ttl(server):
    sandbox = server.create(ttl_running_stop=4)
    sandbox.output("sleep 5.5")
    sandbox.output("true")
    wait_until_stopped(sandbox)
