"""A process's output comes whole and once, however it is cut."""

import base64
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libdsec import RequestError
from libdsec.output import OutputCursor
from sdk.mock_server import stream

EXIT = {"event": "exit", "outcome": "exited", "exit_code": 3}


def output(offset, data, name="stdout"):
    encoded = base64.b64encode(data).decode()
    return {"event": "output", "stream": name, "offset": offset, "data_base64": encoded}


@settings(derandomize=True, deadline=None, database=None)
@given(
    written=st.fixed_dictionaries(
        dict.fromkeys(["stdout", "stderr"], st.text().map(str.encode) | st.binary())
    ),
    cuts=st.lists(st.tuples(st.sampled_from(["stdout", "stderr"]), st.integers(1, 4))),
)
def test_any_interleaving_with_repeats_decodes_like_the_whole(written, cuts):
    cursor = OutputCursor()
    left = dict(written)
    chunks = []
    offset = 0
    for name, size in [*cuts, ("stdout", 1 << 20), ("stderr", 1 << 20)]:
        piece, left[name] = left[name][:size], left[name][size:]
        chunks += cursor.advance(output(offset, piece[:1], name))
        chunks += cursor.advance(output(offset, piece, name))
        offset += len(piece)
    chunks += cursor.flush()
    for name, data in written.items():
        own = [chunk for chunk in chunks if chunk.stream == name]
        assert b"".join(chunk.data for chunk in own) == data
        assert "".join(chunk.text for chunk in own) == data.decode(errors="replace")


def test_output_resumes_in_the_middle_of_a_character(mock, process):
    euro = "€".encode()
    last_line = json.dumps(output(3, euro[2:])).encode() + b"\n"
    mock.script(
        stream(output(0, b"a" + euro[:2]), {"event": "heartbeat"}, last_line[:9]),
        stream({"event": "novel"}, last_line[:9], last_line[9:], EXIT),
    )
    assert [chunk.text for chunk in process.output()] == ["a", "€"]
    assert [seen.query["offset"] for seen in mock.seen] == ["0", "3"]
    assert (process.info.running, process.info.exit_code) == (False, 3)


def test_a_second_loop_goes_on_where_the_first_stopped(mock, process):
    mock.script(stream(output(0, b"a"), output(1, b"b"), EXIT))
    assert [chunk.text for chunk in itertools.islice(process.output(), 1)] == ["a"]
    assert [chunk.text for chunk in process.output()] == ["b"]
    assert [chunk.text for chunk in process.output(0)] == ["a", "b"]


def test_a_gap_is_reported_and_joins_no_characters(mock, process):
    mock.script(stream(output(0, b"\xc3"), output(100, b"\xa9"), EXIT))
    chunks = list(process.output())
    assert "".join(chunk.text for chunk in chunks) == "\ufffd\ufffd"
    assert sum(chunk.dropped_bytes for chunk in chunks) == 99


def test_an_error_line_raises(mock, process):
    failure = {"code": "sandbox_stopped", "message": "gone", "fault": "caller"}
    mock.script(stream({"event": "error", "error": failure}))
    with pytest.raises(RequestError, match="sandbox_stopped"):
        process.wait()
