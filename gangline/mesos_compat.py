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

RETRY_S = 0.25  # A restarted agent kills the executors that are not back within 2 s.


class _HttpParser:
    """The part of http-parser that pymesos uses."""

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
    """Import pymesos on any thread, without its SIGINT handler and its log handler."""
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
    # Its messages quote whole events. `Reconnecting` reports what matters of them.
    logging.getLogger(package.__name__).setLevel(logging.CRITICAL)
    return package


pymesos = _load()


class Reconnecting:
    """Replaces the thread of a pymesos driver, and goes before the driver among the bases.

    pymesos's own loop cannot watch a descriptor above 1023, never notices silence, sleeps up to
    15 s when a new leader is known, retries a refusal without a pause, and answers any error by
    interrupting the main thread and tearing the framework down. This one only ever reconnects.
    """

    silence_limit_s: float | None = None
    subscribe_limit_s = 10.0

    # A plain attribute, since pymesos's property would make the event stream wait for each call.
    stream_id: str | None = None

    # From pymesos's Process.
    _lock: threading.RLock
    _master: str | None
    _new_master: str | None
    _started: bool
    _wakeup_fds: tuple[int, int] | None
    _notify: Any

    _stale = False

    def connection_failed(self, reason: str) -> None:
        """Called on the driver's thread when a subscription fails or breaks."""

    def reconnect(self) -> None:
        self._stale = True
        self._notify()

    def _run(self) -> None:
        assert self._wakeup_fds
        with selectors.DefaultSelector() as selector:
            selector.register(self._wakeup_fds[0], selectors.EVENT_READ)
            while self._started:
                self._master, self._stale = self._new_master, False
                began = time.monotonic()
                if self._master:
                    try:
                        self._subscribe(selector)
                    except Exception as error:
                        log.debug("connection to %s failed", self._master, exc_info=True)
                        self.connection_failed(getattr(error, "strerror", None) or str(error))
                while self._current() and (left := began + RETRY_S - time.monotonic()) > 0:
                    self._wait(selector, left)
        with self._lock:
            for descriptor in self._wakeup_fds:
                os.close(descriptor)
            self._wakeup_fds = None

    def _current(self) -> bool:
        return self._started and self._master == self._new_master

    def _wait(self, selector: selectors.BaseSelector, timeout_s: float | None) -> int:
        """The events that are ready on the connection."""
        ready = 0
        for key, events in selector.select(timeout_s):
            if isinstance(key.fileobj, int):
                os.read(key.fd, 4096)
            else:
                ready = events
        return ready

    def _subscribe(self, selector: selectors.BaseSelector) -> None:
        """Hold one event stream until it ends or is no longer wanted."""
        connection = pymesos.process.Connection(self._master, self)
        selector.register(connection, selectors.EVENT_WRITE)
        heard = time.monotonic()
        try:
            while self._current() and not self._stale:
                limit_s = self.subscribe_limit_s if self.stream_id is None else self.silence_limit_s
                left_s = None if limit_s is None else heard + limit_s - time.monotonic()
                if self._wait(selector, left_s):
                    self._exchange(connection, selector)
                    heard = time.monotonic()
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
