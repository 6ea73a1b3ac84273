"""How much longer a job will run. A job that has run long tends to run long, and no history helps.

The guess is the geometric mean of the least and the most that seem likely: the job's age and an
hour, and its time limit.
"""

import math

from gangline.framework.core.state.jobs import Job

_HEAD_START_S = 3600
WITHOUT_LIMIT_S = 7 * 86400
_LEAST_S = 60


def guess_s(ran_s: float, limit_s: float = math.inf) -> float:
    most_s = max(ran_s, WITHOUT_LIMIT_S if limit_s == math.inf else limit_s)
    return max(_LEAST_S, min(math.sqrt((ran_s + _HEAD_START_S) * most_s), limit_s))


def longest_limit_s(guessed_s: float) -> float:
    """The longest time limit with which a new job is guessed to run no longer than this."""
    return max(guessed_s, guessed_s**2 / _HEAD_START_S)


def age_s(job: Job, now: float) -> float:
    """How long a launched job has run, in all its attempts."""
    return max(0, job.ran_s + now - job.attempts[-1].launched_at)


def guessed_end(job: Job, now: float) -> float:
    """Of a launched job."""
    return min(now + guess_s(age_s(job, now), job.demand.longest_s), job.ends_by)
