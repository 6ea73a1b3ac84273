"""Take devices for a task, against every other executor on the host."""

import fcntl
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gangline.discovery import Device, Inventory
from gangline.discovery.runtime import runtime_folder
from gangline.executor.errors import TaskError
from gangline.messages import Launch
from gangline.units import counted


@dataclass(frozen=True)
class Claim:
    devices: tuple[Device, ...] = ()
    locks: tuple[int, ...] = ()
    """Ranks inherit these descriptors, so a lock lasts while any rank lives."""


def claim(launch: Launch, inventory: Inventory, cleanup: ExitStack) -> Claim:
    """Lock the devices that the scheduler named, or else free ones, until `cleanup` closes."""
    usable = _usable(launch, inventory)
    try:
        folder = runtime_folder()
        with ExitStack() as turn:
            # One at a time, or two executors could each lock half of what both need.
            fcntl.flock(_open(folder / "claiming.lock", turn), fcntl.LOCK_EX)
            locks = {}
            for device in usable:
                lock = _open(folder / f"{quote(device.id, safe='')}.lock", turn)
                if _try_lock(lock):
                    locks[device] = lock
            if len(locks) < launch.gpus:
                taken = ", ".join(device.id for device in usable if device not in locks)
                need = counted(launch.gpus, "device")
                raise TaskError("cluster", f"needs {need}, but another job has locked {taken}")
            chosen = list(locks)[: launch.gpus]
            kept = [os.dup(locks[device]) for device in chosen]
    except OSError as error:
        raise TaskError("cluster", f"cannot lock devices: {error}") from error
    for lock in kept:
        cleanup.callback(os.close, lock)
    return Claim(tuple(chosen), tuple(kept))


def _usable(launch: Launch, inventory: Inventory) -> Sequence[Device]:
    usable = list(inventory.devices)
    if launch.device_ids:
        names = set(launch.device_ids)
        usable = [device for device in usable if device.id in names]
    if len(usable) >= launch.gpus:
        return usable
    wanted = ", ".join(launch.device_ids) or counted(launch.gpus, "device")
    found = ", ".join(device.id for device in inventory.devices) or "none"
    notes = "".join(f"; {note}" for note in inventory.notes)
    hint = "" if inventory.devices else " To try CPU devices, use `gangline serve --cpu-devices N`."
    raise TaskError("cluster", f"was offered {wanted} but found {found}{notes}.{hint}".rstrip("."))


def _open(path: Path, cleanup: ExitStack) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)  # whatever the umask, since the next job is another user's
    except FileExistsError:
        descriptor = os.open(path, flags)
    cleanup.callback(os.close, descriptor)
    return descriptor


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
