"""The HTTP API's response about a host that is being drained."""

from dataclasses import dataclass

from gangline.protocol.api_types import Cordon


@dataclass(frozen=True, kw_only=True)
class Drain:
    cordon: Cordon | None
    """None if the host is not cordoned."""
    jobs: tuple[int, ...]
    """The jobs that are on the host, even if it cannot be reached."""
    no_requeue: tuple[int, ...]
    """Those of them that would fail at the deadline, and not be requeued."""
