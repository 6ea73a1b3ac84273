"""Find out whether a job that could not start on one host could start on another.

Small tasks look for its user, directory and program on other hosts. They need no GPU, so a mistyped
command fails within seconds even while every other host is busy.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from gangline.framework.core.actions import Assignment, ProbeOrCheck
from gangline.framework.core.context import Context
from gangline.framework.core.events import TaskUpdated
from gangline.framework.core.health.check_tasks import CheckTasks
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Job

TIMEOUT_S = 15
_MOST_HOSTS = 8
_KEEP_VERDICT_S = 10

Verdict = Callable[[bool], None]
"""Gets whether the job could start elsewhere. It is not called if that remains unknown."""


@dataclass(slots=True, eq=False)
class _Inquiry:
    """For one job, or for the members of a sweep that failed with the same message."""

    sample: Assignment
    unasked: list[str]
    """Host ids."""
    hosts_to_ask: int
    launches_left: int
    failures: int = 0
    waiting: list[Verdict] = field(default_factory=list)
    starts_elsewhere: bool | None = None
    starts_on: str | None = None


class StartChecks:
    def __init__(self, context: Context, cluster: Cluster, tasks: CheckTasks) -> None:
        self._context, self._cluster, self._tasks = context, cluster, tasks
        self._inquiries: dict[tuple[int, str], _Inquiry] = {}

    @property
    def wants_offers(self) -> bool:
        return any(each.launches_left for each in self._inquiries.values())

    def begin(self, job: Job, verdict: Verdict) -> None:
        """For a job whose last attempt could not start."""
        context, attempt = self._context, job.attempt
        assert attempt.failure
        tried = {name for each in job.failed_starts for name in each.failed_on}
        key = (job.sweep_or_own_id, attempt.failure.message.partition(": ")[2])
        inquiry = self._inquiries.get(key)
        if inquiry is None or inquiry.starts_on in tried:
            others = [
                host.id
                for host in self._cluster.hosts.values()
                if host.active and host.name not in tried and host.is_meant_for(job.demand)
            ]
            if not others:
                if any(map(self._cluster.named, tried)):  # Otherwise we know no hosts yet.
                    verdict(False)
                return
            context.random.shuffle(others)  # so that one sick rack cannot give all the answers
            count = min(len(others), _MOST_HOSTS)
            sample = Assignment(job, attempt, 0, None)
            inquiry = self._inquiries[key] = _Inquiry(sample, others, count, count)
            time_out = partial(self._time_out, key, inquiry)
            context.set_deadline(("start", key), context.now + TIMEOUT_S, time_out)
            context.replan_and_revive()
        if inquiry.starts_elsewhere is None:
            inquiry.waiting.append(verdict)
        else:
            verdict(inquiry.starts_elsewhere)

    def launch(self) -> Iterator[ProbeOrCheck]:
        for key, inquiry in self._inquiries.items():
            for host_id in list(inquiry.unasked) if inquiry.launches_left else ():
                host = self._cluster.hosts.get(host_id)
                if host and host.offers and inquiry.launches_left:
                    done = partial(self._take_result, key, inquiry, host.name)
                    if task := self._tasks.launch(host, done):
                        inquiry.unasked.remove(host_id)
                        inquiry.launches_left -= 1
                        yield ProbeOrCheck(task, start_check=inquiry.sample)

    def _take_result(
        self, key: tuple[int, str], inquiry: _Inquiry, host_name: str, result: TaskUpdated | None
    ) -> None:
        over = self._inquiries.get(key) is not inquiry or inquiry.starts_elsewhere is not None
        if over or result is None:
            return
        if result.failure is None:
            inquiry.starts_on = host_name
        elif result.failure.fault == "job":
            inquiry.failures += 1
        if inquiry.starts_on or inquiry.failures == inquiry.hosts_to_ask:
            self._conclude(key, inquiry)

    def _time_out(self, key: tuple[int, str], inquiry: _Inquiry) -> None:
        """A host or two with no room for a check must not keep a mistyped job waiting."""
        if inquiry.failures >= inquiry.hosts_to_ask / 2:
            self._conclude(key, inquiry)
        else:
            self._drop(key)

    def _conclude(self, key: tuple[int, str], inquiry: _Inquiry) -> None:
        inquiry.starts_elsewhere, inquiry.launches_left = inquiry.starts_on is not None, 0
        until = self._context.now + _KEEP_VERDICT_S
        self._context.timers.set(("start", key), until, partial(self._drop, key))
        while inquiry.waiting:
            inquiry.waiting.pop(0)(inquiry.starts_elsewhere)

    def _drop(self, key: tuple[int, str]) -> None:
        del self._inquiries[key]
