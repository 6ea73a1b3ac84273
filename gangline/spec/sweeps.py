"""List a sweep's combinations of values, and fill them into a job's fields."""

import itertools
import json
import math
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

MAX_MEMBERS = 10_000
_MAX_FILLED_BYTES = 64 << 10
_MAX_REPEATED_BYTES = 16 << 20
_NAME_LENGTH = 200
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}")
# An output pattern may also contain `{{` and `}}` for literal braces, and the names that the
# executor fills in.
_OUTPUT_PART = re.compile(r"\{\{|\}\}|\{(?:job|rank|attempt)\}|" + _PLACEHOLDER.pattern)


def placeholders(fields: Mapping[str, Any]) -> list[str]:
    """Each {NAME} that a sweep could fill in a job's command, env, name and output."""
    texts = [*fields["command"], *(fields.get("env") or {}).values(), fields.get("name") or ""]
    in_output = (part[1] for part in _OUTPUT_PART.finditer(fields.get("output") or ""))
    return [*_names_in(texts), *filter(None, in_output)]


def check(sweep: Mapping[str, Sequence[str]], fields: Mapping[str, Any]) -> None:
    """Raise ValueError if the sweep or the output pattern is invalid."""
    output = fields.get("output") or ""
    unknown = {part[1] for part in _OUTPUT_PART.finditer(output)} - {None, *sweep}
    if unknown or re.search(r"[{}]|%[jJtNA]", _OUTPUT_PART.sub("", output)):
        of_slurm = re.search("%[jJtNA]", output)
        raise ValueError(
            "output: may use {job}, {rank}, {attempt} and a sweep's names, "
            "as in out/{job}.{rank}.log" + (f"; {of_slurm[0]} is Slurm's" if of_slurm else "")
        )
    used = Counter(placeholders(fields))
    members = 1
    for name, values in sweep.items():
        if not _PLACEHOLDER.fullmatch(f"{{{name}}}"):
            raise ValueError(f"sweep: {name!r} is not a name like lr or batch_size")
        if not values or "" in values:
            raise ValueError(f"sweep: {name} has an empty value")
        if name not in used:
            raise ValueError(
                f"sweep: the command has no {{{name}}} to fill, nor has env, name or output"
            )
        members *= len(values)
        if members > MAX_MEMBERS:
            raise ValueError(f"sweep: it has more combinations than the limit of {MAX_MEMBERS}")
    filled = sum(used[name] * max(len(os.fsencode(v)) for v in sweep[name]) for name in sweep)
    if filled > _MAX_FILLED_BYTES:
        raise ValueError("sweep: its values add more than the limit of 64 KiB to the command")
    in_each_record = json.dumps([fields.get("require"), fields.get("prefer")])
    if members * len(in_each_record) > _MAX_REPEATED_BYTES:
        raise ValueError(
            f"sweep: require and prefer, repeated for its {members} members, are more than the "
            "limit of 16 MiB; shorten them or split the sweep"
        )


def size(sweep: Mapping[str, Sequence[str]]) -> int:
    return math.prod(map(len, sweep.values()))


def combination(sweep: Mapping[str, Sequence[str]], place: int) -> dict[str, str]:
    """The combination at index `place`, counting from 0. The last name varies fastest."""
    chosen = {}
    for name in reversed(list(sweep)):
        place, index = divmod(place, len(sweep[name]))
        chosen[name] = sweep[name][index]
    return dict(reversed(chosen.items()))


def fill(text: str, values: Mapping[str, str]) -> str:
    """Replace each {NAME} that is in `values`. Other braces, and those in a value, are kept."""
    return _PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def fill_output(pattern: str, values: Mapping[str, str]) -> str:
    """Like `fill`, but the result is still a pattern, so braces in a value are doubled."""
    escaped = {name: re.sub(r"[{}]", r"\g<0>\g<0>", value) for name, value in values.items()}
    return _OUTPUT_PART.sub(lambda found: escaped.get(found[1], found[0]), pattern)


def member_names(name: str, sweep: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Fill in the name, and append the values that it does not use, to tell members apart."""
    placed = sweep.keys() & _names_in([name])
    appended = _names_to_append({key: sweep[key] for key in sweep if key not in placed})
    shown = placed.union(appended)
    # The rest have one value each, so leaving them out changes no member's place.
    choices = {
        key: [value[:_NAME_LENGTH] for value in values]
        for key, values in sweep.items()
        if key in shown or len(values) > 1
    }
    for chosen in itertools.product(*choices.values()):
        values = dict(zip(choices, chosen, strict=True))
        rest = _labels((key, values[key]) for key in appended)[:_NAME_LENGTH]
        yield fill(name, values)[:_NAME_LENGTH] + (f"[{rest}]" if rest else "")


def _names_to_append(sweep: Mapping[str, Sequence[str]]) -> list[str]:
    """All of them if they fit, and otherwise those whose values differ between members."""
    if len(_labels((key, max(values, key=len)) for key, values in sweep.items())) <= _NAME_LENGTH:
        return list(sweep)
    varying = [key for key, values in sweep.items() if len(values) > 1]
    return varying or list(sweep)[: _NAME_LENGTH // len("a=1,")]


def _labels(values: Iterable[tuple[str, str]]) -> str:
    return ",".join(f"{key[:_NAME_LENGTH]}={value[:40]}" for key, value in values)


def _names_in(texts: Iterable[str]) -> list[str]:
    return [name for text in texts for name in _PLACEHOLDER.findall(text)]
