"""Who uses what, and how old the running jobs are."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from gangline.framework.core.queueing.account import Account, decayed_gpu_s
from gangline.framework.core.queueing.team_account import TeamAccount
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.settings import Limits

# A cluster that is nearly empty for a moment says little. So the typical age falls only as attempts
# end, by half for every ten.
_KEPT_AGE = 0.5 ** (1 / 10)


class Accounts:
    """A user who is in no team counts as a team of one, with a weight of 1 and no limit."""

    def __init__(self) -> None:
        self.users: defaultdict[str, Account] = defaultdict(Account)
        self.teams: dict[str, TeamAccount] = {}
        self.gpus = 0
        self._team_of: dict[str, TeamAccount] = {}
        self._weighted = Account()
        """The sum of all teams' use, each divided by its weight."""
        self._queued: Counter[str] = Counter()
        self._start_times_sum = 0.0
        """When each job would have started had it run without a break, summed over its GPUs."""
        self._earlier_age_s = 0.0

    def set_teams(self, limits: Limits, launched: Iterable[Job], now: float) -> None:
        """A user who changes teams takes their recent use along."""
        self.teams = {name: TeamAccount(team) for name, team in limits.teams.items()}
        self._team_of = {
            user: self.teams[name] for name, team in limits.teams.items() for user in team.members
        }
        self._weighted = Account()
        for user, own in self.users.items():
            self._charge_team(user, now, own.gpus, own.recent(now))
        for user, team in self._team_of.items():
            team.set_waiting(user, self._queued[user] > 0)
        for job in launched:
            if not job.sweep and (its_team := self._team_of.get(job.user)):
                its_team.add(job)

    def start(self, job: Job, now: float) -> None:
        attempt = job.attempt
        self._count(job, attempt.gpus, now, decayed_gpu_s(attempt, now, now))
        if team := self._team_of.get(job.user):
            team.add(job)

    def stop(self, job: Job, now: float) -> None:
        """Call it before the attempt's end is recorded."""
        self._earlier_age_s = self.typical_age_s(now) * _KEPT_AGE
        self._count(job, -job.attempt.gpus, now, 0)
        if team := self._team_of.get(job.user):
            team.remove(job)

    def recall(self, job: Job, now: float) -> None:
        """Count what a job from the store used before this scheduler started."""
        for attempt in job.attempts:
            if attempt.ended_at is not None:
                self._charge(job.user, now, 0, decayed_gpu_s(attempt, attempt.ended_at, now))

    def count_queued(self, user: str, more: int) -> None:
        before, self._queued[user] = self._queued[user], self._queued[user] + more
        if not (before and self._queued[user]) and (team := self._team_of.get(user)):
            team.set_waiting(user, not before)

    def shift(self, step_s: float) -> None:
        self._start_times_sum += self.gpus * step_s
        teams = (team.account for team in self.teams.values())
        for account in (self._weighted, *teams, *self.users.values()):
            account.at += step_s

    def standing(self, user: str, now: float) -> float:
        """From 0 to 2: the team's part of all recent use, and the user's lead within the team."""
        if (total := self._weighted.load(now)) < 1e-3:
            return 0
        if team := self._team_of.get(user):
            return team.account.load(now) / team.weight / total + team.lead(user, self.users, now)
        return self.users[user].load(now) / total

    def left_in_team(self, job: Job) -> int:
        """How many more GPUs its team's limit allows it."""
        team = None if job.demand.preemptible else self._team_of.get(job.user)
        return team.limit - team.unpreemptible_gpus if team else sys.maxsize

    def left_before_borrowing(self, job: Job) -> int:
        team = self._team_of.get(job.user)
        return team.limit - int(team.account.gpus) if team else sys.maxsize

    def would_borrow(self, job: Job) -> bool:
        """Whether a pending job is preemptible, and would take its team past the limit."""
        if not job.demand.preemptible:
            return False
        gpus = job.demand.smallest.gpus
        return gpus > 0 and gpus > self.left_before_borrowing(job)

    def is_borrowing(self, job: Job) -> bool:
        team = self._team_of.get(job.user)
        return team is not None and job.id in team.borrowers

    def borrowers(self) -> Iterator[Job]:
        for team in self.teams.values():
            yield from team.borrowers.values()

    def typical_age_s(self, now: float) -> float:
        """The mean age of running jobs, weighted by GPUs."""
        return max(now - self._start_times_sum / self.gpus if self.gpus else 0, self._earlier_age_s)

    def _count(self, job: Job, gpus: int, now: float, gpu_seconds: float) -> None:
        self.gpus += gpus
        self._start_times_sum += gpus * (job.attempt.launched_at - job.ran_s)
        self._charge(job.user, now, gpus, gpu_seconds)

    def _charge(self, user: str, now: float, gpus: int, gpu_seconds: float) -> None:
        self.users[user].change(now, gpus, gpu_seconds)
        self._charge_team(user, now, gpus, gpu_seconds)

    def _charge_team(self, user: str, now: float, gpus: float, gpu_seconds: float) -> None:
        weight = 1.0
        if team := self._team_of.get(user):
            team.account.change(now, gpus, gpu_seconds)
            weight = team.weight
        self._weighted.change(now, gpus / weight, gpu_seconds / weight)
