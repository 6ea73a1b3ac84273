"""Watch a task's GPUs through a child process, since NVML can crash on a broken one."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import psutil

from gangline.discovery import Device
from gangline.discovery.health import Reading
from gangline.executor.inbox import Inbox, Sampled
from gangline.protocol import codec
from gangline.protocol.executor_messages import DeviceUse

_LAST_READING_S = 3
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel gives the first one a fixed number.


class Monitor:
    """Only NVIDIA's devices are watched. The child ends with the ranks, as one of their kind."""

    def __init__(self, inbox: Inbox, ranks: Mapping[Device, int]) -> None:
        self._inbox = inbox
        self.use = {
            device.id: DeviceUse(device_id=device.id, rank=rank)
            for device, rank in ranks.items()
            if device.cuda and device.uuid
        }
        self.faults: dict[str, str] = {}
        self._busy_at = dict.fromkeys(self.use, time.monotonic())
        self._suspects: set[int] = set()
        self._child: subprocess.Popen[bytes] | None = None
        self._reader = threading.Thread(target=self._read, daemon=True)

    def start(self) -> None:
        if self.use:
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "gangline.discovery.probes.monitor", *self.use],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            self._reader.start()

    def take_last_reading(self) -> None:
        if self._child and self._child.stdin:
            self._child.stdin.close()
            self._reader.join(_LAST_READING_S)

    def _read(self) -> None:
        assert self._child
        assert self._child.stdout
        for line in self._child.stdout:
            with contextlib.suppress(ValueError):  # half a line, from a child that was stopped
                self._take(codec.decode(line, list[Reading]))

    def _take(self, readings: Sequence[Reading]) -> None:
        now = time.monotonic()
        # A stranger must be seen twice, or one of ours that has just exited would count.
        suspects = _strangers({pid for reading in readings for pid in reading.pids})
        strangers, self._suspects = suspects & self._suspects, suspects
        use = {}
        for reading in readings:
            key, before = reading.device_id, self.use[reading.device_id]
            if reading.busy_percent != 0:
                self._busy_at[key] = now
            use[key] = replace(
                before,
                busy_percent=reading.busy_percent,
                memory_mib=reading.memory_mib,
                peak_busy_percent=_peak(before.peak_busy_percent, reading.busy_percent),
                peak_memory_mib=_peak(before.peak_memory_mib, reading.memory_mib),
                idle_s=round(now - self._busy_at[key]),
                foreign_pids=tuple(pid for pid in reading.pids if pid in strangers),
                xids=tuple(sorted({*before.xids, *reading.xids})),
            )
        self.use = use
        self.faults = self.faults | {r.device_id: r.fault for r in readings if r.fault}
        self._inbox.put(Sampled())


def _peak(*values: int | None) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _strangers(pids: set[int]) -> set[int]:
    """NVML gives the host's pids, which tell nothing inside another pid namespace."""
    with contextlib.suppress(OSError):
        if pids and os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE:
            pids = set(filter(psutil.pid_exists, pids))
    return pids and pids - {child.pid for child in psutil.Process().children(recursive=True)}
