"""Discovery and the monitor, with the oldest libraries that setup.cfg allows."""

import json
import os
import subprocess
import sys
from configparser import ConfigParser
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.gpus import amd, dgx1, mig_host, nvidia
from support.monitor import last_readings
from support.nvidia_builds import load_first

pytestmark = pytest.mark.production

ROOT = Path(__file__).parents[2]
USED_BY_DISCOVERY = {"msgspec", "numpy", "nvidia-ml-py", "psutil", "pyopencl", "PyYAML"}
DISCOVER = """
import dataclasses, json
from gangline.discovery import discover
print(json.dumps(dataclasses.asdict(discover())))
"""


@pytest.fixture(scope="module")
def old_python(tmp_path_factory):
    setup = ConfigParser()
    setup.read(ROOT / "setup.cfg")
    declared = map(Requirement, setup["options"]["install_requires"].strip().splitlines())
    wanted = [str(each) for each in declared if each.name in USED_BY_DISCOVERY]
    assert len(wanted) == len(USED_BY_DISCOVERY)
    folder = tmp_path_factory.mktemp("oldest")
    python, uv = folder / "bin" / "python", [sys.executable, "-m", "uv", "--quiet"]
    env = {"UV_NATIVE_TLS": "1", **os.environ}  # Trust the certificates that this machine trusts.
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    install = ["pip", "install", "--python", python, "--resolution=lowest-direct"]
    subprocess.run([*uv, *install, "--only-binary=:all:", *wanted], check=True, env=env)
    next(folder.glob("lib/*/site-packages")).joinpath("gangline.pth").write_text(str(ROOT))
    return python


def inventory(python):
    return json.loads(subprocess.check_output([python, "-P", "-c", DISCOVER]))


@pytest.mark.parametrize("cards", [dgx1, mig_host, lambda: [nvidia(1), amd(0xC1)]])
def test_they_find_what_the_newest_find(old_python, machine, monkeypatch, tmp_path, cards):
    machine([card | {"numa": None} for card in cards()])  # The oldest pynvml cannot ask for it.
    (tmp_path / "devices.yaml").write_text("exclude: []")
    monkeypatch.setenv("GANGLINE_DEVICES_FILE", str(tmp_path / "devices.yaml"))
    old = inventory(old_python)
    assert (len(old["devices"]) > 1, old["notes"]) == (True, [])
    assert old == inventory(sys.executable)


def test_they_monitor_gpus_and_slices(old_python, machine):
    cards = mig_host()
    cards[0] |= {"busy_percent": 80, "used_mib": 100, "pids": [7, 8, 9]}
    whole, part = last_readings(machine(cards), [0, 2], {2: {"xid": 48}}, old_python)
    assert (whole.busy_percent, whole.memory_mib, whole.pids) == (80, 100, (7, 8, 9))
    assert (whole.fault, part.fault) == (None, "Xid 48")


def test_they_monitor_an_old_driver(old_python, machine, monkeypatch, tmp_path):
    gpus = machine([nvidia(1, busy_percent=80)])
    load_first(monkeypatch, tmp_path, "libnvidia-ml.so.1", "R470")
    (reading,) = last_readings(gpus, [0], {0: {"xid": 48}}, old_python)
    assert (reading.busy_percent, reading.fault) == (80, "Xid 48")
