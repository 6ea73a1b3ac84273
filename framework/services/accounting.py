"""What the cluster's history adds up to, and the limits in force."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal

from gangline.errors import InvalidRequestError
from gangline.framework.core.state.jobs import Attempt, Job
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.store.database import Store
from gangline.protocol.api_types import GpuHours, LimitsView, TeamView, TraceRow, UserLimits


@dataclass
class _Tally:
    jobs: set[int] = field(default_factory=set)
    gpu_s: float = 0
    failed_gpu_s: float = 0
    preempted_gpu_s: float = 0

    def add(self, job: Job, attempt: Attempt, gpu_s: float) -> None:
        self.jobs.add(job.id)
        self.gpu_s += gpu_s
        if attempt.failure and attempt.failure.fault == "preemption":
            self.preempted_gpu_s += gpu_s
        elif attempt.failure:
            self.failed_gpu_s += gpu_s


class AccountingService:
    def __init__(self, loop: SchedulerLoop, store: Store, limits: LimitsFile) -> None:
        self._loop, self._store, self._limits = loop, store, limits

    def gpu_hours(self, since: float, until: float, by: Literal["user", "team"]) -> list[GpuHours]:
        """An attempt has all its GPUs from its launch to its end. Only the period counts."""
        until, limits = _end_of_period(since, until), self._limits.reload()
        tallies: defaultdict[str | None, _Tally] = defaultdict(_Tally)
        for job in self._store.jobs_unfinished_at(since):
            for attempt in job.attempts:
                seconds = min(until, attempt.ended_at or until) - max(since, attempt.launched_at)
                if seconds > 0 and attempt.gpus:
                    name = job.user if by == "user" else attempt.team or limits.team_of(job.user)
                    tallies[name].add(job, attempt, seconds * attempt.gpus)
        return [
            GpuHours(
                name=name,
                jobs=len(tally.jobs),
                gpu_hours=tally.gpu_s / 3600,
                failed_gpu_hours=tally.failed_gpu_s / 3600,
                preempted_gpu_hours=tally.preempted_gpu_s / 3600,
            )
            for name, tally in sorted(tallies.items(), key=lambda pair: (not pair[0], pair[0]))
        ]

    def trace(self, since: float, until: float) -> list[TraceRow]:
        """The finished jobs that joined the queue in the period and ran on GPUs."""
        until = _end_of_period(since, until)
        rows = [
            _trace_row(job)
            for job in self._store.jobs_ended_since(since)
            if since <= job.waiting_since < until and job.current_attempts and job.attempt.gpus
        ]
        rows.sort(key=lambda row: row.submit_s)
        return [replace(row, submit_s=row.submit_s - rows[0].submit_s) for row in rows]

    def limits(self) -> LimitsView:
        limits = self._limits.reload()
        by_user = self._loop.query(lambda core: core.usage(time.time()))
        return LimitsView(
            file=str(self._limits.path),
            refused=self._limits.refused,
            per_user=UserLimits(gpus=limits.gpus_per_user, **vars(limits.bounds)),
            users={
                user: UserLimits(
                    gpus=limits.users.get(user, limits.gpus_per_user),
                    **vars(limits.bounds_for(user)),
                )
                for user in sorted({*limits.users, *limits.bounds_by_user})
            },
            teams={
                name: TeamView(
                    **vars(team),
                    gpus_in_use=sum(by_user[user][0] for user in team.members if user in by_user),
                )
                for name, team in limits.teams.items()
            },
            default_time_limit_s=limits.default_time_limit_s or limits.max_time_limit_s,
            max_time_limit_s=limits.max_time_limit_s,
            min_run_time_s=limits.min_run_s,
            default_stall_timeout_s=limits.default_stall_timeout_s,
            max_grace_s=limits.max_grace_s,
            quarantine_time_s=limits.quarantine_s,
        )


def _end_of_period(since: float, until: float) -> float:
    if until <= since:
        raise InvalidRequestError("until must be later than since")
    return min(until, time.time())


def _trace_row(job: Job) -> TraceRow:
    """Its attempts become one run, so its limit must allow for them all."""
    limit_s = job.demand.time_limit_s
    return TraceRow(
        job=job.id,
        user=job.user,
        submit_s=job.waiting_since,
        duration_s=job.ran_s,
        gpus=job.attempt.gpus,
        time_limit_s=limit_s and max(limit_s, job.ran_s),
    )
