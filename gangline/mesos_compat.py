"""The bundled pymesos, and the repairs that its scheduler and executor drivers both need."""

import importlib
import logging
import os
import selectors
import signal
import sys
import threading
import time
from types import ModuleType
from typing import Any

import httptools

log = logging.getLogger(__name__)

# Retry quickly, because a restarted agent kills executors that do not reconnect within 2 s.
RETRY_S = 0.25


class _HttpParser:
    """Implements, with httptools, the part of http-parser's interface that pymesos uses."""

    def __init__(self) -> None:
        self._parser = httptools.HttpResponseParser(self)
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._headers_complete = self._message_complete = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").upper()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self._headers_complete = True

    def on_body(self, body: bytes) -> None:
        self._body += body

    def on_message_complete(self) -> None:
        self._message_complete = True

    def execute(self, data: bytes, length: int) -> int:
        self._parser.feed_data(data)
        return length

    def get_status_code(self) -> int:
        return self._parser.get_status_code()

    def get_headers(self) -> dict[str, str]:
        return self._headers

    def is_headers_complete(self) -> bool:
        return self._headers_complete

    def is_message_complete(self) -> bool:
        return self._message_complete

    def is_chunked(self) -> bool:
        return self._headers.get("TRANSFER-ENCODING", "").lower() == "chunked"

    def is_partial_body(self) -> bool:
        return bool(self._body)

    def recv_body(self) -> bytes:
        body, self._body = self._body, bytearray()
        return bytes(body)


def _load() -> Any:
    """Import pymesos without letting it install its SIGINT handler and its log handler.

    Skipping the SIGINT handler also lets the import run on any thread.
    """
    parser = ModuleType("http_parser.http")
    vars(parser)["HttpParser"] = _HttpParser
    quiet_signal = ModuleType("signal")
    vars(quiet_signal).update(vars(signal), signal=lambda *_: None)
    stand_ins = {"http_parser": parser, "http_parser.http": parser, "signal": quiet_signal}
    displaced = {name: sys.modules.get(name) for name in stand_ins}
    sys.modules.update(stand_ins)
    try:
        package = importlib.import_module("gangline._pymesos")
    finally:
        for name, module in displaced.items():
            if module:
                sys.modules[name] = module
            else:
                del sys.modules[name]
    package.process.signal = package.executor.signal = signal
    package.process.PIPE_BUF = 1 << 16  # how much it reads at a time
    package.logger.removeHandler(package.handler)
    # Silence pymesos's log, which quotes whole events. `Reconnecting` reports the failures that
    # matter.
    logging.getLogger(package.__name__).setLevel(logging.CRITICAL)
    return package


pymesos = _load()


class Reconnecting:
    """A mixin that replaces a pymesos driver's I/O loop. List it before the driver class.

    pymesos's own loop has several faults. It cannot watch a descriptor above 1023. It never notices
    that a connection has gone silent. It sleeps for up to 15 s even when the new leader is known,
    yet retries a refused subscription without a pause. And on any error it interrupts the main
    thread and tears the framework down. This loop responds to every error by reconnecting.
    """

    silence_limit_s: float | None = None
    subscribe_limit_s = 10.0

    # This overrides a pymesos property, which would block the event stream during each call to
    # Mesos.
    stream_id: str | None = None

    # These attributes come from pymesos's `Process` class.
    _lock: threading.RLock
    _master: str | None
    _new_master: str | None
    _started: bool
    _wakeup_fds: tuple[int, int] | None
    _notify: Any

    _reconnect_requested = False

    def connection_failed(self, reason: str) -> None:
        """Called on the driver's thread when a subscription fails or breaks."""

    def reconnect(self) -> None:
        self._reconnect_requested = True
        self._notify()

    def _run(self) -> None:
        assert self._wakeup_fds
        with selectors.DefaultSelector() as selector:
            selector.register(self._wakeup_fds[0], selectors.EVENT_READ)
            while self._started:
                self._master, self._reconnect_requested = self._new_master, False
                began = time.monotonic()
                if self._master:
                    try:
                        self._subscribe(selector)
                    except Exception as error:
                        log.debug("connection to %s failed", self._master, exc_info=True)
                        self.connection_failed(getattr(error, "strerror", None) or str(error))
                while (
                    self._master_still_wanted() and (left := began + RETRY_S - time.monotonic()) > 0
                ):
                    self._wait(selector, left)
        with self._lock:
            for descriptor in self._wakeup_fds:
                os.close(descriptor)
            self._wakeup_fds = None

    def _master_still_wanted(self) -> bool:
        return self._started and self._master == self._new_master

    def _wait(self, selector: selectors.BaseSelector, timeout_s: float | None) -> int:
        """Wait for I/O, a wake-up or the timeout. Returns the events ready on the connection."""
        ready = 0
        for key, events in selector.select(timeout_s):
            if isinstance(key.fileobj, int):
                os.read(key.fd, 4096)
            else:
                ready = events
        return ready

    def _subscribe(self, selector: selectors.BaseSelector) -> None:
        """Subscribe and read the event stream until it ends or is no longer wanted."""
        connection = pymesos.process.Connection(self._master, self)
        selector.register(connection, selectors.EVENT_WRITE)
        active_at = time.monotonic()
        try:
            while self._master_still_wanted() and not self._reconnect_requested:
                limit_s = self.subscribe_limit_s if self.stream_id is None else self.silence_limit_s
                left_s = None if limit_s is None else active_at + limit_s - time.monotonic()
                if self._wait(selector, left_s):
                    self._exchange(connection, selector)
                    active_at = time.monotonic()
                elif left_s is not None and left_s <= 0:
                    raise TimeoutError(f"silent for {limit_s:g} s")
        finally:
            selector.unregister(connection)
            self.stream_id = None
            connection.close()

    @staticmethod
    def _exchange(connection: Any, selector: selectors.BaseSelector) -> None:
        if not connection.connected and (error := connection.handle_connect_event()):
            raise ConnectionError(error)
        if not (connection.write() if connection.want_write() else connection.read()):
            raise ConnectionError("the connection was closed")
        if not connection.want_write():
            selector.modify(connection, selectors.EVENT_READ)
