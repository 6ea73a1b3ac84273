"""The submitter's umask and resource limits, which ranks take on. -1 means unlimited."""

import os
import resource
from collections.abc import Mapping

UNLIMITED = -1
NAMES = ("as", "core", "cpu", "data", "fsize", "nofile", "nproc", "stack")
# Admins cap these on login hosts precisely so that nobody trains there.
_CAPPED_ON_LOGIN_HOSTS = ("as", "cpu", "data", "nproc")


def own_umask() -> int:
    umask = os.umask(0o077)  # Reading it means setting it, so to a value that exposes nothing.
    os.umask(umask)
    return umask


def own_soft_limits() -> dict[str, int]:
    """By name. A login host's cap, which its users cannot raise, is left out."""
    limits = {}
    for name in NAMES:
        soft, hard = resource.getrlimit(_number(name))
        if soft == resource.RLIM_INFINITY:
            limits[name] = UNLIMITED
        elif soft != hard or name not in _CAPPED_ON_LOGIN_HOSTS:
            limits[name] = soft
    return limits


def limits_for_ranks(soft_limits: Mapping[str, int]) -> dict[int, tuple[int, int]]:
    """Arguments for `setrlimit`: each soft limit, as far as this process's hard one allows.

    Locked memory always gets all there is, because InfiniBand pins its buffers, and the limit on a
    login host is no guide to that.
    """
    wanted = {name: soft_limits[name] for name in NAMES if name in soft_limits}
    limits = {}
    for name, soft in (wanted | {"memlock": UNLIMITED}).items():
        _, hard = resource.getrlimit(_number(name))
        allowed = soft != UNLIMITED and (hard == resource.RLIM_INFINITY or soft <= hard)
        limits[_number(name)] = (soft if allowed else hard, hard)
    return limits


def _number(name: str) -> int:
    return int(getattr(resource, f"RLIMIT_{name.upper()}"))
