import contextlib
import os
import platform
import shutil
import threading
import time

import psutil
import pytest
from hypothesis import settings

from gangline.executor.prctl import adopt_orphans
from gangline.localcluster.daemon import reserved_port
from support import gpus
from support.cgroups import CONTROLLERS, own_cgroup_tree
from support.installation import Site
from support.terminals import Keyboard
from support.waiting import alive, until

settings.register_profile("gangline", derandomize=True, deadline=None, database=None)
settings.load_profile("gangline")

# Tests that this machine cannot run are left out, by name, and never skipped.
_ABLE = {"root": os.geteuid() == 0}
_ABLE["isolator"] = (
    _ABLE["root"]
    and platform.machine() == "x86_64"  # The agent itself loads the stand-in NVML.
    and all(os.access(f"/sys/fs/cgroup/{name}/tasks", os.W_OK) for name in CONTROLLERS)
)
_TOOLS = {
    "systemd": shutil.which("systemd-analyze"),
    "vagrant": shutil.which("vagrant"),
    "zookeeper": os.path.exists("/usr/share/java/zookeeper.jar"),
}
_ABLE |= {name: bool(found or os.environ.get("CI")) for name, found in _TOOLS.items()}


def pytest_configure():
    adopt_orphans()  # so that whatever a test leaves behind is found among our children
    threading.Thread(target=_reap_orphans, daemon=True).start()
    # Or each of thousands of commands and executors would compile Gangline anew.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for name in os.environ.keys() - {"GANGLINE_MESOS_SYSROOT"}:
        if name.endswith("_VISIBLE_DEVICES") or name.startswith("GANGLINE_"):
            del os.environ[name]


def _reap_orphans():
    """Do init's job too: a restarted agent waits until its dead executors' pids are gone."""
    while True:
        for child in psutil.Process().children():
            with contextlib.suppress(OSError):
                is_orphan = os.getsid(child.pid) != os.getsid(0) and child.pid not in Keyboard.pids
                if is_orphan and not alive(child.pid):
                    os.waitpid(child.pid, os.WNOHANG)
        time.sleep(0.5)


def pytest_report_header():
    return [f"left out on this machine: tests marked {m}" for m, able in _ABLE.items() if not able]


def pytest_collection_modifyitems(config, items):
    unable = [i for i in items if any(not _ABLE.get(m.name, True) for m in i.iter_markers())]
    config.hook.pytest_deselected(items=unable)
    items[:] = [item for item in items if item not in unable]


def pytest_sessionfinish(session):
    if session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True, scope="module")
def _no_process_left():
    def left():
        return [child for child in psutil.Process().children(recursive=True) if alive(child.pid)]

    yield
    try:
        until(lambda: not left(), timeout_s=10)
    except AssertionError:
        commands = [process.cmdline() for process in left()]
        for process in left():
            process.kill()
        pytest.fail(f"left running: {commands}")


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def silent_port():
    """A port of loopback on which nothing listens."""
    with reserved_port() as port:
        yield port


@pytest.fixture
def cgroup_flags():
    with own_cgroup_tree() as flags:
        yield flags


@pytest.fixture(scope="session")
def drivers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    gpus.build_drivers(folder)
    return folder


@pytest.fixture
def machine(drivers, tmp_path, monkeypatch):
    """Give this process, and its children, the GPUs that the test names."""

    def build(devices, **host):
        built = gpus.Machine(drivers, tmp_path / "machine", devices, **host)
        for name, value in built.env.items():
            monkeypatch.setenv(name, value)
        return built

    return build
