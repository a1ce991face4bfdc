"""Image calls against answers that a real server does not give on cue."""

import io
import tarfile

import pytest
from libdsec import DSecContainerRunArgs, PlatformError, RequestError
from sdk.mock_server import RESULT, SANDBOX, drop, error, reply, stream

IMPORTED = stream({"event": "done", "image": {"name": "tools", "digest": "d", "kind": "layer"}})
REMOTE = error(403, "forbidden", "caller")


def test_a_folder_is_uploaded_to_a_server_that_will_not_read_it(mock, client, tmp_path):
    (tmp_path / "file").write_text("content")
    mock.script(REMOTE, IMPORTED)
    assert client.import_layer(tmp_path, "tools", at="/opt").kind == "layer"
    upload = mock.seen[1]
    assert (upload.method, upload.path) == ("PUT", "/v1/layers/archive")
    assert upload.query == {"name": "tools", "at": "/opt", "replace": "false"}
    with tarfile.open(fileobj=io.BytesIO(upload.body)) as tar:
        assert tar.extractfile("file").read() == b"content"


@pytest.mark.parametrize("source", ["docker://registry.example/a", "docker-daemon:a"])
def test_a_refused_reference_is_not_taken_for_a_path(mock, client, source):
    mock.script(REMOTE)
    with pytest.raises(RequestError, match="forbidden"):
        client.import_image(source, "a")


def test_a_snapshot_is_sent_again_with_the_same_step(mock, box):
    mock.script(drop, reply({"name": "task", "digest": "d", "replayed": True}, 201))
    assert box.snapshot("task", exclude=("/a/**",)).replayed
    first, second = (seen.json for seen in mock.seen)
    assert first == second and first["step"] and first["exclude"] == ["/a/**"]


def test_a_lone_string_is_not_taken_for_a_list(client, box):
    with pytest.raises(TypeError, match="exclude takes a list"):
        box.snapshot("task", exclude="/answers")
    with pytest.raises(TypeError, match="layers takes a list"):
        client.run_container(DSecContainerRunArgs("base", layers="tools"))


def test_a_store_fault_is_retried_for_a_create_but_not_for_a_command_that_ran(mock, client):
    mock.script(error(503, "store_unavailable", "platform", retryable=True), reply(SANDBOX, 201))
    box = client.run_container("base")
    mock.script(error(503, "store_unavailable", "platform", executed="yes"), reply(RESULT))
    with pytest.raises(PlatformError) as caught:
        box.run_shell("true")
    assert (caught.value.executed, caught.value.retryable, len(mock.seen)) == ("yes", False, 1)


def test_an_export_that_is_cut_leaves_the_old_file(mock, client, tmp_path):
    target = tmp_path / "image.tar"
    target.write_text("old")
    mock.script(stream(b"half", cut=True), error(404, "image_not_found", "caller"))
    with pytest.raises(RequestError):
        client.export_image("task", target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_verdict_without_problems_is_not_a_pass(mock, client):
    mock.script(stream({"event": "done"}))
    with pytest.raises(PlatformError, match="bad_answer"):
        client.verify_image("task")


def test_nested_answers_are_typed_and_take_new_fields(mock, client):
    mock.script(stream({"event": "done", "holders": [{"node": "n", "layers": 2, "new": 1}]}))
    assert client.gc().holders[0].layers == 2
    mock.script(reply({"location": "/store", "cache": {"fetches": 3}}))
    assert client.store_status().cache.fetches == 3


def test_an_empty_source_is_not_the_current_folder(mock, client):
    for call in (client.import_layer, client.import_image):
        with pytest.raises(RequestError, match="source is empty"):
            call("", "a")
    assert mock.seen == []
