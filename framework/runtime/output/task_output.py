"""What other threads need to know of a task, to copy and read its output."""

from collections.abc import Container
from dataclasses import dataclass

from gangline.framework.core.state.jobs import Job, TaskHandle
from gangline.protocol import sandbox_paths


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskOutput:
    job_id: int
    user: str
    attempt: int
    task: TaskHandle
    ranks: range
    ranks_in_gang: int
    started: bool
    """Its ranks are known to have been started, so its sandbox had a folder for their output."""
    ended: bool
    lost: bool
    """Its agent was out of reach, so it may print more even though it has ended."""
    losses: tuple[str, ...]
    """What its executor said of output that it could not write."""

    def problem(self, words: str) -> str:
        return f"attempt {self.attempt}'s output from {self.task.hostname} {words}"


def outputs_of(job: Job) -> list[TaskOutput]:
    """Of the tasks that may have printed, in order of attempt and then of rank."""
    return _outputs(job, only_ended=False, known=())


def newly_ended(job: Job, known: Container[str]) -> list[TaskOutput]:
    """Of the tasks that have ended, those whose ids are not `known`."""
    return _outputs(job, only_ended=True, known=known)


def _outputs(job: Job, only_ended: bool, known: Container[str]) -> list[TaskOutput]:
    outputs = []
    for attempt in job.attempts:
        started = attempt.ranks_may_have_run
        # A task that is alone in its gang starts its ranks unasked, and may end before we hear so.
        if not started and (len(attempt.tasks) > 1 or attempt.tasks[0].phase == "launched"):
            continue
        ranks_in_gang = 1 if attempt.script else sum(task.ranks for task in attempt.tasks)
        outputs += [
            TaskOutput(
                job_id=job.id,
                user=job.user,
                attempt=attempt.number,
                task=task.handle,
                ranks=ranks,
                ranks_in_gang=ranks_in_gang,
                started=started,
                ended=task.phase == "ended",
                lost=task.unreachable_at is not None,
                losses=tuple(n for n in task.notes if n.startswith(sandbox_paths.MISSING_OUTPUT)),
            )
            for task, ranks in attempt.ranks_by_task()
            if (task.phase == "ended" or not only_ended) and task.id not in known
        ]
    return outputs
