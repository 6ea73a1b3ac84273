"""HTTP requests to a Gangline server.

This uses http.client because it is quick to import, and import time delays every command.
"""

import contextlib
import http.client
import json
import os
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import SplitResult, urlencode, urlsplit

from gangline import errors
from gangline.home import home, read_stripped
from gangline.spec import reserved_env

_T = TypeVar("_T")
_ERRORS = {status: error for error, status in errors.HTTP_STATUS.items()}
_TIMEOUT_S = 90


class ConnectionLostError(errors.UnavailableError):
    """The server did not answer, so it may or may not have carried out the request."""

    sent = True
    """False if no connection was made, so the server certainly did not carry out the request."""


class _Raw(NamedTuple):
    blocks: Iterable[bytes]
    size: int


class Outage:
    """Lets a caller keep retrying, for up to `limit_s`, when a server stops answering."""

    def __init__(self, notify: Callable[[ConnectionLostError], None], limit_s: float) -> None:
        self._notify, self._limit_s = notify, limit_s
        self._answered_at: float | None = None
        self.in_progress = False

    def reset(self) -> None:
        """Record that the server was reachable just now. The time limit counts from here."""
        self._answered_at, self.in_progress = time.monotonic(), False

    def pause_or_raise(self, error: ConnectionLostError) -> None:
        """Pause before a retry. Raise if the server was never reached or the limit has passed."""
        if self._answered_at is None or time.monotonic() - self._answered_at > self._limit_s:
            raise error
        if not self.in_progress:
            self.in_progress = True
            self._notify(error)
        time.sleep(0.5)


class Connection:
    def __init__(
        self, url: str | None = None, token: str | None = None, ca_file: Path | None = None
    ) -> None:
        """The defaults come from GANGLINE_URL and GANGLINE_TOKEN, or else from GANGLINE_HOME."""
        saved_url = read_stripped(home() / "url")
        url = url or os.environ.get("GANGLINE_URL") or saved_url
        if not url:
            raise errors.NotConfiguredError(
                "no server is configured; start one with `gangline serve`, "
                "or set GANGLINE_URL and GANGLINE_TOKEN"
            )
        self.url = _normalised(url)
        token = token or os.environ.get(reserved_env.TOKEN)
        if saved_url and _normalised(saved_url) == self.url:
            # The saved token is sent only to the server for which it was saved.
            token = token or read_stripped(home() / "token")
            ca_file = ca_file or next(home().glob("ca.pem"), None)
        self.ca_file = ca_file
        if not token:
            raise errors.AuthenticationError(f"no token for {self.url}; set GANGLINE_TOKEN")
        self.token = token.strip()
        if not (self.token.isascii() and self.token.isprintable()):
            raise errors.AuthenticationError(
                "the token is invalid: it has a character that is not printable ASCII"
            )

    def request(
        self, method: str, path: str, kind: type[_T], body: object = None, **query: object
    ) -> _T:
        with self._open(method, path, body, query) as response:
            return _decode(response.read(), kind)

    def upload(self, path: str, blocks: Iterable[bytes], size: int) -> bytes:
        """Post `size` bytes. Declaring the size lets the server refuse them before storing any."""
        with self._open("POST", path, _Raw(blocks, size), {}) as response:
            return response.read()

    def send(self, method: str, path: str, body: object = None, **query: object) -> bytes:
        """Send `body` as JSON, and return the raw response."""
        with self._open(method, path, body, query) as response:
            return response.read()

    def stream(
        self, method: str, path: str, kind: type[_T], body: object = None, **query: object
    ) -> Iterator[_T | None]:
        """Decode and yield each line of the response. An empty line yields None."""
        with self._open(method, path, body, query) as response:
            for line in response:
                if not line.endswith(b"\n"):
                    raise http.client.IncompleteRead(line)
                yield _decode(line, kind) if line.strip() else None

    @contextlib.contextmanager
    def _open(
        self, method: str, path: str, body: object, query: dict[str, object]
    ) -> Iterator[http.client.HTTPResponse]:
        parts = urlsplit(self.url)
        connected = False
        given = {name: value for name, value in query.items() if value is not None}
        target = f"{parts.path}{path}?{urlencode(given)}".removesuffix("?")
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        content: Iterable[bytes] | str | None
        if isinstance(body, _Raw):
            content, headers["Content-Type"] = body.blocks, "application/octet-stream"
            headers["Content-Length"] = str(body.size)
        else:
            content = None if body is None else json.dumps(body)
        try:
            with contextlib.closing(self._server(parts)) as server:
                server.connect()
                connected = True
                server.request(method, target, content, headers)
                response = server.getresponse()
                if response.status >= 300:
                    raise self.error_from(response.status, response.reason, response.read())
                yield response
        except (OSError, http.client.HTTPException) as error:
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            if isinstance(error, ssl.SSLCertVerificationError):
                reason += "; to trust its certificate, use `gangline login --ca-file`"
            lost = ConnectionLostError(f"cannot reach the server at {self.url}: {reason}")
            lost.sent = connected
            raise lost from error
        except ValueError as error:
            raise errors.UnavailableError(
                f"{self.url} sent a response that is not Gangline's; check the URL"
            ) from error

    def tls_context(self) -> ssl.SSLContext | None:
        if urlsplit(self.url).scheme == "http":
            return None
        context = ssl.create_default_context(cafile=self.ca_file)
        # The CA file may hold the server's own certificate rather than a root certificate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def _server(self, url: SplitResult) -> http.client.HTTPConnection:
        if context := self.tls_context():
            return http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT_S, context=context)
        return http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_S)

    def error_from(self, status: int, reason: str, body: bytes) -> errors.GanglineError:
        try:
            return _ERRORS[status](json.loads(body)["error"])
        except (ValueError, KeyError, TypeError):
            kind = ConnectionLostError if status in (502, 503, 504) else errors.UnavailableError
            answer = f"{self.url} answered {status} {reason}"
            if status == 404:
                answer += "; check the URL, and that the server is not older than this command"
            return kind(answer)


def _decode(data: bytes, kind: type[_T]) -> _T:
    from gangline.protocol import codec

    return codec.decode(data, kind)


def _normalised(url: str) -> str:
    url = url.strip().rstrip("/")
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise errors.InvalidRequestError(f"{url!r} is not a server's URL, such as http://HOST:7470")
