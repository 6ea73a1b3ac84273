"""What the executor tells the SSH server, on its standard input."""

from dataclasses import dataclass

from gangline.executor.device_locks import Claim
from gangline.executor.identity import Identity
from gangline.executor.workplace import Workplace


@dataclass(frozen=True)
class Setup:
    workplace: Workplace
    claim: Claim
    identity: Identity | None
    executor_pid: int
    rank_pids: dict[int, int]
    listener: int
    log: int | None
    """For an interactive job, the descriptor that takes rank 0's output to the job's log."""

    @property
    def descriptors(self) -> list[int]:
        held = [self.listener, *self.workplace.locks]
        if container := self.workplace.container:
            held += [*container.namespaces, container.root]
        return held if self.log is None else [*held, self.log]
