"""Reach a rank's SSH server through the Gangline server."""

import asyncio
import http.client
import io
from urllib.parse import urlsplit

from gangline.client.connection import Connection, ConnectionLostError
from gangline.errors import InvalidRequestError
from gangline.protocol.ssh_orders import UPGRADE, SshKeys
from gangline.ssh.relay import BUFFER_BYTES, Streams

_TIMEOUT_S = 30


class UpgradeRefusedError(InvalidRequestError):
    """A proxy between us and the server does not pass the tunnel on."""


def fetch_keys(connection: Connection, job_id: int, rank: int) -> SshKeys:
    return connection.request("POST", f"/v1/jobs/{job_id}/ssh-keys", SshKeys, rank=rank)


async def open_tunnel(connection: Connection, job_id: int, rank: int) -> Streams:
    """Raises GanglineError."""
    url, tls = urlsplit(connection.url), connection.tls_context()
    request = (
        f"POST {url.path}/v1/jobs/{job_id}/tunnel?rank={rank} HTTP/1.1",
        f"Host: {url.netloc}",
        f"Authorization: Bearer {connection.token}",
        "Content-Length: 0",
        "Connection: Upgrade",
        f"Upgrade: {UPGRADE}",
    )
    try:
        async with asyncio.timeout(_TIMEOUT_S):
            port = url.port or (443 if tls else 80)
            reader, writer = await asyncio.open_connection(
                url.hostname, port, ssl=tls, limit=BUFFER_BYTES
            )
            writer.write("\r\n".join([*request, "\r\n"]).encode())
            first_line, _, rest = (await reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
            _, status, *reason = first_line.decode().split()
            if status == "101":
                return reader, writer
            size = http.client.parse_headers(io.BytesIO(rest)).get("content-length", "0")
            body = await reader.readexactly(int(size))
            writer.close()
            refusal = connection.error_from(int(status), " ".join(reason), body)
            raise UpgradeRefusedError(str(refusal)) if UPGRADE in str(refusal) else refusal
    except (OSError, EOFError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it gave no answer"
        raise ConnectionLostError(
            f"cannot reach the server at {connection.url}: {cause}"
        ) from error
