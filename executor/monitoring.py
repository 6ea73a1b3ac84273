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
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The initial namespace has a fixed number.


class Monitor:
    """Samples the task's NVIDIA devices. Other vendors' devices are not monitored.

    The stop sequence kills the monitor's child process along with the ranks.
    """

    def __init__(self, inbox: Inbox, ranks: Mapping[Device, int]) -> None:
        self._inbox = inbox
        self.use = {
            device.id: DeviceUse(device_id=device.id, rank=rank)
            for device, rank in ranks.items()
            if device.cuda and device.uuid
        }
        self.faults: dict[str, str] = {}
        self._busy_at = dict.fromkeys(self.use, time.monotonic())
        self._foreign_last_sample: set[int] = set()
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
        # A pid counts as foreign only if it appears in two samples in a row. Otherwise one of our
        # own processes that has just exited would be reported.
        foreign_now = _foreign_pids({pid for reading in readings for pid in reading.pids})
        foreign, self._foreign_last_sample = foreign_now & self._foreign_last_sample, foreign_now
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
                foreign_pids=tuple(pid for pid in reading.pids if pid in foreign),
                xids=tuple(sorted({*before.xids, *reading.xids})),
            )
        self.use = use
        self.faults = self.faults | {r.device_id: r.fault for r in readings if r.fault}
        self._inbox.put(Sampled())


def _peak(*values: int | None) -> int | None:
    return max((value for value in values if value is not None), default=None)


def _foreign_pids(pids: set[int]) -> set[int]:
    """The pids that are not the executor's descendants.

    NVML reports pids of the host's namespace. Inside another pid namespace, those that do not exist
    here are dropped, because we cannot tell whose they are.
    """
    # Without /proc, assume that this is the host's namespace.
    with contextlib.suppress(OSError):
        if pids and os.readlink("/proc/self/ns/pid") != _HOST_PID_NAMESPACE:
            pids = set(filter(psutil.pid_exists, pids))
    return pids and pids - {child.pid for child in psutil.Process().children(recursive=True)}
