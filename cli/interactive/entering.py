"""An SSH connection to a rank."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gangline.cli.interactive.console import OutputClosedError
from gangline.client.connection import Connection, ConnectionLostError
from gangline.client.tunnel import fetch_keys, open_tunnel
from gangline.ssh import calling
from gangline.ssh.relay import BUFFER_BYTES, relay


@asynccontextmanager
async def entered(
    connection: Connection, job_id: int, rank: int
) -> AsyncIterator[calling.SshConnection]:
    """Raises GanglineError, which is ConnectionLostError if the connection breaks."""
    keys = await asyncio.to_thread(fetch_keys, connection, job_id, rank)
    tunnel = await open_tunnel(connection, job_id, rank)
    # asyncssh needs a plain socket, and the tunnel may have TLS.
    near, far = socket.socketpair()
    bridge = await asyncio.open_connection(sock=far, limit=BUFFER_BYTES)
    relaying = asyncio.create_task(relay(tunnel, bridge))
    try:
        async with await calling.connect(near, keys) as ssh:
            yield ssh
    except OutputClosedError:
        raise
    except calling.LOST as error:
        problem = f"lost the connection to job {job_id}: {calling.cause(error)}"
        raise ConnectionLostError(problem) from error
    finally:
        relaying.cancel()
