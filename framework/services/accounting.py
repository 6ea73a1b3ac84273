"""What the cluster's history adds up to, and the limits in force."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from gangline.errors import InvalidRequestError
from gangline.framework.core.state.jobs import Job
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.store.attempts import StoredAttempt
from gangline.framework.store.database import Store
from gangline.protocol.api_types import GpuHours, LimitsView, TeamView, TraceRow, UserLimits

_By = Literal["user", "team"]
_STEPS = 96


@dataclass(frozen=True, kw_only=True)
class UsageOverTime(GpuHours):
    mean_gpus: list[float]
    """In each of the period's equal steps."""


@dataclass(frozen=True, kw_only=True)
class UsageHistory:
    since: float
    until: float
    users: list[UsageOverTime]
    teams: list[UsageOverTime]


@dataclass
class _Tally:
    """An attempt has all its GPUs from its launch to its end. Only the period counts."""

    since: float
    until: float
    jobs: set[int] = field(default_factory=set)
    gpu_s_by_fault: defaultdict[str | None, float] = field(
        default_factory=lambda: defaultdict(float)
    )
    mean_gpus: list[float] = field(default_factory=lambda: [0.0] * _STEPS)

    def add(self, attempt: StoredAttempt) -> None:
        start = max(self.since, attempt.launched_at)
        end = min(self.until, attempt.ended_at or self.until)
        if end <= start or not attempt.gpus:
            return
        self.jobs.add(attempt.job_id)
        self.gpu_s_by_fault[attempt.fault] += (end - start) * attempt.gpus
        step_s = (self.until - self.since) / _STEPS
        first, last = (start - self.since) / step_s, min(_STEPS, (end - self.since) / step_s)
        for step in range(int(first), math.ceil(last)):
            self.mean_gpus[step] += (min(last, step + 1) - max(first, step)) * attempt.gpus

    def hours(self, name: str | None) -> GpuHours:
        gpu_s = self.gpu_s_by_fault
        return GpuHours(
            name=name,
            jobs=len(self.jobs),
            gpu_hours=sum(gpu_s.values()) / 3600,
            failed_gpu_hours=(gpu_s["job"] + gpu_s["cluster"]) / 3600,
            preempted_gpu_hours=gpu_s["preemption"] / 3600,
        )

    def over_time(self, name: str | None) -> UsageOverTime:
        means = [round(gpus, 4) for gpus in self.mean_gpus]
        return UsageOverTime(**vars(self.hours(name)), mean_gpus=means)


class AccountingService:
    def __init__(self, loop: SchedulerLoop, store: Store, limits: LimitsFile) -> None:
        self._loop, self._store, self._limits = loop, store, limits

    def gpu_hours(self, since: float, until: float, by: _By) -> list[GpuHours]:
        tallies = self._tallies(since, _end_of_period(since, until), [by])[by]
        return [tally.hours(name) for name, tally in tallies]

    def history(self, last_s: float) -> UsageHistory:
        until = time.time()
        tallies = self._tallies(until - last_s, until, ["user", "team"])
        return UsageHistory(
            since=until - last_s,
            until=until,
            users=[tally.over_time(name) for name, tally in tallies["user"]],
            teams=[tally.over_time(name) for name, tally in tallies["team"]],
        )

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
                    gpus=limits.gpu_limit(user),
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
            default_time_limit_s=limits.implied_time_limit_s,
            max_time_limit_s=limits.max_time_limit_s,
            min_run_time_s=limits.min_run_s,
            default_stall_timeout_s=limits.default_stall_timeout_s,
            max_grace_s=limits.max_grace_s,
            quarantine_time_s=limits.quarantine_s,
        )

    def _tallies(
        self, since: float, until: float, groupings: list[_By]
    ) -> dict[_By, list[tuple[str | None, _Tally]]]:
        """In order of name, with the users who are in no team last."""
        limits, new_tally = self._limits.reload(), partial(_Tally, since, until)
        tallies = {by: defaultdict[str | None, _Tally](new_tally) for by in groupings}
        for attempt in self._store.attempts_since(since):
            team = attempt.team or limits.team_of(attempt.user)
            for by, by_name in tallies.items():
                by_name[attempt.user if by == "user" else team].add(attempt)
        return {
            by: [
                (name, by_name[name])
                for name in sorted(by_name, key=lambda name: (not name, name))
                if by_name[name].jobs
            ]
            for by, by_name in tallies.items()
        }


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
