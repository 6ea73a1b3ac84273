"""Read a hand-written YAML mapping, keeping every scalar as the text that was typed.

YAML's implicit typing would turn `010` into 8, `1.10` into 1.1, `no` into false and `1:30:00` into
5400. Instead, the models that receive these fields convert the numbers and booleans.
"""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from gangline.errors import InvalidRequestError, unknown_key

MAX_BYTES = 1 << 20
MAX_DEPTH = 16
MAX_VALUES = 100_000
_MAX_EXPANDED_BYTES = 4 * MAX_BYTES
_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class YamlFile:
    path: Path
    fields: dict[str, Any]
    lines: dict[str, int]

    def locate(self, key: str) -> str:
        return f"{self.path}, line {self.lines[key]}: {key}" if key in self.lines else key

    def refuse_unknown(self, known: Collection[str]) -> None:
        for key in self.lines.keys() - set(known):
            raise InvalidRequestError(f"{self.locate(key)}: {unknown_key(key, known)}")


def read_yaml(path: Path, may_be_empty: bool = False) -> YamlFile:
    """Read the file. In top-level keys, `-` is treated as `_`, so keys can be spelt like flags.

    A top-level key with no value is left out of `fields`.
    """
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidRequestError(f"cannot read {path}: {error.strerror}") from None
    if len(raw) > MAX_BYTES:
        raise InvalidRequestError(f"{path} is larger than the limit of 1 MiB")
    try:
        text = _with_plain_spaces(raw.decode(json.detect_encoding(raw)))
        _check_size(text)
        root = yaml.compose(text, Loader=yaml.BaseLoader)
        if root is None and may_be_empty:
            return YamlFile(path, {}, {})
        if not isinstance(root, yaml.MappingNode):
            raise InvalidRequestError(f"{path} must hold `key: value` lines")
        fields, lines = {}, {}
        for key, (line, node) in _entries(root).items():
            if (name := key.replace("-", "_")) in lines:
                raise _error(node, f"{key} is given twice")
            lines[name] = line
            if not (isinstance(node, yaml.ScalarNode) and not node.style and node.value in _NULLS):
                fields[name] = _value(node)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem = "YAML allows no tab here; use spaces"
        raise InvalidRequestError(f"{path}, line {line}: {problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        reason = str(error).partition("\n")[0]
        raise InvalidRequestError(f"{path} is not UTF-8 or UTF-16 text: {reason}") from None
    except (ValueError, OverflowError):
        problem = "has a \\U escape that is no character, or a %YAML version that is none"
        raise InvalidRequestError(f"{path} {problem}") from None
    return YamlFile(path, fields, lines)


def _with_plain_spaces(text: str) -> str:
    """Replace no-break spaces in indentation and after keys with ordinary spaces.

    Text pasted from a web page often has them, and YAML does not treat them as white space.
    """
    indent_and_key = r"(?m)^[ \xa0]*(?:-[ \xa0]+)?(?:[\w-]+:\xa0)?"
    return re.sub(indent_and_key, lambda match: match[0].replace("\xa0", " "), text)


def _error(where: yaml.Node | yaml.Event, problem: str) -> yaml.MarkedYAMLError:
    mark: Any = where.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _check_size(text: str) -> None:
    """Refuse a document that would be too large or too deep once its aliases are expanded.

    The size is computed from the parser's events, without expanding anything.
    """
    values = size = deepest = 0
    anchors: dict[str | None, tuple[int, int, int]] = {}
    opened: list[tuple[str | None, int, int, int]] = []
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _error(
                    event,
                    f"*{event.anchor} refers to nothing; its anchor's value must end before it",
                )
            more_values, more_size, depth = anchors[event.anchor]
            values, size = values + more_values, size + more_size
            deepest = max(deepest, len(opened) + depth)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = (1, len(event.value), 0)
            values, size = values + 1, size + len(event.value)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values, size, deepest))
            values, deepest = values + 1, len(opened)
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values_before, size_before, deepest_before = opened.pop()
            anchors[anchor] = (values - values_before, size - size_before, deepest - len(opened))
            deepest = max(deepest, deepest_before)
        if deepest > MAX_DEPTH:
            raise _error(event, f"nested deeper than the limit of {MAX_DEPTH}")
        if values > MAX_VALUES or size > _MAX_EXPANDED_BYTES:
            raise _error(event, f"expands past the limit of {MAX_VALUES} values or 4 MiB")


def _entries(mapping: yaml.MappingNode) -> dict[str, tuple[int, yaml.Node]]:
    merged: dict[str, tuple[int, yaml.Node]] = {}
    own: dict[str, tuple[int, yaml.Node]] = {}
    for key, node in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _error(key, "a key must be text; put a value that starts with { in quotes")
        if key.value == "<<":
            for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                if not isinstance(source, yaml.MappingNode):
                    raise _error(source, "only a mapping can be merged with <<")
                merged = _entries(source) | merged
        elif key.value in own:
            raise _error(key, f"{key.value} is given twice")
        else:
            own[key.value] = (key.start_mark.line + 1, node)
    return merged | own


def _value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.MappingNode):
        return {key: _value(value) for key, (_, value) in _entries(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [_value(item) for item in node.value]
    return node.value
