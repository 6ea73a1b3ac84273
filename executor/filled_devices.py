"""Find the NVIDIA GPUs whose memory is taken already, and name the process that has it."""

import logging
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

import psutil

from gangline.discovery import Device
from gangline.discovery.health import Reading
from gangline.discovery.probing import kill_child, read_lines
from gangline.executor.monitoring import is_monitored, start_monitor
from gangline.protocol import codec
from gangline.units import format_mib

log = logging.getLogger(__name__)

_FILLED_SHARE = 0.5
_TIMEOUT_S = 5


def filled_devices(devices: Sequence[Device]) -> dict[str, str]:
    """By id, who has filled each such device. One that cannot be read is taken to be empty.

    Only the memory of compute processes counts. A GPU's own figure includes the driver's, a
    desktop's, and where its memory is also a NUMA node of the host, cached files.
    """
    nvidia = list(filter(is_monitored, devices))
    totals_mib = {device.id: device.memory_mib for device in nvidia}
    filled = {}
    for reading in _read_once(nvidia) if nvidia else ():
        used_mib, total_mib = sum(reading.mib_by_pid.values()), totals_mib[reading.device_id]
        if total_mib and used_mib > _FILLED_SHARE * total_mib:
            amount = f"{format_mib(used_mib)} of its {format_mib(total_mib)}"
            filled[reading.device_id] = f"{_who_uses(reading.mib_by_pid)} {amount}"
    return filled


def _read_once(devices: Sequence[Device]) -> list[Reading]:
    try:
        child = start_monitor(devices, subprocess.DEVNULL)
        assert child.stdout
        try:
            return codec.decode(next(read_lines(child.stdout, _TIMEOUT_S), b""), list[Reading])
        finally:
            kill_child(child)
    except (OSError, ValueError) as error:
        log.warning("the driver did not say which processes use the GPUs: %r", error)
        return []


def _who_uses(mib_by_pid: Mapping[int, int]) -> str:
    pid = max(mib_by_pid, key=mib_by_pid.__getitem__)
    largest = f"process {pid}"
    with suppress(psutil.Error):  # It has exited, or is hidden from us.
        # Every user sees this, so leave out the process's name, which may be a job's script.
        largest += f" ({psutil.Process(pid).username()})"
    others = len(mib_by_pid) - 1
    return f"{largest} and {others} more use" if others else f"{largest} uses"
