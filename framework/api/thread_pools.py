"""The threads on which requests wait.

Each user has their own, so nobody's slow requests hold up anyone else's. They are also divided by
what they wait for, so a stalled disk or a frozen agent does not stop that user's other requests.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Literal, TypeVar

from anyio import CapacityLimiter, to_thread

_T = TypeVar("_T")
Pool = Literal["reads", "large reads", "changes", "agents", "registries", "uploads", "output"]
_THREADS: dict[Pool, int] = {
    "reads": 4,
    "large reads": 1,
    "changes": 16,
    "agents": 64,
    "registries": 8,
    "uploads": 2,
    "output": 2,
}


class ThreadPools:
    """API thread only: there is no locking."""

    def __init__(self) -> None:
        self._by_user: defaultdict[str, dict[Pool, CapacityLimiter]] = defaultdict(
            lambda: {pool: CapacityLimiter(threads) for pool, threads in _THREADS.items()}
        )

    async def run(self, user: str, pool: Pool, call: Callable[[], _T]) -> _T:
        return await to_thread.run_sync(call, limiter=self._by_user[user][pool])
