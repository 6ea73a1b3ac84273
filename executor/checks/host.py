"""Check a host from inside a job, where the limits, groups and cgroups are those that jobs get."""

import os
import resource
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gangline.discovery import DiscoveryError, discover
from gangline.discovery.doctor import Finding, examine
from gangline.discovery.masks import MASKS
from gangline.executor.images.host_check import image_problem
from gangline.units import format_bytes, listed

_DIRECTORY_TIMEOUT_S = 10


def check_settings(directory: str) -> Iterator[Finding]:
    adapters = sorted(path.name for path in Path("/sys/class/infiniband").glob("*"))
    yield _check_memlock(needed=bool(adapters))
    if adapters:
        yield _check_infiniband(listed(adapters))
    yield _check_directory(directory)
    yield check_images()


def check_images() -> Finding:
    """It only warns if images cannot run, since most jobs need none."""
    if not (problem := image_problem()):
        return Finding("ok", "jobs can run in container images")
    lack, _, cure = problem.rpartition("; ")
    return Finding("warning", f"jobs cannot run in container images: {lack}", cure)


def check_devices(ids: Sequence[str]) -> Iterator[Finding]:
    """What `gangline doctor` finds, for these devices or else for all. This removes the masks."""
    for name in MASKS:
        os.environ.pop(name, None)
    try:
        inventory = discover()
    except DiscoveryError as error:
        yield Finding("problem", str(error), "correct that setting")
        return
    devices = tuple(device for device in inventory.devices if device.id in ids or not ids)
    for finding in examine(replace(inventory, devices=devices)):
        if "--cpu-devices" not in (finding.cure or ""):  # The agent has chosen its devices.
            yield finding
    if missing := sorted({*ids} - {device.id for device in devices}):
        yield Finding(
            "problem",
            f"a job does not find {listed(missing)}, which the scheduler lists",
            "look for it in `dmesg`, and check that this user may open its device file",
        )


def _check_memlock(needed: bool) -> Finding:
    limit, _ = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    if limit == resource.RLIM_INFINITY:
        return Finding("ok", "locked memory is unlimited")
    what = f"locked memory is limited to {format_bytes(limit)}"
    if not needed:
        return Finding("ok", f"{what}, which matters only with InfiniBand")
    return Finding(
        "problem",
        f"{what}, but InfiniBand needs it unlimited",
        "set LimitMEMLOCK=infinity in the agent's systemd unit, and restart the agent",
    )


def _check_infiniband(adapters: str) -> Finding:
    what = f"jobs cannot use InfiniBand ({adapters})"
    names = sorted(path.name for path in Path("/sys/class/infiniband_verbs").glob("uverbs*"))
    if not names:
        cure = "run `sudo modprobe ib_uverbs`, and have it loaded at boot"
        return Finding("problem", f"{what}: it has no uverbs device", cure)
    for node in (f"/dev/infiniband/{name}" for name in names):
        try:
            os.close(os.open(node, os.O_RDWR))
        except OSError as error:
            return Finding(
                "problem",
                f"{what}: {node}: {error.strerror}",
                "install rdma-core, whose udev rules open /dev/infiniband/* to all users; if the "
                "agent has cgroups/devices, list those files in its --allowed_devices",
            )
    return Finding("ok", f"jobs can use InfiniBand ({adapters})")


def _check_directory(directory: str) -> Finding:
    # In a child process, because a file server that is down blocks whoever asks it.
    enter = ["/bin/sh", "-c", 'cd "$0"', directory]
    try:
        subprocess.run(enter, check=True, capture_output=True, timeout=_DIRECTORY_TIMEOUT_S)
    except subprocess.TimeoutExpired:
        what = f"the directory {directory} did not answer in {_DIRECTORY_TIMEOUT_S} s"
        return Finding("problem", what, "check its file server, and mount it again")
    except subprocess.CalledProcessError:
        return Finding(
            "problem",
            f"the directory {directory} does not exist or cannot be entered",
            "mount it there, or run this from a directory that all hosts have; without a shared "
            "file system, jobs need --upload",
        )
    return Finding("ok", f"the directory {directory} is there")
