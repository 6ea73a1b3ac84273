"""Translate a .gitignore pattern into a regular expression, which never backtracks far.

Glob libraries disagree with git over brackets, slashes and stars, and take exponential time over a
pattern such as `*a*a*a*a*b`. Like git, this matches bytes.
"""

import re
import string

_CHARACTER = rb"\\.|[^\\]"
_ITEM = rb"\[:([^]]*):\]|(%s)(?:-(?!\])(%s))?" % (_CHARACTER, _CHARACTER)
_BRACKET = rb"\[[!^]?+(?>%s)(?:(?!\])(?>%s))*+\]" % (_ITEM, _ITEM)
_TOKEN = re.compile(rb"\*+|%s|%s|\\" % (_BRACKET, _CHARACTER), re.DOTALL)
_GRAPHIC = string.digits + string.ascii_letters + string.punctuation
_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, [*range(32), 127])),
    b"digit": string.digits,
    b"graph": _GRAPHIC,
    b"lower": string.ascii_lowercase,
    b"print": _GRAPHIC + " ",
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_ANY_NAME = rb"(?:[^/]++/)"


def translate(pattern: bytes) -> re.Pattern[bytes]:
    """The result matches a whole path that has a `/` after each name. Raises ValueError."""
    runs = [b""]  # of names, with a ** between one run and the next
    name: list[bytes] = []
    for token in (*(found[0] for found in _TOKEN.finditer(pattern)), None):
        if token not in (b"/", b"\\/", None):
            name.append(token or b"")
            continue
        if len(name) == 1 and name[0].startswith(b"**"):
            runs.append(b"" if token == b"/" else _ANY_NAME)
        else:
            runs[-1] += _name(name) + b"/"
        name = []
    return re.compile(_joined(runs, _ANY_NAME))


def _name(tokens: list[bytes]) -> bytes:
    runs = [b""]
    for token in tokens:
        if token.startswith(b"*"):
            runs.append(b"")
        elif token in (b"[", b"\\"):
            raise ValueError("the pattern ends inside a bracket or an escape")
        elif token.startswith(b"["):
            runs[-1] += _bracket(token[1:-1])
        else:
            runs[-1] += b"[^/]" if token == b"?" else re.escape(token[-1:])
    return _joined(runs, b"[^/]")


def _joined(runs: list[bytes], gap: bytes) -> bytes:
    """Put any number of `gap` between runs. The earliest match of a middle run is always best."""
    middle = b"".join(b"(?>%s*?%s)" % (gap, run) for run in runs[1:-1])
    return runs[0] + middle + (b"%s*%s" % (gap, runs[-1]) if runs[1:] else b"")


def _bracket(inside: bytes) -> bytes:
    negated = inside.startswith((b"!", b"^"))
    members: set[int] = set()
    for item in re.finditer(_ITEM, inside[negated:], re.DOTALL):
        kind, first, last = item.groups()
        if kind is None:
            members.update([first[-1]], range(first[-1], (last or first)[-1] + 1))
        elif kind in _CLASSES:
            members.update(_CLASSES[kind].encode())
        else:
            raise ValueError("the pattern has an unknown class of characters")
    return b"(?!/)[%s%s]" % (b"^" * negated, re.escape(bytes(sorted(members))))
