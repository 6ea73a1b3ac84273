"""Read and write a pipe, a FIFO or a terminal without blocking the event loop."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any

_BLOCK_BYTES = 1 << 16
_MOST_BUFFERED_BYTES = 1 << 20  # in a pipe, unless root has enlarged it


class Pipe:
    """One end. It owns the descriptor."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self._loop = asyncio.get_running_loop()
        self._closed: asyncio.Future[None] = self._loop.create_future()
        self._writing = asyncio.Lock()

    @property
    def closed(self) -> bool:
        return self._closed.done()

    async def copy_to(
        self, write: Callable[[bytes], Awaitable[object]], until: asyncio.Future[Any] | None = None
    ) -> None:
        """To its end. After `until` only what is there is copied, as a daemon may keep it open."""
        left = _MOST_BUFFERED_BYTES
        while left > 0 and not self.closed:
            if not (over := bool(until and until.done())):
                await self._ready(self._loop.add_reader, self._loop.remove_reader, until)
            try:
                data = b"" if self.closed else os.read(self.descriptor, _BLOCK_BYTES)
            except BlockingIOError:
                if over:
                    return
                continue
            except OSError:
                return  # That is how a terminal ends.
            if not data:
                return
            left -= len(data) * over
            await write(data)

    async def write(self, data: bytes) -> bool:
        """Two writes are never mixed. Returns False if nobody reads any more."""
        async with self._writing:
            while data and not self.closed:
                try:
                    data = data[os.write(self.descriptor, data) :]
                except BlockingIOError:
                    await self._ready(self._loop.add_writer, self._loop.remove_writer)
                except OSError:
                    break
        return not data

    def close(self) -> None:
        if not self.closed:
            self._closed.set_result(None)
            self._loop.remove_reader(self.descriptor)
            self._loop.remove_writer(self.descriptor)
            os.close(self.descriptor)

    async def _ready(
        self,
        watch: Callable[[int, Callable[[], object]], None],
        unwatch: Callable[[int], object],
        other: asyncio.Future[Any] | None = None,
    ) -> None:
        ready = self._loop.create_future()
        watch(self.descriptor, ready.cancel)
        try:
            await first_of(ready, self._closed, *([other] if other else []))
        finally:
            if not self.closed:  # Otherwise the number may be another descriptor's by now.
                unwatch(self.descriptor)


async def first_of(*futures: asyncio.Future[Any]) -> None:
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
