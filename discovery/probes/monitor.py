"""`python -m gangline.discovery.probes.monitor UUID[@PCI_ADDRESS]…` prints readings each second.

When its standard input closes, it prints one last line before it exits. That line catches a GPU
fault that has just crashed a rank.
"""

import contextlib
import os
import select
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import pynvml

from gangline.discovery.health import Reading
from gangline.discovery.probes import ProbeError, nvml, reporter
from gangline.discovery.probes.nvml import if_present, optional

_INTERVAL_S = 1
_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_UNKNOWN)
_ANY_INSTANCE = 0xFFFFFFFF


class _Watcher:
    """Reads one GPU or MIG slice, without depending on the health of any other GPU."""

    def __init__(self, name: str) -> None:
        self.uuid, _, self._address = name.partition("@")
        self._events: Any = None
        self._gpu_instance = self._compute_instance = None

    def read(self) -> Reading:
        reading = self._read_use()
        return replace(reading, xids=tuple(self._xids()))

    def _read_use(self) -> Reading:
        try:
            gpu = self._physical_gpu()
            device = self._own_part(gpu)
            if self._events is None:
                self._listen(gpu, device)
            rates = optional(pynvml.nvmlDeviceGetUtilizationRates, device)
            memory = optional(pynvml.nvmlDeviceGetMemoryInfo, device)
            processes = _processes(device)
        except pynvml.NVMLError as error:
            if self._address and error.value in _LOST:
                return Reading(device_id=self.uuid, lost=True)
            return Reading(device_id=self.uuid, error=f"NVML: {error}")
        return Reading(
            device_id=self.uuid,
            busy_percent=rates.gpu if rates else None,
            memory_mib=memory.used >> 20 if memory else None,
            mib_by_pid={each.pid: (each.usedGpuMemory or 0) >> 20 for each in processes},
        )

    def _physical_gpu(self) -> Any:
        if self._address:
            return pynvml.nvmlDeviceGetHandleByPciBusId(self._address)
        # This fails if any GPU on the host is lost, so its failure is not held against this one.
        return pynvml.nvmlDeviceGetHandleByUUID(self.uuid)

    def _own_part(self, gpu: Any) -> Any:
        if pynvml.nvmlDeviceGetUUID(gpu) == self.uuid:
            return gpu
        if handle := nvml.slice_handles(gpu).get(self.uuid):
            return handle
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def _listen(self, gpu: Any, device: Any) -> None:
        """NVML reports a slice's events on its GPU, marked with the slice's two instance ids."""
        if device is not gpu:
            self._gpu_instance = optional(pynvml.nvmlDeviceGetGpuInstanceId, device)
            self._compute_instance = optional(pynvml.nvmlDeviceGetComputeInstanceId, device)
        if events := optional(pynvml.nvmlEventSetCreate):
            self._events, kind = events, pynvml.nvmlEventTypeXidCriticalError
            optional(pynvml.nvmlDeviceRegisterEvents, gpu, kind, events)

    def _xids(self) -> Iterator[int]:
        # An error means that no event is left, or that some GPU is lost, which may not be this one.
        with contextlib.suppress(*nvml.ERRORS):
            while self._events:
                event = pynvml.nvmlEventSetWait(self._events, 0)
                if self._concerns_us(event):
                    yield event.eventData

    def _concerns_us(self, event: Any) -> bool:
        return self._gpu_instance is None or (
            event.gpuInstanceId in (self._gpu_instance, _ANY_INSTANCE)
            and event.computeInstanceId in (self._compute_instance, _ANY_INSTANCE)
        )


def _processes(device: Any) -> Any:
    processes = optional(pynvml.nvmlDeviceGetComputeRunningProcesses, device)
    if processes is None:  # An old driver, such as R470, has only an earlier version of the call.
        processes = if_present("nvmlDeviceGetComputeRunningProcesses_v2", device)
    return processes or []


def main(names: list[str]) -> None:
    report = reporter()
    watchers = [_Watcher(name) for name in names]
    try:
        nvml.start()
    except ProbeError as error:
        report([asdict(Reading(device_id=each.uuid, error=f"NVML: {error}")) for each in watchers])
        return
    last = False
    while True:
        report([asdict(watcher.read()) for watcher in watchers])
        if last:
            return
        last = bool(select.select([0], [], [], _INTERVAL_S)[0])


main(sys.argv[1:])
os._exit(0)
