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

from gangline.discovery import Device, DiscoveryError
from gangline.discovery.health import Reading
from gangline.discovery.probing import probe_timeout_s, read_lines
from gangline.executor.inbox import Inbox, Sampled
from gangline.protocol import codec
from gangline.protocol.executor_messages import DeviceUse

_LAST_READING_S = 3
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1, 60
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The initial namespace has a fixed number.


def is_monitored(device: Device) -> bool:
    return bool(device.cuda and device.uuid)


def start_monitor(devices: Sequence[Device], stdin: int) -> subprocess.Popen[bytes]:
    names = [f"{d.id}@{d.pci_address}" if d.pci_address else d.id for d in devices]
    command = [sys.executable, "-P", "-m", "gangline.discovery.probes.monitor", *names]
    return subprocess.Popen(command, stdin=stdin, stdout=subprocess.PIPE)


class Monitor:
    """Samples the task's NVIDIA devices. Other vendors' devices are not monitored.

    A child that crashes or hangs is replaced after a pause, which doubles each time. Call `stop`
    before the stop sequence, which kills the child along with the ranks.
    """

    def __init__(self, inbox: Inbox, ranks: Mapping[Device, int]) -> None:
        self._inbox = inbox
        self._devices = list(filter(is_monitored, ranks))
        self.use = {d.id: DeviceUse(device_id=d.id, rank=ranks[d]) for d in self._devices}
        self.faults: dict[str, str] = {}
        self._errors: dict[str, str] = {}
        self._busy_at = dict.fromkeys(self.use, time.monotonic())
        self._foreign_last_sample: set[int] = set()
        self._child: subprocess.Popen[bytes] | None = None
        self._stopped = threading.Event()
        self._guard = threading.Lock()  # No child may start once `stop` has returned.
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    @property
    def notes(self) -> tuple[str, ...]:
        """Which devices are not being monitored, and why."""
        errors = self._errors
        return tuple(
            f"not monitoring {', '.join(key for key in errors if errors[key] == why)}: {why}"
            for why in dict.fromkeys(errors.values())
        )

    def start(self) -> None:
        if self.use:
            self._supervisor.start()

    def stop(self) -> None:
        """Start no more children. The present one keeps sampling."""
        with self._guard:
            self._stopped.set()

    def take_last_reading(self) -> None:
        """Stop, and read the devices once more, with a new child if none is running."""
        self.stop()
        if (child := self._child) and child.stdin:
            child.stdin.close()
            self._supervisor.join(_LAST_READING_S)
        elif self.use:
            with contextlib.suppress(OSError):  # The rank's own failure is reported instead.
                self._follow(start_monitor(self._devices, subprocess.DEVNULL), _LAST_READING_S)

    def _supervise(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            child = None
            try:
                timeout_s = probe_timeout_s()
                with self._guard:
                    if self._stopped.is_set():
                        return
                    child = self._child = start_monitor(self._devices, subprocess.PIPE)
                why = self._follow(child, timeout_s)
            except (OSError, DiscoveryError) as error:
                why = f"the monitor cannot start: {error}"
            self._child = None
            if self._stopped.is_set():
                return
            self._take([Reading(device_id=k, error=self._errors.get(k, why)) for k in self.use])
            if child:
                child.wait()  # One that is stuck in the driver outlives SIGKILL. Do not add more.
            self._stopped.wait(pause_s)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _follow(self, child: subprocess.Popen[bytes], timeout_s: float) -> str:
        """Take the child's readings until it exits or hangs, and say which it did."""
        assert child.stdout
        try:
            for line in read_lines(child.stdout, timeout_s):
                self._take(codec.decode(line, list[Reading]))
        except TimeoutError:
            child.kill()
            return f"the monitor gave no answer in {timeout_s:g} s"
        return "the monitor crashed"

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
        self._errors = {r.device_id: r.error for r in readings if r.error}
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
