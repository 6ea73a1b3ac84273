"""The service through which a gang's ranks find each other.

Rank 0's executor starts a new one for each attempt.
"""

import hmac
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer

from gangline.executor.errors import TaskError
from gangline.executor.network import interface_of
from gangline.protocol.executor_messages import Launch

_MAX_VALUE_BYTES = 16 << 20
_TIME_WAIT_S, _TIME_WAIT_TIMER = 60, "03"
_TIMER_ERROR_S = 0.1


def check_rank_ports(launch: Launch) -> None:
    workers = [_port(launch.workers[rank]) for rank in launch.ranks if launch.workers]
    for port in (*workers, *launch.named_ports.values()):
        try:
            socket.create_server(("", port)).close()  # Ranks may listen on every address.
        except OSError as error:
            raise TaskError("cluster", f"cannot use the offered port {port}: {error}") from error


def host_rendezvous(launch: Launch, cleanup: ExitStack) -> Callable[[], bool]:
    """Serve Horovod's store, and check that rank 0 will be able to serve PyTorch's or JAX's.

    Returns a function that tells whether the ranks have used any framework's rendezvous.
    """
    rendezvous = launch.rendezvous
    address = rendezvous.address if interface_of(rendezvous.address) else ""
    try:
        socket.create_server((address, rendezvous.torch_port)).close()
        store = _Store((address, rendezvous.horovod_port), rendezvous.secret)
    except OSError as error:
        ports = f"{rendezvous.torch_port} and {rendezvous.horovod_port}"
        raise TaskError("cluster", f"cannot use the offered ports {ports}: {error}") from error
    cleanup.enter_context(store)
    threading.Thread(target=store.serve, daemon=True).start()
    cleanup.callback(store.stop)
    own_ports = {rendezvous.torch_port, *map(_port, launch.workers[:1])}
    began_at = time.monotonic()
    return lambda: bool(store.values) or _any_used(own_ports, time.monotonic() - began_at)


def _port(address: str) -> int:
    return int(address.rpartition(":")[2])


def _any_used(ports: set[int], within_s: float) -> bool:
    """Whether a TCP socket has had any of these ports that lately. True without /proc/net.

    This reads the kernel's tables, because connecting or binding would disturb the ranks.
    """
    tables = [path for name in ("tcp", "tcp6") if (path := Path("/proc/net", name)).exists()]
    rows = (row.split() for table in tables for row in table.read_text().splitlines()[1:])
    timers = (row[5] for row in rows if int(row[1].rpartition(":")[2], 16) in ports)
    return not tables or any(_was_open_within(timer, within_s) for timer in timers)


def _was_open_within(timer: str, within_s: float) -> bool:
    """A closed connection stays in the table for a minute, so it may be an earlier job's."""
    kind, _, ticks = timer.partition(":")
    if kind != _TIME_WAIT_TIMER:
        return True
    left_s = int(ticks, 16) / os.sysconf("SC_CLK_TCK")
    return left_s > max(0, _TIME_WAIT_S - within_s + _TIMER_ERROR_S)


class _Store(ThreadingTCPServer):
    """The key-value server that Horovod's Gloo controller expects. Values are opaque bytes."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 4096  # Every rank polls it.

    def __init__(self, address: tuple[str, int], secret: str) -> None:
        super().__init__(address, _Request)
        self.secret = secret
        self.values: dict[str, bytes] = {}
        self._stopping = False

    def serve(self) -> None:
        # `serve_forever` polls for shutdown, which would delay the end of every task.
        while not self._stopping:
            try:
                self.process_request(*self.get_request())
            except OSError:
                # Either one connection failed, or `stop` has shut the socket down.
                continue

    def stop(self) -> None:
        self._stopping = True
        # Some systems refuse to shut down a listening socket. It is closed right afterwards.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)  # wakes accept() on Linux


class _Request(BaseHTTPRequestHandler):
    server: _Store
    timeout = 60

    def parse_request(self) -> bool:
        if not super().parse_request():
            return False
        secret, _, self.key = self.path.lstrip("/").partition("/")
        if hmac.compare_digest(secret.encode(), self.server.secret.encode()):
            return True
        self._answer(403)
        return False

    def do_GET(self) -> None:
        value = self.server.values.get(self.key)
        self._answer(404 if value is None else 200, value or b"")

    def do_PUT(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or int(length) > _MAX_VALUE_BYTES:
            self._answer(413)
            return
        self.server.values[self.key] = self.rfile.read(int(length))
        self._answer(200)

    def do_DELETE(self) -> None:
        # A rank sends DELETE when it is done. Keep its keys, which slower ranks may still read.
        self._answer(200)

    def _answer(self, status: int, body: bytes = b"") -> None:
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass
