"""The sd_notify protocol, by which `systemctl start` waits until the server answers."""

import logging
import os
import socket


def notify_ready() -> None:
    """Do nothing unless systemd has started this process with `Type=notify`."""
    # Remove the variable, so that the standalone backend's executors do not inherit it.
    address = os.environ.pop("NOTIFY_SOCKET", "")
    if not address:
        return
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1", f"\0{address[1:]}" if address[0] == "@" else address)
    except OSError as error:
        logging.warning("cannot tell systemd at %s that the server is ready: %s", address, error)
