"""How a rank and its test talk: through files in the job's directory."""

import json
import os
from pathlib import Path

import libcuda

RANK = int(os.environ["RANK"])
LOCAL_RANK = int(os.environ["LOCAL_RANK"])
MEMORY_MIB = 256 * (RANK + 1)  # Ranks differ, so that a reading of the wrong GPU shows.


def write(**results):
    report = {
        "pid": os.getpid(),
        "gpu": libcuda.current_uuid(),
        "visible": libcuda.visible_uuids(),
        "told": os.environ["GANGLINE_DEVICE_IDS"],
        "memory_mib": MEMORY_MIB,
        **results,
    }
    scratch = Path(f"rank-{RANK}.new")
    scratch.write_text(json.dumps(report))
    scratch.replace(f"rank-{RANK}.json")


def told_to_stop():
    return Path("stop").exists()
