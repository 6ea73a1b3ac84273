"""Accept connections, and close those on which a client keeps the server waiting.

uvicorn would accept until the process has no file descriptor left, and would wait for ever for a
request. So this module accepts, and hands each connection to uvicorn's HTTP protocol.
"""

import asyncio
import contextlib
import logging
import resource
import socket
import ssl
import time
from collections.abc import AsyncIterator

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from gangline.protocol import codec
from gangline.ssh.relay import BUFFER_BYTES, Streams

log = logging.getLogger(__name__)

HEADERS_S = 10.0
"""The time for a TLS handshake and a request's headers, and for all of a request with no token."""
BODY_S = 60.0
"""The longest pause in a request's body."""
UNREAD_S = 600.0
"""The longest pause in reading a response, such as while a pager is showing it."""
SAFE_S = 1.0
"""How long a new connection has to show a token before it can be closed to make room."""
MAX_HEADERS_BYTES = 64 << 10
_MAX_PIPELINED_BYTES = 1 << 20
_MAX_CONNECTIONS = 2000


def most_connections() -> int:
    """A third of the file descriptors are left for the store, the output and the agents.

    Raising the soft limit instead would also raise it for the standalone backend's ranks.
    """
    return min(resource.getrlimit(resource.RLIMIT_NOFILE)[0] * 2 // 3, _MAX_CONNECTIONS)


class Connection:
    def __init__(self, client: socket.socket) -> None:
        self.closed = asyncio.Event()
        self.idle_since: float | None = time.monotonic()
        """None while it carries a request that has shown a token."""
        self.http: H11Protocol
        self._client = client
        self._timer: asyncio.TimerHandle | None = None
        self.close_in(HEADERS_S)

    def close_in(self, seconds: float | None) -> None:
        """Replace the deadline. None means that there is none."""
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if seconds is not None and not self.closed.is_set():
            self._timer = asyncio.get_running_loop().call_later(seconds, self.close)

    def expect_request(self) -> None:
        """Give an idle connection no more than the time for a request's headers."""
        latest = asyncio.get_running_loop().time() + HEADERS_S
        if self.idle_since is not None and self._timer and self._timer.when() > latest:
            self.close_in(HEADERS_S)

    @contextlib.asynccontextmanager
    async def switch_protocols(self, name: str) -> AsyncIterator[Streams]:
        """uvicorn can switch only to WebSocket, whose framing a stream of bytes has no use for."""
        transport, reader = self.http.transport, asyncio.StreamReader(BUFFER_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        protocol.connection_made(transport)
        writer = asyncio.StreamWriter(transport, protocol, reader, asyncio.get_running_loop())
        if self.closed.is_set():
            reader.feed_eof()
        else:
            transport.set_protocol(protocol)
            transport.resume_reading()  # h11 paused it when it saw the Upgrade header.
            head = f"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: {name}"
            writer.write(f"{head}\r\n\r\n".encode())
        try:
            yield reader, writer
            writer.close()
            with contextlib.suppress(OSError):  # The client has gone, or is not reading.
                await asyncio.wait_for(writer.wait_closed(), BODY_S)
        finally:
            transport.abort()
            self.http.connection_lost(ConnectionAbortedError())

    def close(self) -> None:
        """Unlike closing the transport, this works mid-handshake and waits for no unsent data."""
        with contextlib.suppress(OSError):  # It is closed already.
            self._client.shutdown(socket.SHUT_RDWR)


class _Protocol(H11Protocol):
    """This is the h11 protocol, since the httptools one takes headers of any size."""

    def data_received(self, data: bytes) -> None:
        self.app_state["connection"].expect_request()
        super().data_received(data)
        if len(self.conn.trailing_data[0]) > _MAX_PIPELINED_BYTES:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self.app_state["connection"].closed.set()
        super().connection_lost(exc)

    def send_400_response(self, msg: str) -> None:
        if not self.cycle or self.cycle.response_complete or not self.cycle.response_started:
            problem = "the request is not valid HTTP, or its headers are over the limit of 64 KiB"
            body = codec.encode({"error": problem})
            self.transport.write(
                b"HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n"
                b"content-length: %d\r\nconnection: close\r\n\r\n%s" % (len(body), body)
            )
        self.transport.close()


class Acceptor:
    def __init__(
        self, listener: socket.socket, tls: ssl.SSLContext | None, server: uvicorn.Server
    ) -> None:
        self._listener, self._tls, self._server = listener, tls, server
        self._most = most_connections()
        self._open: dict[Connection, asyncio.Task[None]] = {}

    async def run(self) -> None:
        self._listener.setblocking(False)
        while True:
            while len(self._open) >= self._most:
                await self._make_room()
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(self._listener)
            except OSError as error:
                log.warning("cannot accept a connection: %s", error)
                await asyncio.sleep(1)
            else:
                connection = Connection(client)
                self._open[connection] = asyncio.create_task(self._serve(connection, client))

    async def _make_room(self) -> None:
        """Close the connections that have been idle longest. New ones wait in the kernel."""
        before = time.monotonic() - SAFE_S
        idle = [each for each in self._open if (each.idle_since or before) < before]
        idle.sort(key=lambda each: each.idle_since or 0)
        for connection in idle[: self._most // 10]:
            connection.close()
        await asyncio.sleep(0.02)

    async def _serve(self, connection: Connection, client: socket.socket) -> None:
        server = self._server
        protocol = _Protocol(server.config, server.server_state, {"connection": connection})
        connection.http = protocol
        try:
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: protocol, client, ssl=self._tls)
            await connection.closed.wait()
        except OSError as error:
            log.debug("a TLS handshake failed: %s", error)
        finally:
            connection.close_in(None)
            del self._open[connection]
