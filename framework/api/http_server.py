"""Listen on a port, and serve the API there on a thread of its own."""

import asyncio
import ipaddress
import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from gangline.errors import InvalidRequestError, UnavailableError
from gangline.framework.api import create_app
from gangline.framework.api.connections import MAX_HEADERS_BYTES, Acceptor, most_connections
from gangline.framework.api.exchanges import with_exchanges
from gangline.framework.api.open_requests import OpenRequests
from gangline.framework.api.request import Services

log = logging.getLogger(__name__)


class HttpServer:
    """Takes its port at once, so that a wrong address or certificate stops the start early."""

    def __init__(
        self, address: str, port: int, tls_cert: Path | None, tls_key: Path | None
    ) -> None:
        self._tls = _tls_context(tls_cert, tls_key)
        self._listener = _listen(address, port)
        self.url = _url(self._listener, secure=self._tls is not None)
        if not (self._tls or ipaddress.ip_address(self._listener.getsockname()[0]).is_loopback):
            log.warning(
                "listening beyond loopback without TLS: tokens cross the network in the clear"
            )

    def close(self) -> None:
        self._listener.close()

    @contextmanager
    def serving(self, services: Services) -> Iterator[None]:
        config = uvicorn.Config(
            with_exchanges(create_app(services), OpenRequests(most_connections())),
            interface="asgi3",
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEADERS_BYTES,
        )
        config.load()
        # Its warnings are about bad requests, with which anyone could fill the log.
        logging.getLogger("uvicorn").setLevel(logging.ERROR)
        server = uvicorn.Server(config)
        thread = threading.Thread(
            target=asyncio.run, args=(self._serve(server),), name="api", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            services.stopping.set()
            server.should_exit = True
            thread.join(10)

    async def _serve(self, server: uvicorn.Server) -> None:
        accepting = asyncio.create_task(Acceptor(self._listener, self._tls, server).run())
        serving = asyncio.create_task(server.serve(sockets=[]))
        while not (server.should_exit or serving.done()):
            await asyncio.sleep(0.1)
        accepting.cancel()
        await asyncio.wait([accepting])
        self._listener.close()
        await serving


def _tls_context(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    if not cert:
        if key:
            raise InvalidRequestError("--tls-key needs --tls-cert")
        return None
    try:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(cert, key, password="")
    except OSError as error:
        problem = f"cannot use the TLS certificate {cert} and its key: {error}"
        advice = "" if key else "; if the key is in a file of its own, give --tls-key"
        raise InvalidRequestError(problem + advice) from None
    return context


def _listen(address: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        listener = socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (")[0]
        raise UnavailableError(f"cannot listen on {address}:{port}: {reason}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def _url(listener: socket.socket, secure: bool) -> str:
    host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(host)
    if address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"{'https' if secure else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
