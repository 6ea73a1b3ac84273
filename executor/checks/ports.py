"""Each host of a gang connects to two ports of every other.

One is offered by Mesos, as the rendezvous's is. The kernel picks the other, as it does for NCCL's
and Gloo's listeners. A caller learns the second port's number from the first.
"""

import asyncio
import os
from collections.abc import Sequence
from contextlib import closing, suppress

from gangline.executor.checks import Unreachable
from gangline.executor.network import interface_of

_RETRY_S = 0.1


async def try_peers(
    job: str, workers: Sequence[str], rank: int, wait_s: float
) -> tuple[Unreachable, ...]:
    """`workers` has each rank's ADDRESS:PORT. Returns the ports that this rank could not reach."""
    places = [(address, int(port)) for address, _, port in (w.rpartition(":") for w in workers)]
    peers = [peer for peer in range(len(places)) if peer != rank]
    deadline = asyncio.get_running_loop().time() + wait_s
    callers = asyncio.Semaphore(0)

    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.write(f"{job}.{rank} {ephemeral.sockets[0].getsockname()[1]}".encode())
        writer.close()

    def answer_and_count(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        answer(reader, writer)
        callers.release()

    address, port = places[rank]
    address = address if interface_of(address) else "0.0.0.0"
    with (
        closing(ephemeral := await asyncio.start_server(answer_and_count, address, 0)),
        closing(await asyncio.start_server(answer, address, port)),
    ):
        failures = await asyncio.gather(*(_try(job, p, *places[p], deadline) for p in peers))
        with suppress(TimeoutError):  # A peer that cannot reach us reports that itself.
            async with asyncio.timeout_at(deadline):
                for _ in peers:
                    await callers.acquire()
    return tuple(filter(None, failures))


async def _try(job: str, peer: int, address: str, port: int, deadline: float) -> Unreachable | None:
    ephemeral = await _call(f"{job}.{peer}", address, port, deadline)
    if isinstance(ephemeral, str):
        return Unreachable(peer, "offered", ephemeral)
    answer = await _call(f"{job}.{peer}", address, ephemeral, deadline)
    return Unreachable(peer, "ephemeral", answer) if isinstance(answer, str) else None


async def _call(name: str, address: str, port: int, deadline: float) -> int | str:
    """The peer's ephemeral port, or else why it did not answer. It may not be listening yet."""
    why = "no answer"
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            while True:
                try:
                    reader, writer = await asyncio.open_connection(address, port)
                    with closing(writer):
                        who, _, number = (await reader.read(100)).partition(b" ")
                    if who == name.encode() and number.isdigit():
                        return int(number)
                    why = "another program answered"
                except OSError as error:
                    why = os.strerror(error.errno) if error.errno else str(error)
                await asyncio.sleep(_RETRY_S)
    return f"{address}:{port}: {why}"
