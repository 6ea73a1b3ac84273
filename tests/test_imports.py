"""Imports go only in the directions that docs/architecture.md gives."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PARTS = {"cli", "discovery", "executor", "framework", "localcluster"}
MAY_IMPORT = {
    "gangline": set(),
    "discovery": {"gangline"},
    "executor": {"gangline", "discovery"},
    "framework": {"gangline", "discovery"},
    "localcluster": {"discovery"},
}
PURE = """
    bisect collections dataclasses enum functools gangline heapq itertools math operator random sys
    typing
"""


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())) if "_pymesos" not in path.parts else ():
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_directions(folder):
    ours = [name.split(".")[1] for name in imports(folder) if name.startswith("gangline.")]
    assert {part if part in PARTS else "gangline" for part in ours} - {folder} <= MAY_IMPORT[folder]


def test_the_core_has_no_socket_thread_clock_or_file():
    names = set(imports("framework/core"))
    assert {name.partition(".")[0] for name in names} <= set(PURE.split())
    assert all(".core." in name for name in names if name.startswith("gangline.framework"))


def test_submit_loads_nothing_heavy():
    program = "import sys, gangline.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-Pc", program], text=True).split()
    assert not {"typer", "pydantic", "msgspec", "yaml", "rich"} & set(loaded)
