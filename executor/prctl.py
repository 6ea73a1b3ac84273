"""Settings of the calling process that Linux has and Python does not expose."""

import ctypes
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_PTRACER = 1, 36, 0x59616D61
_libc = ctypes.CDLL(None)


def adopt_orphans() -> None:
    """Make every orphaned descendant our child, even one that left its session."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(number: signal.Signals = signal.SIGKILL) -> None:
    """Call it after any change of user or user namespace, which would undo it."""
    _prctl(_PR_SET_PDEATHSIG, number)


def allow_tracing_by(pid: int) -> None:
    """For Yama's ptrace_scope=1. It lasts through exec, but children do not inherit it."""
    _prctl(_PR_SET_PTRACER, pid)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
