"""Which hosts probably have a user's image. A host may have evicted it, at the cost of a pull."""

from collections.abc import Collection

from gangline.framework.core.state.jobs import Job

_MOST_IMAGES, _MOST_HOSTS = 1000, 256


class PulledImages:
    def __init__(self) -> None:
        self._host_ids: dict[tuple[str, str], dict[str, None]] = {}
        """By user and digest. Both levels have the most recently used last."""

    def note(self, job: Job) -> None:
        """Remember the hosts of the job's last attempt, if that got as far as running."""
        if not (job.image_digest and job.attempts and job.attempt.started_at):
            return
        key = (job.user, job.image_digest)
        used = [*self._host_ids.pop(key, ()), *(task.host_id for task in job.attempt.tasks)]
        newest_first = list(dict.fromkeys(reversed(used)))[:_MOST_HOSTS]
        self._host_ids[key] = dict.fromkeys(reversed(newest_first))
        if len(self._host_ids) > _MOST_IMAGES:
            del self._host_ids[next(iter(self._host_ids))]

    def host_ids(self, job: Job) -> Collection[str]:
        return self._host_ids.get((job.user, job.image_digest), ()) if job.image_digest else ()
