"""Live tasks that belong to no attempt that is under way."""

from gangline.framework.core.actions import InspectStray, KillTask
from gangline.framework.core.context import Context
from gangline.framework.core.events import ALIVE, TaskUpdated
from gangline.framework.core.state.jobs import Job, job_of_task


class Strays:
    """A task of an attempt that has ended is killed. An unknown task is left for an admin."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.hosts: dict[str, str] = {}
        """For each task that belongs to no unfinished job's record, the id of its host."""

    def update(self, event: TaskUpdated) -> Job | None:
        """If the task's id names an unfinished job whose record lacks it, returns that job."""
        if event.status not in ALIVE:
            self.hosts.pop(event.task_id, None)
            return None
        job = self._context.jobs.unfinished.get(job_of_task(event.task_id) or 0)
        if job and job.has_task(event.task_id):
            self._context.emit(KillTask(event.task_id, event.host_id))
            return None
        self.hosts[event.task_id] = event.host_id
        self._context.emit(InspectStray(event.task_id, event.host_id))
        return job
