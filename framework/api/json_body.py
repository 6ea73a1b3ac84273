"""Parse a request's JSON, refusing first what would be costly to parse or to validate."""

import json
from typing import Any

from gangline.errors import InvalidRequestError

MAX_BYTES = 4 << 20
_MAX_VALUES = 200_000
_MAX_FIELDS = 1000  # pydantic makes an error for each unknown one


def parse(body: bytes | bytearray) -> Any:
    try:
        text = body.decode(json.detect_encoding(body), "surrogatepass")
        if len(text) > _MAX_VALUES and _has_too_many_values(text):
            raise InvalidRequestError(f"the request is over the limit of {_MAX_VALUES:,} values")
        value = json.loads(text)
    except RecursionError:
        raise InvalidRequestError("the request is nested too deeply") from None
    except ValueError as error:
        raise InvalidRequestError(f"the request is not JSON: {error}") from None
    if isinstance(value, dict) and len(value) > _MAX_FIELDS:
        raise InvalidRequestError(f"the request is over the limit of {_MAX_FIELDS:,} fields")
    return value


def _has_too_many_values(text: str) -> bool:
    """Each value but the outermost follows a comma or a bracket that is outside any string."""
    unescaped = text.replace("\\\\", "").replace('\\"', "")
    if unescaped.count('"') > 4 * _MAX_VALUES:  # A value and its key have at most four.
        return True
    outside_strings = "".join(unescaped.split('"')[::2])
    return sum(map(outside_strings.count, ",[{")) > _MAX_VALUES
