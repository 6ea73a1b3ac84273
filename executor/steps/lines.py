"""Merge the output of a step's ranks, without ever mixing two in one line."""

from collections.abc import Awaitable, Callable

_LONGEST_LINE_BYTES = 1 << 20


class Lines:
    """One stream of one rank. Each update of a progress bar counts as a line."""

    def __init__(self, prefix: bytes, write: Callable[[bytes], Awaitable[object]]) -> None:
        self._prefix, self._write = prefix, write
        self._unfinished = b""

    async def write(self, data: bytes) -> None:
        lines = (self._unfinished + data).splitlines(keepends=True)
        self._unfinished = b"" if data.endswith((b"\n", b"\r")) else lines.pop()
        if lines:
            await self._write(b"".join(self._prefix + line for line in lines))
        if len(self._unfinished) > _LONGEST_LINE_BYTES:
            await self.finish()

    async def finish(self) -> None:
        if self._unfinished:
            await self.write(b"\n")
