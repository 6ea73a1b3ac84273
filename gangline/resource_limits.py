"""The submitter's umask and resource limits, which ranks inherit. -1 means unlimited."""

import os
import resource
from collections.abc import Mapping

UNLIMITED = -1
NAMES = ("as", "core", "cpu", "data", "fsize", "nofile", "nproc", "stack")
# Admins cap these on login hosts to stop people from training there, so the caps must not follow a
# job to its own hosts.
_CAPPED_ON_LOGIN_HOSTS = ("as", "cpu", "data", "nproc")


def own_umask() -> int:
    # The umask can be read only by setting it. Use a strict value until it is restored.
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


def own_soft_limits() -> dict[str, int]:
    """This process's soft limits by name, except a login host's caps, which users cannot raise."""
    limits = {}
    for name in NAMES:
        soft, hard = resource.getrlimit(_number(name))
        if soft == resource.RLIM_INFINITY:
            limits[name] = UNLIMITED
        elif soft != hard or name not in _CAPPED_ON_LOGIN_HOSTS:
            limits[name] = soft
    return limits


def limits_for_ranks(soft_limits: Mapping[str, int]) -> dict[int, tuple[int, int]]:
    """Arguments for `setrlimit`: each soft limit, capped at this process's hard limit.

    The limit on locked memory is always raised to the hard limit. InfiniBand locks its buffers in
    memory, and the login host's limit says nothing about how much it needs.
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
