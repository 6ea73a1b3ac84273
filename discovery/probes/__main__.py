"""`python -m gangline.discovery.probes MODULE [PIECE_TO_SKIP…]` prints a JSON line per step."""

import importlib
import os
import sys
from dataclasses import asdict

from gangline.discovery.probes import ProbeError, reporter


def main(module: str, *skipped: str) -> None:
    report = reporter()
    try:
        for name, read in importlib.import_module(f"{__package__}.{module}").pieces():
            if name in skipped:
                continue
            report({"reading": name})
            try:
                report({"devices": [asdict(device) for device in read()]})
            except ProbeError as error:
                report({"note": f"{name}: {error}"})
    except (ProbeError, ImportError) as error:
        report({"note": str(error)})
    report({"done": True})
    os._exit(0)  # A driver's exit handlers can hang too.


main(*sys.argv[1:])
