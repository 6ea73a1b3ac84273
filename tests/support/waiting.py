import time

import psutil


def until(condition, timeout_s=60):
    """Poll `condition` until it returns a true value, and return that value."""
    deadline, pause_s = time.monotonic() + timeout_s, 0.02
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout_s} s: {condition}"
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.2, 0.2)  # Polling takes cpu from the other tests.
    return value


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
