"""What one team uses, how its members compare, and which of its jobs are past its limit."""

import sys
from collections.abc import Mapping

from gangline.framework.core.queueing.account import Account
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.settings import Team


class TeamAccount:
    def __init__(self, team: Team) -> None:
        self.weight = team.weight
        self.limit = sys.maxsize if team.gpus is None else team.gpus
        self.account = Account()
        self.unpreemptible_gpus = 0
        self._preemptible: dict[int, Job] = {}
        """In the order of their launch."""
        self._waiting: set[str] = set()
        self._borrowers: dict[int, Job] | None = None
        self._least_part: float | None = None

    def add(self, job: Job) -> None:
        if job.demand.preemptible:
            self._preemptible[job.id] = job
        else:
            self.unpreemptible_gpus += job.attempt.gpus
        self.forget()

    def remove(self, job: Job) -> None:
        if not self._preemptible.pop(job.id, None):
            self.unpreemptible_gpus -= job.attempt.gpus
        self.forget()

    def set_waiting(self, user: str, waiting: bool) -> None:
        if waiting:
            self._waiting.add(user)
        else:
            self._waiting.discard(user)
        self._least_part = None

    def forget(self) -> None:
        self._borrowers = self._least_part = None

    @property
    def borrowers(self) -> Mapping[int, Job]:
        """Its newest preemptible jobs, as many as take it past its limit."""
        if self._borrowers is None:
            self._borrowers, excess = {}, self.account.gpus - self.limit
            for job in reversed(self._preemptible.values()):
                if excess <= 0:
                    break
                if gpus := job.attempt.gpus:
                    self._borrowers[job.id], excess = job, excess - gpus
        return self._borrowers

    def lead(self, user: str, users: Mapping[str, Account], now: float) -> float:
        """How much larger the user's part of the team's use is than the least among those waiting.

        So the member who is next stands exactly where the team does, however many it has.
        """
        if (total := self.account.load(now)) < 1:
            return 0
        if self._least_part is None:
            loads = (users[each].load(now) for each in self._waiting)
            self._least_part = min(loads, default=0) / total
        return max(0, users[user].load(now) / total - self._least_part)
