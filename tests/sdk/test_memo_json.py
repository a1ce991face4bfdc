"""What a memo logs is valid JSON, and reads back as it was."""

import dataclasses
import datetime
import json
import math
from array import array

import pydantic
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from libdsec.memo_json import encode_input, encode_value

TEXTS = st.text() | st.sampled_from(["NaN", "-Infinity", '"NaN', '\\"Infinity\\'])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner),
    max_leaves=8,
)


def round_trip(value):
    return json.loads(encode_value(value, "it"), parse_constant=pytest.fail)


@settings(derandomize=True, deadline=None, database=None)
@given(VALUES)
@example(["\\", -math.inf, '"Infinity', math.inf, "NaN"])
def test_values_come_back_exactly_without_words_that_json_lacks(value):
    assert round_trip(value) == value


class Choice(pydantic.BaseModel, extra="allow"):
    kind: str = pydantic.Field(alias="type")


@dataclasses.dataclass
class Sample:
    choice: Choice
    token_ids: array


def test_models_dataclasses_and_arrays_become_their_fields():
    sample = Sample(Choice(type="text", logprobs=[-math.inf]), array("i", [1, 2]))
    choice = {"type": "text", "logprobs": [-math.inf]}
    assert round_trip(sample) == {"choice": choice, "token_ids": [1, 2]}
    assert round_trip(Choice(type="t", on=datetime.date(2020, 1, 2)))["on"] == "2020-01-02"


@pytest.mark.parametrize(
    ("value", "kind", "words"),
    [([math.nan], ValueError, "NaN"), ({"a": b""}, TypeError, "bytes"), ({1}, TypeError, "set")],
)
def test_what_json_cannot_hold_is_named(value, kind, words):
    with pytest.raises(kind, match=f"the value is not JSON: it holds a {words}"):
        encode_value(value, "the value")


def test_equal_inputs_have_one_text_which_fits_the_servers_limit():
    assert encode_input({"a": 1, 2: (3,)}, "it") == encode_input({2: [3], "a": 1}, "it")
    texts = {encode_input([first, "é" * 20_000], "it") for first in "ab"}
    assert len(texts) == 2
    assert all(len(text.encode()) < 65_536 for text in texts)


def test_half_a_surrogate_pair_is_named_and_a_whole_one_passes():
    assert json.loads(encode_value(["\U0001f600", "\\ud800"], "it")) == ["\U0001f600", "\\ud800"]
    with pytest.raises(ValueError, match=r"it is not JSON.*surrogates"):
        encode_value("\ud800", "it")
