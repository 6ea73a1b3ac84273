"""Conditions on a device or its agent, such as `memory>=40GiB` or `model~A100|H100`."""

import difflib
import functools
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gangline.spec.memory_sizes import size_as_sold
from gangline.units import parse_bytes

ATTRIBUTE = "attr."
HOST = "host"


def version(text: str) -> tuple[int, ...]:
    """Parse a version into a tuple, so that 12.10 sorts after 12.4, and 8 equals 8.0."""
    if not re.fullmatch(r"\d{1,9}(\.\d{1,9}){0,2}", text):
        raise ValueError(f"{text!r} is not a version, like 8.0")
    return (*map(int, text.split(".")), 0, 0)[:3]


def _count(text: str) -> int:
    if not re.fullmatch(r"\d{1,9}", text):
        raise ValueError(f"{text!r} is not a whole number")
    return int(text)


def _type(text: str) -> str:
    kind = {"fpga": "accelerator"}.get(text.lower(), text.lower())
    if kind not in ("gpu", "integrated", "simulator", "cpu", "accelerator"):
        raise ValueError(f"{text!r} is not gpu, integrated, simulator, cpu, accelerator or fpga")
    return kind


_ORDERED_KEYS: dict[str, Callable[[str], Any]] = {
    "memory": parse_bytes,
    "local_memory": parse_bytes,
    "compute_units": _count,
    "compute_capability": version,
    "cuda_version": version,
    "opencl_version": version,
}
_TEXT_KEYS: dict[str, Callable[[str], Any]] = {
    "model": str.lower,
    "vendor": str.lower,
    "extension": str.lower,
    "type": _type,
    HOST: str.lower,
}
_ALIASES = {
    "cuda": "cuda_version",
    "opencl": "opencl_version",
    "extensions": "extension",
    "hostname": HOST,
}
_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
    "~": operator.contains,
}


@dataclass(frozen=True)
class Requirement:
    key: str
    comparison: str
    negated: bool
    values: tuple[Any, ...]
    """The alternatives, written with `|` between them. The comparison must hold for one of them."""

    def holds(self, facts: Sequence[Any]) -> bool:
        """Whether a device meets this requirement.

        `facts` holds the device's values for `key`. It is empty if the value is unknown, and has
        several items for `extension`, `model` and `type`.
        """
        if self.key.startswith(ATTRIBUTE):
            facts = [f for fact in facts if (f := _attribute(fact, self.comparison)) is not None]
        test = _TESTS[self.comparison]
        pairs = [(fact, value) for fact in facts for value in self.values]
        if self.key == "memory":
            # Every size from the one reported to the one sold counts as equal to the card's.
            pairs = [(min(max(fact, value), size_as_sold(fact)), value) for fact, value in pairs]
        return self.negated != any(test(fact, value) for fact, value in pairs)


@functools.lru_cache(maxsize=4096)
def parse_requirement(text: str) -> Requirement:
    match = re.fullmatch(r"\s*([\w./-]+)\s*(>=|<=|==|!=|!~|[<>=~])\s*([^\s<>=~].*?)\s*", text)
    if not match:
        raise ValueError(
            f"{text!r} is not a condition like 'memory>=40GiB'; in a shell, put it in quotes"
        )
    key, symbol, values = match.groups()
    comparison = {"==": "=", "!=": "=", "!~": "~"}.get(symbol, symbol)
    if key.startswith(ATTRIBUTE):
        parse = functools.partial(_attribute, comparison=comparison)
    else:
        key = key.lower().replace("-", "_")
        key = _ALIASES.get(key, key)
        parse = functools.partial(_parser(key, symbol))
    if key == HOST:  # Lists of hosts are written with commas everywhere else.
        values = values.replace(",", "|")
    alternatives = [value.strip().strip("'\"") for value in values.split("|")]
    parsed = tuple(map(parse, alternatives))
    if None in parsed or "" in alternatives:
        raise ValueError(
            f"{text!r} has an empty value, or uses < or > with a value that is not a number"
        )
    return Requirement(key, comparison, symbol.startswith("!"), parsed)


def _parser(key: str, symbol: str) -> Callable[[str], Any]:
    if key in _ORDERED_KEYS and "~" not in symbol:
        return _ORDERED_KEYS[key]
    if key in _TEXT_KEYS and symbol[0] not in "<>":
        return _TEXT_KEYS[key]
    if key in _ORDERED_KEYS or key in _TEXT_KEYS:
        raise ValueError(f"{key} cannot be compared with {symbol}")
    close = difflib.get_close_matches(key, [*_ORDERED_KEYS, *_TEXT_KEYS], n=1)
    raise ValueError(
        f"a device has no {key}; did you mean {close[0]}?"
        if close
        else f"a device has no {key}; for an agent's attribute, write {ATTRIBUTE}{key}"
    )


def _attribute(text: str, comparison: str) -> float | str | None:
    """Convert an attribute's value to a number or to text, as the comparison needs.

    Mesos does not say whether an attribute is meant as a number. Returns None if the comparison
    needs a number and the value is not one.
    """
    if comparison != "~" and re.fullmatch(r"-?\d+(\.\d+)?", text):
        return float(text)
    return text.lower() if comparison in "=~" else None
