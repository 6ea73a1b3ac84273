"""Finish or requeue a job whose attempt is over, and let its hosts' health be judged by that."""

from functools import partial

from gangline.framework.core.context import Context
from gangline.framework.core.health.health_script import HealthScript
from gangline.framework.core.health.image_checks import ImageChecks
from gangline.framework.core.health.quarantine import Quarantine
from gangline.framework.core.lifecycle import start_checks
from gangline.framework.core.lifecycle.admission import Admission
from gangline.framework.core.lifecycle.retry_policy import Outcome, may_try_other_hosts, outcome
from gangline.framework.core.state.jobs import Attempt, Job


class Results:
    def __init__(
        self,
        context: Context,
        admission: Admission,
        checks: start_checks.StartChecks,
        quarantine: Quarantine,
        health_script: HealthScript,
        image_checks: ImageChecks,
    ) -> None:
        self._image_checks = image_checks
        self._context, self._admission, self._checks = context, admission, checks
        self._quarantine, self._health_script = quarantine, health_script

    def attempt_ended(self, job: Job) -> None:
        attempt, failure = job.attempt, job.attempt.failure
        self._quarantine.attempt_ended(job)
        self._health_script.attempt_ended(attempt)
        self._image_checks.attempt_ended(job)
        if failure and may_try_other_hosts(job, self._context.settings):
            attempt.excused = True  # until the checks show that it fails everywhere
            self._checks.begin(job, partial(self._take_verdict, job, attempt))
            if job.state not in ("pending", "failed"):  # The verdict has yet to come.
                why = f"could not start, so checking other hosts; {failure.message}"
                self._apply(job, Outcome("pending", why, start_checks.TIMEOUT_S))
        else:
            attempt.excused = bool(failure and failure.filled_devices)
            self._apply(job, outcome(job, self._context.settings))

    def _take_verdict(self, job: Job, attempt: Attempt, starts_elsewhere: bool) -> None:
        if starts_elsewhere:
            self._quarantine.confirm(job.id, attempt)
        current = self._context.jobs.unfinished.get(job.id) is job and job.current_attempts
        if current and job.attempt is attempt:
            attempt.excused = starts_elsewhere
            self._admission.withdraw(job)
            self._apply(job, outcome(job, self._context.settings))

    def _apply(self, job: Job, result: Outcome) -> None:
        if result.state != "pending":
            self._admission.finish(job, result.state, result.why)
            return
        job.retry_at = self._context.now + result.backoff_s
        if job.state == "pending":
            self._context.save(job, result.why)
        else:
            self._context.transition(job, "pending", result.why)
        self._admission.enqueue(job)
