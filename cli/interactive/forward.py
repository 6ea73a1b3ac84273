"""`gangline forward`: a port of this machine that leads to one on a rank's host."""

import asyncio
import os
import socket

from gangline.cli.interactive.entering import entered
from gangline.cli.render.stderr import say
from gangline.client.api import Api
from gangline.client.tunnel import fetch_keys
from gangline.errors import InvalidRequestError, UnavailableError
from gangline.protocol.api_types import JobView
from gangline.ssh import calling
from gangline.ssh.library import asyncssh
from gangline.units import listed


def forward(api: Api, job_id: int, ports: str, rank: int) -> None:
    """Runs until the job ends. It follows the job through restarts of the server and requeues."""
    local, _, remote = ports.rpartition(":")
    if not (_is_port(remote) or remote.isidentifier()) or not (
        local in ("", "0") or _is_port(local)
    ):
        raise InvalidRequestError(f"{ports!r} is not like 8888, 8080:8888 or the name of a --port")
    listener, said = None, None
    for job in api.watch(job_id):
        if job.state != "running":
            if job.reason != said and not job.ended_at:
                say(f"job {job.id} is {job.state}: {(said := job.reason)}")
            continue
        if listener is None:
            fetch_keys(api.connection, job_id, rank)  # so that a refusal comes first
        port, host = _remote_port(job, rank, remote)
        if listener is None:
            listener = _listen(int(local or port))
            say(f"forwarding http://127.0.0.1:{listener.getsockname()[1]} to {host}, port {port}")
        try:
            asyncio.run(_serve(api, job_id, rank, listener, port))
        except (UnavailableError, InvalidRequestError) as error:
            if str(error) != said:
                say(said := str(error))
    say(f"job {job_id} has ended")


async def _serve(api: Api, job_id: int, rank: int, listener: socket.socket, port: int) -> None:
    async def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            far_reader, far_writer = await ssh.open_connection("localhost", port)
        except asyncssh.ChannelOpenError as error:
            say(f"cannot connect to port {port}: {error.reason}")
        except calling.LOST:
            pass  # `_serve` is about to end.
        else:
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
            far_writer.close()
        writer.close()

    async with entered(api.connection, job_id, rank) as ssh:
        server = await asyncio.start_server(accept, sock=listener.dup())
        try:
            await ssh.wait_closed()
        finally:
            server.close()


async def _copy(
    reader: asyncio.StreamReader | asyncssh.SSHReader[bytes],
    writer: asyncio.StreamWriter | asyncssh.SSHWriter[bytes],
) -> None:
    """A client may close its own direction and still wait for the answer."""
    try:
        while data := await reader.read(calling.BLOCK_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()
    except calling.LOST:
        writer.close()


def _is_port(text: str) -> bool:
    return text.isdecimal() and len(text) <= 5 and 0 < int(text) < 2**16


def _remote_port(job: JobView, rank: int, given: str) -> tuple[int, str]:
    """Also returns the host's name."""
    share = next((each for each in job.attempts[-1].hosts if rank in each.ranks), None)
    if share is None:
        raise InvalidRequestError(f"job {job.id} has no rank {rank}")
    if given.isdecimal():
        return int(given), share.host
    if given.lower() not in share.ports:
        known = f"; it has {listed(list(share.ports))}" if share.ports else ""
        raise InvalidRequestError(f"job {job.id} has no --port {given}{known}")
    return share.ports[given.lower()], share.host


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InvalidRequestError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; "
            "choose another with LOCAL:PORT, or any free one with 0:PORT"
        ) from None
