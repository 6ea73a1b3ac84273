"""Write what happens to jobs in the server's log, in the words that any user may see."""

import logging

from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.public_words import public_moments

log = logging.getLogger(__name__)


def log_timeline(job: Job, since: float) -> None:
    if moments := [moment for moment in job.timeline if moment.at > since]:
        fields = {"job": job.id, "user": job.user, "state": job.state, "attempt": len(job.attempts)}
        for moment in public_moments(job, moments):
            log.info("job %d: %s", job.id, moment.what, extra=fields)
