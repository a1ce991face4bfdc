"""A trajectory comes whole and once, and a model's entry gives its tokens in any shape."""

import pytest
from libdsec import ModelChoice, ModelEntry, PlatformError
from sdk.mock_server import stream


def entry(sandbox, index, **fields):
    return {"sandbox": sandbox, "index": index, "kind": "command", **fields}


def test_a_sandboxs_trajectory_goes_on_from_where_it_was_cut(mock, box):
    mock.script(stream(entry("s1", 4), b'{"sandbox": '), stream(entry("s1", 5)))
    assert [each.index for each in box.trajectory(4)] == [4, 5]
    assert [seen.query["from"] for seen in mock.seen] == ["4", "5"]


def test_a_jobs_trajectory_repeats_nothing_after_a_cut(mock, client):
    a0, a1, b0, b1 = (entry(name, index) for name in "ab" for index in (0, 1))
    mock.script(stream(a0, b0, b'{"san'), stream(a0, a1, b0, b1))
    assert [each.raw for each in client.trajectory("j")] == [a0, b0, a1, b1]


def test_damage_is_raised_after_the_sound_entries(mock, box):
    damage = {"event": "error", "error": {"code": "log_damaged", "fault": "platform"}}
    mock.script(stream(entry("s1", 0), damage))
    entries = box.trajectory()
    assert next(entries).index == 0
    with pytest.raises(PlatformError, match="log_damaged"):
        next(entries)


def chat_scores(*pairs):
    return {"content": [{"token": token, "logprob": logprob} for token, logprob in pairs]}


SHAPES = {
    "chat": {
        "prompt_token_ids": [1],
        "choices": [
            {
                "index": 0,
                "message": {"content": "ab"},
                "token_ids": [7, 8],
                "logprobs": chat_scores(("a", -1.0), ("b", -2.0)),
                "finish_reason": "stop",
            }
        ],
    },
    "completion with ids as tokens": {
        "choices": [
            {
                "index": 0,
                "text": "ab",
                "prompt_token_ids": [1],
                "logprobs": {"tokens": ["token_id:7", "token_id:8"], "token_logprobs": [-1, -2]},
                "finish_reason": "stop",
            }
        ]
    },
    "stream of two samples": [
        {"prompt_token_ids": [1], "choices": [{"index": 1, "delta": {"content": "other"}}]},
        *(
            {"choices": [{"index": 0, "delta": {"content": text}, **fields}]}
            for text, fields in [
                ("a", {"token_ids": [7], "logprobs": chat_scores(("a", -1.0))}),
                ("b", {"token_ids": [8], "logprobs": chat_scores(("b", -2.0))}),
                (None, {"token_ids": None, "logprobs": None, "finish_reason": "stop"}),
            ]
        ),
        {"choices": [], "usage": {}},
    ],
}


def model_entry(mock, box, result):
    mock.script(stream(entry("s1", 1, kind="model", result=result)))
    (found,) = box.trajectory()
    assert isinstance(found, ModelEntry)
    return found


@pytest.mark.parametrize("shape", SHAPES)
def test_a_model_entry_gives_its_tokens(mock, box, shape):
    found = model_entry(mock, box, {"policy_version": "3", "response": SHAPES[shape]})
    assert (found.policy_version, found.text, found.choices[0].finish_reason) == ("3", "ab", "stop")
    assert (found.prompt_token_ids, found.token_ids, found.logprobs) == ([1], [7, 8], [-1, -2])
    assert found.choices[1:] in ([], [ModelChoice(text="other", prompt_token_ids=[1])])


@pytest.mark.parametrize(
    "result",
    [
        None,
        {"status": 502, "response": "<html>"},
        {"response": {"choices": [{"logprobs": chat_scores(("token_id:x", -1.0))}]}},
    ],
)
def test_tokens_that_the_endpoint_did_not_give_are_none(mock, box, result):
    found = model_entry(mock, box, result)
    assert (found.prompt_token_ids, found.token_ids) == (None, None)
