"""Stop gangs and queue them again in their place, on request or when their host is drained."""

from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Job
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure


class Requeues:
    def __init__(self, context: Context, cluster: Cluster, attempts: Attempts) -> None:
        self._context, self._cluster, self._attempts = context, cluster, attempts

    def request(self, job_id: int, by: str) -> None:
        jobs = self._context.jobs.unfinished
        if job := jobs.get(job_id):
            for gang in filter(None, map(jobs.get, job.members or [job_id])):
                self._requeue(gang, f"requeued by {by}")

    def schedule_drain(self, cordon: Cordon) -> None:
        if cordon.drain_at is not None:
            drain = partial(self._drain, cordon.host)
            self._context.timers.set(("drain", cordon.host), cordon.drain_at, drain)

    def _drain(self, host_name: str) -> None:
        cordon = self._cluster.cordon(host_name, None)
        if cordon and cordon.drain_at is not None:  # It may have been lifted or replaced.
            for job, task in list(self._context.jobs.live_tasks.values()):
                if task.hostname == host_name:
                    self._requeue(job, f"stopped to drain {host_name}")

    def _requeue(self, job: Job, why: str) -> None:
        if job.state in ("starting", "running") and not job.stopping:
            # Like a preemption it counts against no limit, but --no-requeue must still hold.
            failure = Failure(fault="cluster" if job.no_requeue else "preemption", message=why)
            self._attempts.stop(job, failure)
