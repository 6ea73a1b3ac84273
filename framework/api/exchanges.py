"""One request and its response, as they cross a connection that a client may stall."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gangline.errors import InvalidRequestError
from gangline.framework.api import connections, open_requests
from gangline.framework.api.open_requests import OpenRequests, UsersRequests
from gangline.ssh.relay import Streams
from gangline.units import format_bytes, format_seconds

log = logging.getLogger(__name__)

_SLICE_BYTES = 256 << 10
_MAX_DISCARDED_BYTES = 256 << 20


def is_stream(path: str) -> bool:
    return path.endswith(("/logs", "/exec", "/tunnel"))


def with_exchanges(app: ASGIApp, requests: OpenRequests) -> ASGIApp:
    """Run each request through an `Exchange`, which routes find in `request.state`."""

    async def run(scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope["state"]["exchange"] = Exchange(scope, receive, send, requests)
        try:
            async with exchange.until_answered:
                await app(scope, exchange.receive, exchange.send)
            await exchange.discard_body()
        finally:
            exchange.leave_idle()
        await send({"type": "http.response.body"})

    return run


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, send: Send, requests: OpenRequests) -> None:
        self._receive, self._send, self._requests = receive, send, requests
        self._connection: connections.Connection = scope["state"]["connection"]
        self._is_stream = is_stream(scope["path"])
        self._own: UsersRequests | None = None
        headers = Headers(scope=scope)
        chunked = "transfer-encoding" in headers
        self.declared_bytes = None if chunked else int(headers.get("content-length", 0))
        self._more_body = self.declared_bytes != 0
        self.until_answered = AsyncExitStack()
        """Holds what the request has taken."""

    def admit(self, user: str) -> UsersRequests:
        """Count the request as this user's, which lifts the deadline. Raises past a bound."""
        counted = self._requests.counted(user, self._is_stream)
        self._own = self.until_answered.enter_context(counted)
        self._connection.idle_since = None
        self._connection.close_in(None)
        return self._own

    def body(self, limit_bytes: int) -> AsyncIterator[bytes]:
        """The body's blocks. One that is declared to be too large is refused at once."""
        _check_size(self.declared_bytes or 0, limit_bytes)
        return self._blocks(limit_bytes)

    async def receive(self) -> Message:
        message = await self._receive()
        self._more_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        """Send a part of the response. It is never the last, so `discard_body` can follow."""
        if message["type"] != "http.response.body":
            return await self._send_in_time(message)
        body, own = message.get("body", b""), self._own
        if not own or self._is_stream or len(body) <= _SLICE_BYTES:
            return await self._send_in_slices(body)
        if own.unread_bytes > open_requests.MAX_UNREAD_BYTES:
            log.warning("dropped a response, since its user is not reading earlier ones")
            self._connection.close()
        own.unread_bytes += len(body)
        try:
            return await self._send_in_slices(body)
        finally:
            own.unread_bytes -= len(body)

    def switch_protocols(self, name: str) -> AbstractAsyncContextManager[Streams]:
        """Answer 101, and take the connection over. Any later response is dropped."""
        return self._connection.switch_protocols(name)

    async def discard_body(self) -> None:
        """Most clients read a refusal only after sending everything, and a close would lose it."""
        self._connection.idle_since = self._connection.idle_since or time.monotonic()
        try:
            async for _ in self._blocks(_MAX_DISCARDED_BYTES):
                pass
        except InvalidRequestError:
            self._connection.close()

    def leave_idle(self) -> None:
        """The client may still have the end of the response to read."""
        self._connection.idle_since = time.monotonic()
        self._connection.close_in(connections.UNREAD_S if self._own else connections.HEADERS_S)

    async def _blocks(self, limit_bytes: int) -> AsyncIterator[bytes]:
        size = 0
        while self._more_body:
            try:
                async with asyncio.timeout(connections.BODY_S):
                    message = await self.receive()
            except TimeoutError:
                pause = format_seconds(connections.BODY_S)
                problem = f"the request's body stopped arriving for {pause}"
                raise InvalidRequestError(problem) from None
            if message["type"] == "http.disconnect":
                raise InvalidRequestError("the client disconnected during the request")
            size += len(message["body"])
            _check_size(size, limit_bytes)
            yield message["body"]

    async def _send_in_slices(self, body: bytes) -> None:
        for at in range(0, len(body), _SLICE_BYTES):
            part = {"body": body[at : at + _SLICE_BYTES], "more_body": True}
            await self._send_in_time({"type": "http.response.body", **part})
            if len(body) > _SLICE_BYTES:
                await asyncio.sleep(0)  # Let other requests in, and notice a closed connection.

    async def _send_in_time(self, message: Message) -> None:
        """This waits only while the client has not read what was sent before."""
        if not self._own:
            return await self._send(message)
        self._connection.close_in(connections.UNREAD_S)
        await self._send(message)
        return self._connection.close_in(None)


def _check_size(size: int, limit_bytes: int) -> None:
    if size > limit_bytes:
        limit = format_bytes(limit_bytes)
        raise InvalidRequestError(f"the request is larger than the limit of {limit}")
