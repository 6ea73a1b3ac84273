"""Copy bytes both ways between two connections, knowing nothing of what they say."""

import asyncio
from contextlib import suppress

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
BUFFER_BYTES = 1 << 18


async def relay(one: Streams, other: Streams) -> None:
    """Ends, and closes both, once either has closed. SSH never closes just one direction."""
    copies = [asyncio.create_task(_copy(a[0], b[1])) for a, b in ((one, other), (other, one))]
    try:
        await asyncio.wait(copies, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for each in copies:
            each.cancel()
        one[1].close()
        other[1].close()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):  # A broken connection ends the relay just as a closed one does.
        while data := await reader.read(BUFFER_BYTES):
            writer.write(data)
            await writer.drain()
