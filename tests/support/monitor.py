"""The monitor's process, driven as the executor drives it."""

import subprocess
import sys
from dataclasses import replace

from gangline.discovery.health import Reading
from gangline.protocol import codec


def last_readings(gpus, watched, changes=None, python=sys.executable):
    """Monitor the devices at these indices, change some devices' fields, and read them again."""
    names = [_name(gpus.devices[index]) for index in watched]
    command = [python, "-P", "-m", "gangline.discovery.probes.monitor", *names]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as child:
        assert child.stdout.readline()
        for index, fields in (changes or {}).items():
            gpus.devices[index] |= fields
        gpus.save()
        lines = [codec.decode(line, list[Reading]) for line in child.communicate()[0].splitlines()]
    # An Xid is reported once, and a slow test may have let more than one line through.
    return [
        replace(each[-1], xids=tuple(xid for reading in each for xid in reading.xids))
        for each in zip(*lines, strict=True)
    ]


def _name(card):
    return card["uuid"] + (f"@0000:{card['bus']:02x}:00.0" if card["bus"] else "")
