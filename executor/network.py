"""Choose the network interface for the ranks' traffic.

If they are not told, Gloo and NCCL may pick docker0 or an interface behind NAT.
"""

import ipaddress
import os
import socket
from collections.abc import Mapping

import psutil

_NCCL_VARIABLE = "NCCL_SOCKET_IFNAME"
_MAX_CONF_BYTES = 1 << 20


def interface_variables(address: str, job_env: Mapping[str, str], directory: str) -> dict[str, str]:
    """The defaults that send a job's traffic through the interface with the agent's address.

    Call this with the job user's permissions, because it reads that user's NCCL settings.
    """
    if not (interface := interface_of(address)):
        return {}
    env = {"GLOO_SOCKET_IFNAME": interface, "HOROVOD_GLOO_IFACE": interface}
    # A variable would override both NCCL's files and its own preference for InfiniBand.
    if not (any(map(_names_interface, _nccl_files(job_env, directory))) or _has_ip_over_ib()):
        env[_NCCL_VARIABLE] = f"={interface}"  # Without the =, eth1 would match eth10 too.
    return env


def interface_of(address: str) -> str | None:
    """The interface that has the agent's address, or None if it is advertised through NAT."""
    wanted = ipaddress.ip_address(address)
    loopback = None
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if entry.family == socket.AF_INET:
                if entry.address == address:
                    return name
                if entry.address == "127.0.0.1":
                    loopback = name
    return loopback if wanted.is_loopback else None


def _nccl_files(job_env: Mapping[str, str], directory: str) -> tuple[str, str]:
    users = job_env.get("NCCL_CONF_FILE") or f"{job_env.get('HOME', '')}/.nccl.conf"
    return os.path.join(directory, users), "/etc/nccl.conf"


def _names_interface(path: str) -> bool:
    if not os.path.isfile(path):  # Opening a pipe could block.
        return False
    try:
        with open(path, "rb") as file:
            return f"\n{_NCCL_VARIABLE}=".encode() in b"\n" + file.read(_MAX_CONF_BYTES)
    except OSError:
        return False  # NCCL cannot read it either.


def _has_ip_over_ib() -> bool:
    """Whether an ib* interface is running, with more than the link-local address that all get."""
    addresses = [
        (name, ipaddress.ip_address(entry.address))
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name.startswith("ib") and entry.family in (socket.AF_INET, socket.AF_INET6)
    ]
    names = {name.partition(":")[0] for name, address in addresses if not address.is_link_local}
    return bool(names) and any(
        state.isup for name, state in psutil.net_if_stats().items() if name in names
    )
