"""Who has used what, and how long their jobs tend to run."""

import math
from collections import defaultdict
from dataclasses import dataclass

from gangline.framework.core.state.jobs import Attempt, Job

HALF_LIFE_S = 86400
_DECAY = math.log(2) / HALF_LIFE_S
_REMEMBERED_JOBS = 50
# A launch counts at once as this much use, so that fair share also works within one pass.
_COMMITTED_S = 60


@dataclass(slots=True)
class Account:
    gpus: int = 0
    gpu_seconds: float = 0
    """Past use, which decays with `HALF_LIFE_S`, as it stood at the time `at`."""
    at: float = 0

    def recent(self, now: float) -> float:
        kept = math.exp(-_DECAY * max(0, now - self.at))
        return self.gpu_seconds * kept + self.gpus * (1 - kept) / _DECAY

    def change(self, now: float, gpus: int, gpu_seconds: float = 0) -> None:
        self.gpu_seconds, self.at = self.recent(now) + gpu_seconds, now
        self.gpus += gpus


class Accounts:
    def __init__(self) -> None:
        self.users: defaultdict[str, Account] = defaultdict(Account)
        self._everyone = Account()
        self._launch_times = 0.0  # summed over running GPUs
        self._run_times: dict[tuple[str | None, int | None], tuple[int, float]] = {}

    @property
    def gpus(self) -> int:
        return self._everyone.gpus

    def start(self, job: Job, now: float) -> None:
        attempt = job.attempt
        self._launch_times += attempt.gpus * attempt.launched_at
        self._charge(job.user, now, attempt.gpus, _decayed(attempt, now, now))

    def stop(self, job: Job, now: float) -> None:
        self._launch_times -= job.attempt.gpus * job.attempt.launched_at
        self._charge(job.user, now, -job.attempt.gpus, 0)

    def shift(self, step_s: float) -> None:
        self._launch_times += self.gpus * step_s
        for account in (self._everyone, *self.users.values()):
            account.at += step_s

    def recall(self, job: Job, now: float) -> None:
        """Count what a job from the store used before this scheduler started."""
        for attempt in job.attempts:
            if attempt.ended_at is not None:
                self._charge(job.user, now, 0, _decayed(attempt, attempt.ended_at, now))
        if job.finished:
            self.record_run_time(job)

    def record_run_time(self, job: Job) -> None:
        if job.current_attempts:
            gpus = job.demand.gpus
            for key in ((job.user, gpus), (job.user, None), (None, gpus)):
                count, mean = self._run_times.get(key, (0, 0))
                count = min(count + 1, _REMEMBERED_JOBS)
                self._run_times[key] = (count, mean + (job.ran_s - mean) / count)

    def expected_run_s(self, job: Job) -> float:
        """The mean of the most similar finished jobs, or 0 with none."""
        known, gpus = self._run_times.get, job.demand.gpus
        similar = known((job.user, gpus)) or known((job.user, None)) or known((None, gpus))
        return min(similar[1], job.demand.longest_s) if similar else 0

    def share(self, user: str, now: float) -> float:
        """The user's part of all recent GPU time, from 0 to 1."""
        own, everyone = self.users[user], self._everyone
        total = everyone.recent(now) + everyone.gpus * _COMMITTED_S
        return (own.recent(now) + own.gpus * _COMMITTED_S) / total if total > 0 else 0

    def typical_age_s(self, now: float) -> float:
        """The mean age of running jobs, weighted by GPUs. They tend to run as long again."""
        gpus = self._everyone.gpus
        return now - self._launch_times / gpus if gpus else 0

    def _charge(self, user: str, now: float, gpus: int, gpu_seconds: float) -> None:
        self.users[user].change(now, gpus, gpu_seconds)
        self._everyone.change(now, gpus, gpu_seconds)


def _decayed(attempt: Attempt, until: float, now: float) -> float:
    began, ended = (math.exp(-_DECAY * max(0, now - at)) for at in (attempt.launched_at, until))
    return attempt.gpus * (ended - began) / _DECAY
