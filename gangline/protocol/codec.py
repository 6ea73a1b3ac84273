"""Dataclasses to JSON and back.

The text goes through the standard library, which alone keeps the lone surrogates that stand for
bytes that are not UTF-8 in an argument, a path or a variable. Unknown keys are ignored, so that
an older reader takes a newer writer's records.
"""

import json
from typing import TypeVar

import msgspec

_T = TypeVar("_T")


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def decode(data: bytes | str, kind: type[_T]) -> _T:
    """Raises ValueError."""
    return convert(json.loads(data), kind)


def convert(value: object, kind: type[_T]) -> _T:
    """From JSON that is already parsed. Raises ValueError."""
    try:
        return msgspec.convert(value, kind, str_keys=True)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from error
