"""A rank that needs its helpers to save, as a script with DataLoader workers does.

When it gets the signal named by its argument, it saves only if both helpers still answer: a child,
and a daemon that has left its parent and its session.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

signals = []
signal.signal(signal.Signals[sys.argv[1]], lambda number, _: signals.append(number))
helpers = [
    subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    for command in (["cat"], ["setsid", "--fork", "cat"])
]


def ask_helpers():
    for helper in helpers:
        helper.stdin.write(b"?")
        assert helper.stdout.read(1) == b"?", "a helper is dead"


ask_helpers()
print("started", os.getpid(), flush=True)
while not signals:
    time.sleep(0.01)
for _ in range(20):  # Take long enough for the executor to check its processes several times.
    ask_helpers()
    time.sleep(0.01)
print("saving", flush=True)
Path(f"saved-{os.environ['GANGLINE_RANK']}").write_text(f"after {len(signals)} signal")
