"""Run `programs/ask.py`. Each question needs a new process: drivers read their mask only once."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

PROGRAMS = Path(__file__).with_name("programs")
ASK = [sys.executable, str(PROGRAMS / "ask.py")]


def ask(*question, mask=None, cgroup=None):
    env = os.environ | {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if mask is not None:
        env["CUDA_VISIBLE_DEVICES"] = mask
    command = [*(cgroup.prefix if cgroup else []), *ASK, *question]
    return answer_in(subprocess.check_output(command, env=env, text=True, timeout=60))


def answer_in(output):
    return json.loads(re.search(r"(?m)^answer: (.*)", output)[1])
