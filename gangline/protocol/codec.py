"""Convert dataclasses to JSON and back.

The standard library's `json` reads and writes the text, because msgspec does not accept lone
surrogates. Python uses those to represent bytes that are not UTF-8, which can occur in an argument,
a path or an environment variable.

Unknown keys are ignored, so that an older release can read a newer release's records.
"""

import json
from typing import TypeVar

import msgspec

_T = TypeVar("_T")


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(data: bytes | str, kind: type[_T]) -> _T:
    """Raises ValueError."""
    try:
        return convert(json.loads(data), kind)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def convert(value: object, kind: type[_T]) -> _T:
    """Like `decode`, but for JSON that is already parsed. Raises ValueError."""
    try:
        return msgspec.convert(value, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
