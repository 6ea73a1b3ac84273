"""Run a probe in a child process, so that a driver's crash or hang cannot take down the caller.

A probe reads one piece at a time, such as one GPU or one OpenCL platform. If the child crashes or
hangs, it is started again without that piece, so only that piece is missing from the result.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import IO, Any

import msgspec

from gangline.discovery import cpus
from gangline.discovery.devices import Device, DiscoveryError
from gangline.discovery.masks import MASKS

_TIMEOUT = "GANGLINE_PROBE_TIMEOUT"
_MAX_FAILURES = 4  # Each failure can take as long as the probe timeout.


@dataclass
class ProbeResult:
    devices: list[Device] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: bool = True
    """False if some piece could not be read, so devices may be missing."""


def run_probe(
    name: str, extra_env: Mapping[str, str] | None = None, timeout_factor: int = 1
) -> ProbeResult:
    """Run the probe `gangline.discovery.probes.<name>`, with `name` in lower case."""
    pieces_to_skip: list[str] = []
    failures: list[str] = []
    timeout_s = probe_timeout_s() * timeout_factor
    for _ in range(_MAX_FAILURES):
        found, reading = ProbeResult(), None
        for step in _steps(name.lower(), pieces_to_skip, extra_env or {}, timeout_s):
            match step:
                case {"reading": piece}:
                    reading = piece
                    continue
                case {"devices": devices}:
                    found.devices += msgspec.convert(devices, list[Device])
                case {"note": note}:
                    found.notes.append(f"{name}: {note}")
                    found.complete &= reading is None
                case {"failed": how}:
                    failures.append(f"{name}: {reading or 'the driver'}: {how}")
                    break
            reading = None
        if reading is None:
            break
        pieces_to_skip.append(reading)
    return ProbeResult(found.devices, failures + found.notes, found.complete and not failures)


def _steps(
    module: str, skipped: list[str], extra_env: Mapping[str, str], timeout_s: float
) -> Iterator[dict[str, Any]]:
    # NVML ignores masks. So that all probes see the same devices, run them all without masks. The
    # caller applies the masks to the merged result.
    env = {k: v for k, v in os.environ.items() if k not in MASKS} | cpus.pocl_environment()
    env.update(extra_env)
    env["PATH"] = f"{env.get('PATH', '')}{os.pathsep}{os.defpath}"  # PoCL aborts without `ld`.
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "gangline.discovery.probes", module, *skipped],
        env=env,
        user=os.getuid(),  # The executor may be acting as a job's user.
        group=os.getgid(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    )
    assert child.stdout
    try:
        for line in read_lines(child.stdout, timeout_s):
            if "done" in (step := json.loads(line)):
                return
            yield step
        code = child.wait(timeout_s)
        yield {"failed": f"crashed ({signal.strsignal(-code) if code < 0 else f'exit {code}'})"}
    except (TimeoutError, subprocess.TimeoutExpired):
        yield {"failed": f"no answer in {timeout_s:g} s"}
    finally:
        kill_child(child)


def kill_child(child: "subprocess.Popen[bytes]") -> None:
    child.kill()
    if child.stdout:
        child.stdout.close()
    with contextlib.suppress(subprocess.TimeoutExpired):  # It may be stuck in a driver call.
        child.wait(1)


def read_lines(pipe: IO[bytes], timeout_s: float) -> Iterator[bytes]:
    poller = select.poll()
    poller.register(pipe, select.POLLIN)
    rest = b""
    while poller.poll(timeout_s * 1000):
        if not (block := os.read(pipe.fileno(), 1 << 16)):
            return
        *lines, rest = (rest + block).split(b"\n")
        yield from lines
    raise TimeoutError


def probe_timeout_s() -> float:
    text = os.environ.get(_TIMEOUT) or "20"
    if not text.isdecimal() or not 0 < int(text) <= 3600:
        raise DiscoveryError(f"{_TIMEOUT} must be a number of seconds up to 3600, not {text!r}")
    return int(text)
