"""Imports go only in the directions that the design allows, and each state has one owner."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("cli", "discovery", "executor", "framework", "gangline", "localcluster")

# Every module may import its own package and the modules directly in gangline/. Beyond that, each
# package may import what its line names, with `gangline.` and `framework.` left off.
FRAMEWORK_WIDE = "protocol images spec ssh discovery worker"
CORE_BASE = "core.state core.events core.actions core.context"
MAY_IMPORT = {
    "protocol": "",
    "images": "protocol",
    "spec": "images",
    "ssh": "protocol",
    "client": "images protocol spec ssh",
    "discovery": "protocol",
    "localcluster": "discovery",
    "executor": "discovery images protocol spec.reserved_env ssh",
    "worker": "",
    "core.state": "",
    "core.events": "core.state",
    "core.actions": "core.state",
    "core.context": CORE_BASE,
    "core.queueing": CORE_BASE,
    "core.placement": f"{CORE_BASE} core.queueing",
    "core.health": CORE_BASE,
    "core.lifecycle": f"{CORE_BASE} core.health core.queueing core.placement.decisions",
    "core": "core",
    "store": "core.state",
    "backends": "core.state core.events core.actions",
    "runtime": "core store backends.base",
    "services": "runtime store core backends.base",
    "api": "services",
    "simulation": "core",
    "server": "api backends core runtime services store",
    "cli": f"""
        {FRAMEWORK_WIDE} client executor localcluster backends core runtime server simulation
        store.backup
    """,
}
PURE = """
    bisect collections contextlib dataclasses enum functools gangline heapq itertools math msgspec
    operator random re sys typing
"""
SHARED = {path.stem for path in (ROOT / "gangline").glob("*.py")} | {"__version__", "_pymesos"}
SOURCES = [
    path.relative_to(ROOT)
    for folder in FOLDERS
    for path in (ROOT / folder).rglob("*.py")
    if path.resolve() == path and "_pymesos" not in path.parts
]


def short_name(module):
    return module.removeprefix("gangline.").removeprefix("framework.")


def is_in(module, packages):
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def nodes(path):
    return ast.walk(ast.parse((ROOT / path).read_text()))


def imports(path):
    for node in nodes(path):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = ".".join(path.parent.parts)
            package = package if path.parts[0] == "gangline" else f"gangline.{package}"
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def test_directions():
    wrong = []
    for path in SOURCES:
        module = short_name(".".join(path.with_suffix("").parts))
        package = next((name for name in MAY_IMPORT if is_in(module, [name])), None)
        allowed = [*SHARED, package, *MAY_IMPORT.get(package, "").split()]
        allowed += FRAMEWORK_WIDE.split() if path.parts[0] == "framework" else []
        allowed += ["client"] if module == "__init__" else []  # It loads that on demand.
        ours = (short_name(name) for name in imports(path) if name.startswith("gangline."))
        wrong += [f"{path} imports {name}" for name in ours if not is_in(name, allowed)]
    assert wrong == []


def test_the_core_has_no_socket_thread_clock_or_file():
    names = {name for path in SOURCES if "core" in path.parts for name in imports(path)}
    assert {name.partition(".")[0] for name in names} == set(PURE.split())


def writers(is_target):
    """The files of the framework that assign to such an attribute."""
    return {
        path.relative_to("framework")
        for path in SOURCES
        for node in (nodes(path) if path.parts[0] == "framework" else ())
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_target(node)
    }


def test_each_piece_of_state_has_one_owner():
    assert writers(lambda node: node.attr == "state") == {Path("core/state/job_table.py")}
    assert writers(lambda node: ast.unparse(node.value) == "host") == {
        Path("core/state/cluster.py")
    }
    of_jobs = writers(lambda node: ast.unparse(node.value) in ("job", "attempt", "task", "each"))
    assert {path.parent for path in of_jobs} == {Path("core/state"), Path("core/lifecycle")}


def loaded_by(program, *arguments, env=None):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
    command = [sys.executable, "-Pc", report + program, *arguments]
    return subprocess.check_output(command, text=True, env=env).split()


def test_a_submit_loads_nothing_heavy(site):
    site.serve("--cpu-devices", 1)
    program = "from gangline.cli.main import main; main()"
    job, *loaded = loaded_by(program, "submit", "--", "true", env=site.env)
    assert site.reach(int(job), "succeeded")
    assert not {"typer", "pydantic", "msgspec", "yaml", "rich"} & set(loaded)


def test_run_does_not_load_typer():
    assert "typer" not in loaded_by("import gangline.cli.commands.run")


def test_the_executor_loads_neither_the_client_nor_pydantic():
    loaded = loaded_by("import gangline.executor.task, gangline.executor.mesos_link")
    heavy = {"gangline.client", "gangline.protocol.api_types", "pydantic", "asyncio", "asyncssh"}
    assert not heavy & set(loaded)
