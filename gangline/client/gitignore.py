"""Decide which files git would ignore, without needing git or a repository."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from gangline.client.git_patterns import translate
from gangline.textfile import read_text


@dataclass(frozen=True)
class Rule:
    base: Path
    matcher: re.Pattern[bytes]
    ignores: bool
    folders_only: bool


def rules_in(folder: Path, name: str = ".gitignore") -> list[Rule]:
    if not os.path.isfile(folder / name):
        return []
    lines = read_text(folder / name).split("\n")
    return [rule for line in lines if (rule := _rule(folder, line))]


def rules_around(folder: Path) -> list[Rule]:
    """The rules that `folder` inherits from the repository that contains it, outermost first."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)
    parents = (parent for parent in reversed(folder.parents) if parent.is_relative_to(top))
    return rules_in(top, ".git/info/exclude") + [r for parent in parents for r in rules_in(parent)]


def is_ignored(path: Path, is_folder: bool, rules: list[Rule]) -> bool:
    """Whether `path` is ignored. The last matching rule decides.

    This assumes that the path's parent folder is not ignored.
    """
    for rule in reversed(rules):
        applies = is_folder or not rule.folders_only
        if applies and rule.matcher.fullmatch(bytes(path.relative_to(rule.base)) + b"/"):
            return rule.ignores
    return False


def _rule(base: Path, line: str) -> Rule | None:
    line = line.removesuffix("\r")
    trimmed = line.rstrip(" ")
    backslashes = len(trimmed) - len(trimmed.rstrip("\\"))
    line = line[: len(trimmed) + backslashes % 2]  # An escaped space stays.
    pattern = line.removeprefix("!").removesuffix("/")
    if line.startswith("#") or not pattern:
        return None
    pattern = pattern.removeprefix("/") if "/" in pattern else f"**/{pattern}"
    try:
        matcher = translate(os.fsencode(pattern))
    except ValueError:
        return None  # As in git, an invalid pattern matches nothing.
    return Rule(base, matcher, not line.startswith("!"), line.endswith("/"))
