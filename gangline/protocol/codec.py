"""Convert dataclasses to JSON and back.

The standard library's `json` reads and writes the text, because msgspec does not accept lone
surrogates. Python uses those to represent bytes that are not UTF-8, which can occur in an argument,
a path or an environment variable.

Unknown keys are ignored, so that an older release can read a newer release's records.
"""

import json
from dataclasses import is_dataclass
from typing import TypeVar

import msgspec

_T = TypeVar("_T")
_PIECE = 100


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def encode_in_pieces(value: object) -> bytes:
    """The same as `encode`, but other threads can run between the pieces of a long list.

    The list may be the value itself, or a field of it.
    """
    if isinstance(value, list | tuple) and len(value) > _PIECE:
        pieces = (encode(value[at : at + _PIECE])[1:-1] for at in range(0, len(value), _PIECE))
        return b"[%b]" % b",".join(pieces)
    if is_dataclass(value) and any(
        isinstance(each, list | tuple) and len(each) > _PIECE for each in vars(value).values()
    ):
        entries = (b"%b:%b" % (encode(k), encode_in_pieces(v)) for k, v in vars(value).items())
        return b"{%b}" % b",".join(entries)
    return encode(value)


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
