"""Lock a task's devices, so that no other executor on the host can use them."""

import itertools
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from gangline.discovery import Device, Inventory
from gangline.discovery.access import missing_group
from gangline.discovery.devices import find_device
from gangline.discovery.host import take_inventory
from gangline.discovery.topology import best_connected
from gangline.executor.errors import TaskError
from gangline.executor.filled_devices import filled_devices
from gangline.executor.host_lock import try_lock
from gangline.protocol.executor_messages import Launch
from gangline.units import counted

_LONGEST_TURN_S, _TURN_POLL_S = 2, 0.005

_Locks = dict[Device, tuple[int, ...]]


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
    that the scheduler named if they are free, and otherwise the best-connected free ones. A device
    that another process has filled is not free.
    """
    inventory = take_inventory("use", probe_user=launch.probe_user)
    if len(_usable(launch, inventory)) < launch.gpus:
        inventory = take_inventory("refresh")
    usable = _usable(launch, inventory)
    if len(usable) < launch.gpus:
        raise _shortage(launch, inventory)
    try:
        locks, filled = _lock_unfilled(launch, usable, cleanup)
    except OSError as error:
        raise TaskError("cluster", f"cannot lock devices: {error}") from error
    chosen = sorted(locks, key=lambda device: (device.vendor, device.index or 0))
    return Claim(
        tuple(chosen),
        tuple(itertools.chain(*locks.values())),
        by_uuid=not inventory.numbering_certain,
        notes=tuple(f"passed over {device}: {who}" for device, who in filled.items()),
    )


def _lock_unfilled(
    launch: Launch, usable: Sequence[Device], cleanup: ExitStack
) -> tuple[_Locks, dict[str, str]]:
    """Also returns the devices that were passed over, with who has filled each.

    A device is read only once it is locked, so that its memory cannot be another job's.
    """
    filled: dict[str, str] = {}
    while True:
        with ExitStack() as held:
            locks = _lock_devices(launch, usable, filled, held)
            if not (found := filled_devices(list(locks))):
                cleanup.push(held.pop_all())
                return locks, filled
        filled |= found


def _lock_devices(
    launch: Launch, usable: Sequence[Device], filled: dict[str, str], cleanup: ExitStack
) -> _Locks:
    candidates = [device for device in usable if device.id not in filled]
    named = [device for device in candidates if device.id in launch.device_ids]
    with ExitStack() as while_claiming:
        _wait_for_turn(while_claiming)
        free = _lock_free(named, while_claiming)
        if len(free) < launch.gpus:
            free |= _lock_free([d for d in candidates if d not in named], while_claiming)
        if len(free) < launch.gpus and filled:
            message = "; ".join(f"cannot use {device}: {who}" for device, who in filled.items())
            raise TaskError("cluster", message, filled_devices=filled)
        if len(free) < launch.gpus:
            taken = ", ".join(device.id for device in candidates if device not in free)
            need = counted(launch.gpus, "device")
            raise TaskError("cluster", f"needs {need}, but another job has locked {taken}")
        chosen = best_connected([device for device in candidates if device in free], launch.gpus)
        locks = {device: tuple(map(os.dup, free[device])) for device in chosen}
    for descriptor in itertools.chain(*locks.values()):
        cleanup.callback(os.close, descriptor)
    return locks


def _wait_for_turn(cleanup: ExitStack) -> None:
    """Executors claim one at a time, or two could each lock half of the devices that both need.

    That would only cost a requeue, so one that takes too long is not waited for.
    """
    deadline = time.monotonic() + _LONGEST_TURN_S
    while not try_lock("claiming", cleanup) and time.monotonic() < deadline:
        time.sleep(_TURN_POLL_S)


def _lock_free(devices: Sequence[Device], cleanup: ExitStack) -> _Locks:
    return {device: lock for device in devices if (lock := try_lock(device.id, cleanup))}


def _usable(launch: Launch, inventory: Inventory) -> Sequence[Device]:
    working = [device for device in inventory.devices if not device.problem]
    if launch.eligible_ids is not None:
        named = {find_device(inventory.devices, name) for name in launch.eligible_ids}
        return [device for device in working if device in named]
    has_one_gpu = launch.gpus == launch.world_size == 1
    ordinary = (d for d in working if d.type != "accelerator" and not d.only_on_request)
    return [device for device in ordinary if has_one_gpu or not device.is_slice]


def _shortage(launch: Launch, inventory: Inventory) -> TaskError:
    if problem := missing_group(found_gpus=bool(inventory.devices)):
        # The host may serve other users well. A start check probes nothing, so it assumes GPUs.
        return TaskError("job", problem, same_everywhere=not missing_group(found_gpus=True))
    wanted = ", ".join(launch.device_ids) or counted(launch.gpus, "device")
    found = ", ".join(d.id for d in inventory.devices if not d.problem) or "none"
    notes = "".join(f"; {note}" for note in inventory.notes)
    hint = "" if inventory.devices else " To try CPU devices, use `gangline serve --cpu-devices N`."
    return TaskError("cluster", f"was offered {wanted} but found {found}{notes}.{hint}".rstrip("."))
