"""Lock a task's devices, so that no other executor on the host can use them."""

import fcntl
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from gangline.discovery import Device, Inventory
from gangline.discovery.access import missing_group
from gangline.discovery.devices import find_device
from gangline.discovery.host import take_inventory
from gangline.discovery.runtime import runtime_folder
from gangline.discovery.topology import best_connected
from gangline.executor.errors import TaskError
from gangline.protocol.executor_messages import Launch
from gangline.units import counted


@dataclass(frozen=True)
class Claim:
    devices: tuple[Device, ...] = ()
    locks: tuple[int, ...] = ()
    """Ranks inherit these descriptors, so a lock lasts while any rank lives."""
    by_uuid: bool = False
    notes: tuple[str, ...] = ()
    """For the job's user, such as that a device was passed over."""


def claim(launch: Launch, cleanup: ExitStack) -> Claim:
    """Lock devices until `cleanup` closes.

    The candidates are the devices that the executor may access and that suit the job. Take the ones
    that the scheduler named if they are free, and otherwise the best-connected free ones.
    """
    inventory = take_inventory("use", probe_user=launch.probe_user)
    if len(_usable(launch, inventory)) < launch.gpus:
        inventory = take_inventory("refresh")
    usable = _usable(launch, inventory)
    if len(usable) < launch.gpus:
        raise _shortage(launch, inventory)
    try:
        folder = runtime_folder()
        with ExitStack() as while_claiming:
            # Executors claim one at a time. Otherwise two could each lock half of the devices that
            # both need.
            fcntl.flock(_open(folder / "claiming.lock", while_claiming), fcntl.LOCK_EX)
            locks = {}
            for device in usable:
                lock = _open(folder / f"{quote(device.id, safe='')}.lock", while_claiming)
                if _try_lock(lock):
                    locks[device] = lock
            if len(locks) < launch.gpus:
                taken = ", ".join(device.id for device in usable if device not in locks)
                need = counted(launch.gpus, "device")
                raise TaskError("cluster", f"needs {need}, but another job has locked {taken}")
            chosen = [device for device in locks if device.id in launch.device_ids]
            if len(chosen) < launch.gpus:
                chosen = best_connected(list(locks), launch.gpus)
            chosen.sort(key=lambda device: (device.vendor, device.index or 0))
            kept = [os.dup(locks[device]) for device in chosen]
    except OSError as error:
        raise TaskError("cluster", f"cannot lock devices: {error}") from error
    for lock in kept:
        cleanup.callback(os.close, lock)
    return Claim(tuple(chosen), tuple(kept), by_uuid=not inventory.numbering_certain)


def _usable(launch: Launch, inventory: Inventory) -> Sequence[Device]:
    working = [device for device in inventory.devices if not device.problem]
    if launch.eligible_ids is not None:
        named = {find_device(inventory.devices, name) for name in launch.eligible_ids}
        return [device for device in working if device in named]
    alone = launch.gpus == sum(launch.ranks_by_host) == 1
    ordinary = (d for d in working if d.type != "accelerator" and not d.only_on_request)
    return [device for device in ordinary if alone or not device.is_slice]


def _shortage(launch: Launch, inventory: Inventory) -> TaskError:
    if problem := missing_group(found_gpus=bool(inventory.devices)):
        return TaskError("job", problem)  # The host may serve other users well.
    wanted = ", ".join(launch.device_ids) or counted(launch.gpus, "device")
    found = ", ".join(d.id for d in inventory.devices if not d.problem) or "none"
    notes = "".join(f"; {note}" for note in inventory.notes)
    hint = "" if inventory.devices else " To try CPU devices, use `gangline serve --cpu-devices N`."
    return TaskError("cluster", f"was offered {wanted} but found {found}{notes}.{hint}".rstrip("."))


def _open(path: Path, cleanup: ExitStack) -> int:
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL)
        # Override the umask: the next job may belong to another user, who must open this file.
        os.fchmod(descriptor, 0o644)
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
