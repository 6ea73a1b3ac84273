"""Convert dataclasses to JSON and back.

msgspec's own JSON is several times faster than the standard library's, but has no lone surrogates.
Python uses those to represent bytes that are not UTF-8, which can occur in an argument, a path or
an environment variable. So the standard library writes what is stored or sent to executors, and
whatever msgspec refuses.

Unknown keys are ignored, so that an older release can read a newer release's records.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from typing import TypeGuard, TypeVar

import msgspec

_T = TypeVar("_T")
_ITEMS_PER_PIECE = 100


def encode(value: object) -> bytes:
    return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def encode_answer(value: object) -> bytes:
    """A faster `encode` for the API's answers, in which an infinite number becomes null."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return encode(value)


def encode_in_pieces(value: object) -> bytes:
    """Like `encode_answer`, but other threads can run between the pieces of a long list.

    The list may be the value itself, or a field of it.
    """
    if _is_long(value):
        pieces = (
            value[at : at + _ITEMS_PER_PIECE] for at in range(0, len(value), _ITEMS_PER_PIECE)
        )
        return b"[%b]" % b",".join(encode_answer(piece)[1:-1] for piece in pieces)
    if is_dataclass(value) and any(map(_is_long, vars(value).values())):
        entries = (b"%b:%b" % (encode(k), encode_in_pieces(v)) for k, v in vars(value).items())
        return b"{%b}" % b",".join(entries)
    return encode_answer(value)


def _is_long(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, list | tuple) and len(value) > _ITEMS_PER_PIECE


def decode(data: bytes | str, kind: type[_T]) -> _T:
    """Raises ValueError."""
    # The standard library tries next.
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        return msgspec.json.decode(data, type=kind)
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
