"""Send an `Order` or a `Reply` ahead of a session's own bytes."""

from typing import Protocol, TypeVar

from gangline.protocol import codec
from gangline.protocol.ssh_orders import LENGTH_BYTES

_T = TypeVar("_T")


class _Reader(Protocol):
    async def readexactly(self, n: int) -> bytes: ...


def framed(message: object) -> bytes:
    data = codec.encode(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


async def read_framed(reader: _Reader, kind: type[_T]) -> _T:
    """Raises EOFError or ValueError."""
    size = int.from_bytes(await reader.readexactly(LENGTH_BYTES))
    return codec.decode(await reader.readexactly(size), kind)
