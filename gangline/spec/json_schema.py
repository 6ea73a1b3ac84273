"""The JSON Schema of job files, for editors.

It is looser than the HTTP API's schema, because job files accept more ways to write a value.
"""

from typing import Any

from gangline.spec.fields import FILLED_BY_CLIENTS, Kind, names_of
from gangline.spec.model import JobSpec

# An editor sees `1` or `true` as a number or a boolean. Gangline reads every scalar as text, so all
# three types are valid.
_SCALAR = {"type": ["string", "number", "boolean"]}
_SCALARS = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
_DURATION = {"anyOf": [{"type": "string"}, {"const": 0}]}
_LOOSER: dict[str, dict[str, Any]] = {
    "command": _SCALARS,
    **dict.fromkeys(names_of(Kind.TEXT), _SCALAR),
    **dict.fromkeys(names_of(Kind.LIST, Kind.ID_LIST), _SCALARS),
    **dict.fromkeys(names_of(Kind.DURATION), _DURATION),
    "env": {"type": "object", "additionalProperties": {"anyOf": [_SCALAR, {"type": "null"}]}},
    "sweep": {"type": "object", "additionalProperties": _SCALARS},
}


def job_file_schema() -> dict[str, Any]:
    properties = {}
    for name, field in JobSpec.model_json_schema()["properties"].items():
        if name not in FILLED_BY_CLIENTS:
            notes = {key: field.pop(key) for key in ("description", "default") if key in field}
            del field["title"]
            entry = notes | {"anyOf": [_LOOSER.get(name) or _without_null(field), {"type": "null"}]}
            properties[name] = properties[name.replace("_", "-")] = entry
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A Gangline job file",
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
    }


def _without_null(field: dict[str, Any]) -> dict[str, Any]:
    kinds = [kind for kind in field.get("anyOf", [field]) if kind != {"type": "null"}]
    return kinds[0] if len(kinds) == 1 else {"anyOf": kinds}
