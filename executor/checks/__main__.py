"""`python -m gangline.executor.checks`, as a rank. It exits with 0 even if it finds problems."""

import argparse
import asyncio
import json
import os
import subprocess
import sys
from collections.abc import Iterator

from gangline import __version__
from gangline.discovery.doctor import Finding
from gangline.executor.checks import DriverView, Result, host
from gangline.executor.checks.ports import try_peers
from gangline.protocol import codec

_DRIVERS_TIMEOUT_S = 60


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--host", metavar="DIRECTORY", help="check the host's settings")
    parser.add_argument("--kernels", nargs="*", metavar="ID", help="by default on every device")
    parser.add_argument("--ports", type=float, metavar="SECONDS", help="try the gang's other hosts")
    # A newer doctor may ask for more. It will report that the versions differ.
    for result in _results(parser.parse_known_args()[0]):
        print(codec.encode(result).decode(), flush=True)


def _results(asked: argparse.Namespace) -> Iterator[Result]:
    rank = int(os.environ["RANK"])
    if rank == 0 and asked.host:
        yield Result(version=__version__)
        yield from (Result(finding=finding) for finding in host.check_settings(asked.host))
    if os.environ["GANGLINE_DEVICE_IDS"]:
        yield _ask_drivers()
    if rank == 0 and asked.kernels is not None:
        yield from (Result(finding=finding) for finding in host.check_devices(asked.kernels))
    if asked.ports:
        workers = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"]
        tried = try_peers(os.environ["GANGLINE_JOB_ID"], workers, rank, asked.ports)
        yield Result(unreachable=asyncio.run(tried))


def _ask_drivers() -> Result:
    command = [sys.executable, "-P", "-m", f"{__package__}.drivers"]
    try:
        child = subprocess.run(command, capture_output=True, timeout=_DRIVERS_TIMEOUT_S)
        return Result(drivers=codec.decode(child.stdout, DriverView))
    except subprocess.TimeoutExpired:
        how = f"had no answer in {_DRIVERS_TIMEOUT_S} s"
    except ValueError:
        last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        how = f"crashed ({last_line or f'status {child.returncode}'})"
    what = f"the rank of {os.environ['GANGLINE_DEVICE_IDS']} asked for its devices, and {how}"
    return Result(finding=Finding("problem", what, "see `dmesg` and `gangline doctor` there"))


main()
