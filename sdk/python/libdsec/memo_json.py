"""Turns a memo's value and input into JSON text."""

import dataclasses
import hashlib
import json
import re
from typing import Any

_INPUT_LIMIT_BYTES = 64 << 10
_INPUT_SHOWN = 1024
_STRING_OR_CONSTANT = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|Infinity|NaN')


def encode_value(value: object, what: str) -> str:
    """Valid JSON, in ASCII. An infinity is 1e999, which any reader of doubles takes for one."""
    try:
        text = _encode(value)
        if "Infinity" in text or "NaN" in text:
            text = _STRING_OR_CONSTANT.sub(_as_number, text)
        if "\\ud" in text:
            _encode_unescaped(json.loads(text)).encode()  # Half a surrogate pair fails this.
        return text
    except TypeError as cause:
        raise TypeError(f"{what} is not JSON: {cause}") from None
    except ValueError as cause:
        raise ValueError(f"{what} is not JSON: {cause}") from None


def encode_input(value: object, what: str) -> str:
    """The same text for equal values. A long one, such as a whole chat, becomes its hash."""
    in_order = json.loads(encode_value(value, what), object_pairs_hook=_sorted_object)
    text = encode_value(in_order, what)
    if len(text) <= _INPUT_LIMIT_BYTES:
        return text
    digest = hashlib.sha256(text.encode()).hexdigest()
    return _encode({"sha256": digest, "size_bytes": len(text), "end": text[-_INPUT_SHOWN:]})


def _sorted_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    return dict(sorted(pairs, key=lambda pair: pair[0]))


def _as_number(token: re.Match[str]) -> str:
    if token[0] == "NaN":
        raise ValueError("it holds a NaN; put None in its place")
    return "1e999" if token[0] == "Infinity" else token[0]


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        # Pydantic's JSON mode turns -inf into null in untyped fields, so it is the second choice.
        fields = value.model_dump(by_alias=True)
        try:
            _encode(fields)
        except TypeError:
            return value.model_dump(mode="json", by_alias=True)
        return fields
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "tolist"):  # An array or tensor.
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}; use dicts, lists, text and numbers")


_encode_unescaped = json.JSONEncoder(ensure_ascii=False).encode
_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode
