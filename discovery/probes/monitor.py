"""`python -m gangline.discovery.probes.monitor UUID…` prints a line of readings each second.

When its standard input closes, it prints one last line before it exits. That line catches a GPU
fault that has just crashed a rank.
"""

import os
import select
import sys
from collections.abc import Iterator
from typing import Any

import pynvml

from gangline.discovery.probes import reporter
from gangline.discovery.probes.nvml import optional

_INTERVAL_S = 1
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN)


def main(uuids: list[str]) -> None:
    report = reporter()
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return
    events = optional(pynvml.nvmlEventSetCreate)
    watched: set[str] = set()
    last = False
    while True:
        readings = {uuid: _read(uuid, events, watched) for uuid in uuids}
        for uuid, xid in _xids(events):
            readings.get(uuid, {}).setdefault("xids", []).append(xid)
        report(list(readings.values()))
        if last:
            return
        last = bool(select.select([0], [], [], _INTERVAL_S)[0])


def _read(uuid: str, events: Any, watched: set[str]) -> dict[str, Any]:
    try:
        gpu = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        if events and uuid not in watched:
            watched.add(uuid)
            optional(
                pynvml.nvmlDeviceRegisterEvents, gpu, pynvml.nvmlEventTypeXidCriticalError, events
            )
        rates = optional(pynvml.nvmlDeviceGetUtilizationRates, gpu)
        memory = optional(pynvml.nvmlDeviceGetMemoryInfo, gpu)
        processes = optional(pynvml.nvmlDeviceGetComputeRunningProcesses, gpu) or []
    except pynvml.NVMLError as error:
        return {"device_id": uuid, "lost": error.value in _LOST}
    return {
        "device_id": uuid,
        "busy_percent": rates.gpu if rates else None,
        "memory_mib": memory.used >> 20 if memory else None,
        "pids": [process.pid for process in processes],
    }


def _xids(events: Any) -> Iterator[tuple[str, int]]:
    while events:
        try:
            event = pynvml.nvmlEventSetWait(events, 0)
            yield pynvml.nvmlDeviceGetUUID(event.device), event.eventData
        except pynvml.NVMLError:
            # Either there are no more events, or a GPU is lost, which `_read` reports.
            return


main(sys.argv[1:])
os._exit(0)
