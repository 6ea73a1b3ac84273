"""The real executor, given a probe task through its pipe."""

import os
import subprocess

from gangline.framework.backends.base import EXECUTOR_COMMAND
from gangline.protocol import codec
from gangline.protocol.executor_messages import Probe, Report


def probing(folder, environment=(), **fields):
    executor = subprocess.Popen(
        [*EXECUTOR_COMMAND, "--standalone"],
        cwd=folder,
        env=os.environ | dict(environment),
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    executor.stdin.write(b"launch " + codec.encode(Probe(task_id="probe", **fields)) + b"\n")
    return executor


def probe(folder, environment=(), **fields):
    with probing(folder, environment, **fields) as executor:
        return codec.decode(executor.stdout.readline(), Report)
