"""A client rides out a missing node, acts in its project, and manages nodes, projects and keys."""

import contextlib
import pickle

import pytest
from libdsec import (
    DSecContainerRunArgs,
    DSecFnCallRunArgs,
    DSecWarning,
    PlatformError,
    RequestError,
    SyncDSecClient,
)
from sdk.mock_server import (
    NO_CONTENT,
    RESULT,
    SANDBOX,
    MockServer,
    drop,
    error,
    reply,
    stream,
)

NOT_SENT = error(503, "node_unavailable", "platform", retryable=True)
PERHAPS_SENT = error(503, "node_unavailable", "platform", executed="unknown")
SWITCHED = reply(status=101)


@pytest.fixture
def other():
    with contextlib.closing(MockServer()) as server:
        yield server


@pytest.mark.parametrize("away", [NOT_SENT, PERHAPS_SENT], ids=["no", "unknown"])
def test_an_unavailable_node_is_retried_at_the_next_url(mock, other, away):
    mock.script(away, reply(RESULT), away)
    other.script(reply(SANDBOX, 201), away, SWITCHED)
    box = SyncDSecClient([mock.url, other.url], "secret").run_container("base")
    assert box.run_shell("true").ok
    box.wait_for_port(80)
    assert len(mock.seen) == len(other.seen) == 3
    assert mock.seen[0].json["key"] == other.seen[0].json["key"]
    assert mock.seen[1].body == other.seen[1].body


def test_a_later_refusal_does_not_hide_that_a_command_may_have_run(mock):
    mock.script(reply(SANDBOX), PERHAPS_SENT, NOT_SENT)
    box = SyncDSecClient(mock.url, "secret", retry_s=0.1).get_sandbox("s1")
    with pytest.raises(PlatformError, match="node_unavailable") as caught:
        box.run_shell("true")
    assert (caught.value.executed, caught.value.retryable) == ("unknown", False)


def test_the_project_reaches_every_handle(mock, monkeypatch):
    monkeypatch.setenv("DSEC_PROJECT", "vision/evals")
    client = SyncDSecClient(mock.url, "secret")
    monkeypatch.delenv("DSEC_PROJECT")
    forks = reply({"sandboxes": [SANDBOX], "carried": "files", "replayed": False})
    epoch = reply({"epoch": 1})
    mock.script(reply(SANDBOX), epoch, forks, epoch, SWITCHED)
    rollout = pickle.loads(pickle.dumps(client)).rollout("k", "base").open()
    (fork,) = pickle.loads(pickle.dumps(rollout)).fork()
    fork.wait_for_port(80)
    headers = [fork.http_endpoint(80).headers, *(seen.headers for seen in mock.seen)]
    assert {each["Dsec-Project"] for each in headers} == {"vision/evals"}
    with pytest.raises(RequestError, match="not the name of a project"):
        SyncDSecClient(mock.url, "secret", project="a\r\nb")


def test_a_direct_sandbox_asks_its_node_and_falls_back(mock, other):
    mock.script(reply({**SANDBOX, "node_url": other.url}))
    other.script(reply(SANDBOX), drop)
    SyncDSecClient(mock.url, "secret").get_sandbox("s1").refresh()
    assert other.seen == []
    box = SyncDSecClient(mock.url, "secret", direct=True).get_sandbox("s1")
    box = pickle.loads(pickle.dumps(box))
    mock.script(reply(RESULT))
    box.refresh()
    assert mock.seen == []
    assert box.run_shell("true").ok


def test_a_list_is_sorted_across_nodes_and_names_those_left_out(mock, client):
    def page(times, **fields):
        listed = [{**SANDBOX, "id": name, "created_at": at} for name, at in times.items()]
        return reply({"sandboxes": listed, **fields})

    cursor = "node b/+=&" * 100
    first = page({"z": "2", "y": "3"}, next_cursor=cursor, unreachable_nodes=["c"])
    mock.script(first, page({"x": "1", "w": "2"}))
    with pytest.warns(DSecWarning, match="do not answer: c"):
        assert [box.id for box in client.list_sandboxes()] == list("xzwy")
    assert mock.seen[1].query["cursor"] == cursor


def test_node_labels_are_sent_and_a_hosted_rollout_is_never_durable(mock, client):
    labels = {"zone": "a"}
    mock.script(reply(RESULT), reply({"key": "k", "state": "queued"}))
    client.run_fncall(DSecFnCallRunArgs("base", code="", node_labels=labels))
    args = DSecContainerRunArgs("base", node_labels=labels, durable="auto")
    client.submit("j", "k", sandbox=args, worker="base", command="true")
    assert mock.seen[0].json["node_labels"] == labels
    assert mock.seen[1].json["sandbox"] == {"image": "base", "node_labels": labels}
    args.durable = True
    with pytest.raises(ValueError, match="cannot be durable"):
        client.submit("j", "k", sandbox=args, worker="base", command="true")


def test_one_node_can_be_asked(mock, client):
    done = stream({"event": "done"})
    mock.script(reply({"node": {}}), reply({"location": "/s"}), done, done, reply({"node": {}}))
    client.usage(node="b")
    client.store_status(node="b")
    client.gc(node="b")
    client.warm_image("base", node="b")
    client.usage()
    assert [seen.headers.get("Dsec-Node") for seen in mock.seen] == [*"bbbb", None]


def test_nodes_are_listed_and_changed(mock, client):
    node = {"name": "a", "state": "lost", "durable": None}
    mock.script(reply({"nodes": [node], "cluster": {"wanted_nodes": 2}}), reply(node))
    listed = client.list_nodes()
    assert (listed.nodes[0].durable, listed.cluster.wanted_nodes) == (None, 2)
    for call in (client.cordon_node, client.drain_node, client.uncordon_node, client.remove_node):
        call("a")
    routes = [seen.path.removeprefix("/v1/nodes/a") for seen in mock.seen[1:]]
    assert routes == ["/cordon", "/drain", "/uncordon", ""]


def test_a_projects_name_is_one_segment_and_only_given_quotas_are_sent(mock, client):
    project = {"name": "a/b", "max_sandboxes": 2}
    usage = {"total": {"creates": 3}, "jobs": [{"project": "a/b", "job": None, "creates": 3}]}
    mock.script(*[reply(project)] * 3, reply({"projects": [project]}), reply(usage), NO_CONTENT)
    assert client.create_project("a/b", max_sandboxes=2).max_sandboxes == 2
    assert client.set_quota("a/b", max_cpu_cores=0) == client.get_project("a/b")
    assert client.list_projects()[0].name == "a/b"
    assert client.project_usage("a/b", days=7).jobs[0].creates == 3
    client.delete_project("a/b")
    create, change, *_, use, _ = mock.seen
    assert (create.json, change.json) == (project, {"max_cpu_cores": 0})
    assert (use.path, use.query) == ("/v1/projects/a%2Fb/usage", {"days": "7"})


def test_a_key_is_made_at_most_once_and_kept_out_of_reprs(mock, client):
    for failure in (drop, PERHAPS_SENT):
        mock.script(failure)
        with pytest.raises(PlatformError):
            client.create_key()
        assert len(mock.seen) == 1
    made = reply({"id": "k1", "key": "hush"}, 201)
    mock.script(NOT_SENT, made, reply({"keys": [{"id": "k1"}]}), NO_CONTENT)
    key = client.create_key(role="viewer", expires_in_s=60)
    assert (key.key, mock.seen[1].json) == ("hush", {"role": "viewer", "expires_in_s": 60})
    assert "hush" not in repr(key)
    client.revoke_key(client.list_keys()[0].id)
    assert (mock.seen[-1].method, mock.seen[-1].path) == ("DELETE", "/v1/keys/k1")
