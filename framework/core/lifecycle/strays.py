"""Live tasks that belong to no attempt that is under way."""

from gangline.framework.core.actions import InspectStray, KillTask
from gangline.framework.core.context import Context
from gangline.framework.core.events import ALIVE, TaskUpdated
from gangline.framework.core.state.jobs import Job, job_of_task


class Strays:
    """One of an attempt that we have ended is killed. One never heard of is left for an admin."""

    def __init__(self, context: Context, jobs: dict[int, Job]) -> None:
        self._context, self._jobs = context, jobs
        self.hosts: dict[str, str] = {}
        """By the id of each task that the core could not account for."""

    def update(self, event: TaskUpdated) -> Job | None:
        """Returns an unfinished job that the task claims to be of, but that has no record of it."""
        if event.status not in ALIVE:
            self.hosts.pop(event.task_id, None)
            return None
        job = self._jobs.get(job_of_task(event.task_id) or 0)
        if job and job.has_task(event.task_id):
            self._context.emit(KillTask(event.task_id, event.host_id))
            return None
        self.hosts[event.task_id] = event.host_id
        self._context.emit(InspectStray(event.task_id, event.host_id))
        return job
