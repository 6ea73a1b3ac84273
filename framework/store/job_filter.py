"""Which jobs a listing shows."""

from dataclasses import dataclass

from gangline.framework.core.state.jobs import Job


@dataclass(frozen=True, kw_only=True)
class JobFilter:
    """A job must meet each condition that is given."""

    user: str | None = None
    state: str | None = None
    ids: range | None = None
    name_contains: str | None = None
    searched_by: str | None = None
    """A user whose search sees only the public names of other users' jobs. None for an admin."""
    submitted_since: float | None = None

    def admits(self, job: Job) -> bool:
        return (
            self.user in (None, job.user)
            and self.state in (None, job.state)
            and (self.ids is None or job.id in self.ids)
            and (self.name_contains or "") in self._visible_name(job)
            and job.submitted_at >= (self.submitted_since or 0)
        )

    def _visible_name(self, job: Job) -> str:
        hidden = job.public_name is not None and self.searched_by not in (None, job.user)
        return job.public_name or "" if hidden else job.name
