"""Choose the network interface for the ranks' traffic.

If they are not told, Gloo and NCCL may pick docker0 or an interface behind NAT.
"""

import ipaddress
import socket

import psutil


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
