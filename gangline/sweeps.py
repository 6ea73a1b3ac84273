"""A sweep's combinations, and the command that each makes."""

import math
import os
import re
from collections.abc import Mapping, Sequence

MAX_MEMBERS = 10_000
_MAX_FILLED_BYTES = 64 << 10
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.-]*)\}")


def check(sweep: Mapping[str, Sequence[str]], command: Sequence[str]) -> None:
    """Raises ValueError."""
    used = {name for word in command for name in _PLACEHOLDER.findall(word)}
    for name, values in sweep.items():
        if not _PLACEHOLDER.fullmatch(f"{{{name}}}"):
            raise ValueError(f"sweep: {name!r} is not a name like lr or batch_size")
        if not values or "" in values:
            raise ValueError(f"sweep: {name} has an empty value")
        if name not in used:
            raise ValueError(f"sweep: the command has no {{{name}}} to fill")
    longest = {name: max(len(os.fsencode(v)) for v in values) for name, values in sweep.items()}
    filled = sum(longest.get(name, 0) for word in command for name in _PLACEHOLDER.findall(word))
    if filled > _MAX_FILLED_BYTES:
        raise ValueError("sweep: its values add more than the limit of 64 KiB to the command")
    if size(sweep) > MAX_MEMBERS:
        raise ValueError(f"sweep: it has more combinations than the limit of {MAX_MEMBERS}")


def size(sweep: Mapping[str, Sequence[str]]) -> int:
    return math.prod(map(len, sweep.values()))


def combination(sweep: Mapping[str, Sequence[str]], place: int) -> dict[str, str]:
    """Counting from 0. The last name varies fastest."""
    chosen = {}
    for name in reversed(list(sweep)):
        place, index = divmod(place, len(sweep[name]))
        chosen[name] = sweep[name][index]
    return dict(reversed(chosen.items()))


def fill(command: Sequence[str], values: Mapping[str, str]) -> list[str]:
    """Other braces, and braces in a value, stay as they are."""
    return [_PLACEHOLDER.sub(lambda m: values.get(m[1], m[0]), word) for word in command]
