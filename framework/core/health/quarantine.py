"""Take a host out of service for a while when jobs keep failing there that work elsewhere."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from gangline.framework.core.context import Context
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.backoff import backoff_s
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Attempt, Job
from gangline.framework.core.state.public_words import public_cause
from gangline.protocol.api_types import Cordon
from gangline.units import listed

_JOBS_TO_QUARANTINE = 3
_LONGEST_FACTOR = 12
_PROOF_OF_HEALTH_S = 60  # An attempt that has run this long vouches for its hosts.


class _Evidence(NamedTuple):
    """A failed attempt."""

    launched_at: float
    ended_at: float
    cause: str
    """In the words that any user may see."""


@dataclass(slots=True)
class _SweepFailures:
    hosts: set[str] = field(default_factory=set)
    """All on which a member has failed."""
    unconfirmed: dict[int, Attempt] = field(default_factory=dict)
    """By job id, the failures since a member last succeeded."""


class Quarantine:
    """A failure is evidence against its host once the same work has gone well on another.

    That is shown by a start check, by the job's own later attempt, or by another member of its
    sweep. Evidence is dropped when a later launch on the host goes well. It is not saved.
    """

    def __init__(self, context: Context, cluster: Cluster, cordons: Cordons) -> None:
        self._context, self._cluster, self._cordons = context, cluster, cordons
        self._evidence: defaultdict[str, dict[int, _Evidence]] = defaultdict(dict)
        """By host name and job id."""
        self._cleared_at: defaultdict[str, float] = defaultdict(float)
        """By host name. Attempts launched before then are no evidence."""
        self._repeats: Counter[str] = Counter()
        self._sweeps: dict[int, _SweepFailures] = {}

    def attempt_ended(self, job: Job) -> None:
        attempt = job.attempt
        if attempt.failed_on and job.member_of:
            if job.member_of not in self._sweeps:
                unfinished = self._context.jobs.unfinished
                self._sweeps = {k: v for k, v in self._sweeps.items() if k in unfinished}
            sweep = self._sweeps.setdefault(job.member_of, _SweepFailures())
            sweep.hosts.update(attempt.failed_on)
            if len(sweep.hosts) == 1:  # Otherwise the sweep has failures of its own.
                sweep.unconfirmed[job.id] = attempt
            else:
                sweep.unconfirmed.clear()
        elif attempt.succeeded:
            self._succeeded(job)

    def confirm(self, job_id: int, failed: Attempt, good: frozenset[str] = frozenset()) -> None:
        """The work has gone well elsewhere, so hold the attempt against all but `good` hosts."""
        assert failed.failure
        assert failed.ended_at is not None
        for name in sorted(set(failed.failed_on) - good):
            if self._context.limits.quarantine_s and failed.launched_at > self._cleared_at[name]:
                record = _Evidence(
                    failed.launched_at, failed.ended_at, public_cause(failed.failure)
                )
                self._evidence[name][job_id] = record
                self._judge(name)

    def shift(self, step_s: float) -> None:
        for name, at in self._cleared_at.items():
            self._cleared_at[name] = at and at + step_s
        for evidence in self._evidence.values():
            for job_id, (launched_at, ended_at, cause) in evidence.items():
                evidence[job_id] = _Evidence(launched_at + step_s, ended_at + step_s, cause)
        # These are dropped, because the times of finished jobs are not moved.
        for sweep in self._sweeps.values():
            sweep.unconfirmed.clear()

    def _succeeded(self, job: Job) -> None:
        hosts = frozenset(task.hostname for task in job.attempt.tasks)
        for name in hosts:
            if job.attempt.launched_at > self._cleared_at[name]:
                del self._repeats[name]
                self._clear(name, job.attempt.launched_at)
        for earlier in job.current_attempts:
            if earlier.failed_on:
                self.confirm(job.id, earlier, good=hosts)
        if (sweep := self._sweeps.get(job.member_of or 0)) and not sweep.hosts & hosts:
            failures, sweep.unconfirmed = sweep.unconfirmed, {}
            for job_id, attempt in failures.items():
                self.confirm(job_id, attempt)

    def _clear(self, name: str, until: float) -> None:
        self._cleared_at[name] = until = max(until, self._cleared_at[name])
        if evidence := self._evidence.get(name):
            self._evidence[name] = {k: v for k, v in evidence.items() if v.launched_at > until}

    def _judge(self, name: str) -> None:
        context, first_s = self._context, self._context.limits.quarantine_s
        self._clear(name, self._latest_lasting_launch(name))
        evidence = self._evidence[name]
        if len(evidence) < _JOBS_TO_QUARANTINE:
            return
        launches, ends, causes = zip(*evidence.values(), strict=True)
        if max(launches) < min(ends):  # They ran side by side, and one fault may have hit them all.
            return
        jobs = listed([str(job_id) for job_id in sorted(evidence)])
        lasts_s = backoff_s(self._repeats[name], first_s, first_s * _LONGEST_FACTOR)
        cordon = Cordon(
            host=name,
            reason=f"jobs {jobs} failed here, and the same work went well elsewhere ({causes[-1]})",
            cause="quarantine",
            until=context.now + lasts_s,
        )
        if not self._cordons.within_bound(cordon):
            self._cordons.warn_of_bound(cordon)
        elif self._cordons.impose(cordon):
            self._repeats[name] += 1
        self._clear(name, context.now)

    def _latest_lasting_launch(self, name: str) -> float:
        started_by = self._context.now - _PROOF_OF_HEALTH_S
        hosts = self._cluster.named(name).values()
        attempts = (job.attempt for host in hosts for job, _ in host.tasks.values())
        lasting = (a for a in attempts if a.started_at and a.started_at <= started_by)
        return max((attempt.launched_at for attempt in lasting), default=0)
