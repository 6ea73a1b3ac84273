"""Whose record of a host's devices a launch may use."""

import os
import pwd
import subprocess
import sys

import pytest

from gangline.discovery import Device, Inventory, cache

GPU = Inventory((Device(id="a", name="A100", vendor="NVIDIA", type="gpu"),))
NOBODY = pwd.getpwnam("nobody").pw_uid


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GANGLINE_RUNTIME_DIR", str(tmp_path))
    return tmp_path


def file_of_nobody(folder):
    cache.save(GPU)
    return (folder / f"inventory-{os.getuid()}.json").rename(folder / f"inventory-{NOBODY}.json")


@pytest.mark.root
def test_only_the_probe_users_file_is_trusted_beside_our_own(folder):
    path = file_of_nobody(folder)
    assert cache.load([], "nobody") is None  # Another user put it there under that name.
    os.chown(path, NOBODY, -1)
    assert path.stat().st_mode & 0o777 == 0o644
    assert [cache.load([], user) for user in ("nobody", "daemon", "ghost", None)] == [
        GPU, None, None, None,
    ]  # fmt: skip
    path.symlink_to(path.rename(folder / "elsewhere"))
    assert cache.load([], "nobody") is None


def test_a_probe_that_saw_only_some_gpus_serves_and_replaces_no_wider_view(folder):
    cache.save(narrow := Inventory(denied_nodes=("/dev/nvidia0",)))
    assert (cache.load([]), cache.load(["/dev/nvidia0", "/dev/nvidia1"])) == (None, narrow)
    cache.save(GPU)
    cache.save(narrow)
    assert cache.load(["/dev/nvidia0"]) == GPU


@pytest.mark.parametrize(("name", "valid"), [("HOME", True), ("_", True), ("__NV_PRIME", False)])
def test_a_variable_that_a_driver_may_read_outdates_the_cache(folder, monkeypatch, name, valid):
    cache.save(GPU)
    monkeypatch.setenv(name, "changed")
    assert (cache.load([]) == GPU) == valid


CHECK_ACCESS = """
import os, sys
from gangline.discovery import access
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
os.setuid(65534)
print(access.denied_nodes(), [path for path in opened if "nvidia" in path])
print(access.missing_group(found_gpus=True))
"""


@pytest.mark.root
def test_access_is_checked_without_opening_a_gpu():
    devices = "mount -t tmpfs none /dev && mknod -m 666 /dev/nvidia0 c 195 0"
    script = f'{devices} && mknod -m 600 /dev/nvidia1 c 195 1 && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", script, "-", sys.executable, "-c", CHECK_ACCESS]
    assert subprocess.check_output(command, text=True).splitlines() == [
        "['/dev/nvidia1'] []",
        "user nobody may not open /dev/nvidia1; add the user to its group (video or render)",
    ]


@pytest.mark.parametrize("plant", [os.mkdir, os.mkfifo])
def test_what_another_user_plants_under_our_files_name_breaks_nothing(folder, plant):
    plant(folder / f"inventory-{os.getuid()}.json")
    assert cache.load([]) is None
    cache.save(GPU)
    assert cache.load([]) in (None, GPU)
