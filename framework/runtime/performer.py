"""Carry out the core's actions, each once the changes before it have been saved."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial

from gangline.errors import NotFoundError
from gangline.framework.backends.base import Backend, LaunchRequest
from gangline.framework.core import actions
from gangline.framework.core.state.jobs import job_of_task
from gangline.framework.core.state.settings import Settings
from gangline.framework.runtime import launch_message
from gangline.framework.runtime.commits import Commits
from gangline.framework.store.database import Store
from gangline.framework.store.secrets import with_secrets
from gangline.protocol.api_types import Cordon, JobStacks
from gangline.protocol.executor_messages import Probe
from gangline.spec.model import JobSpec

log = logging.getLogger(__name__)

_Assignment = actions.Assignment | actions.ProbeOrCheck
_SLOW_COMMIT_S = 1


class Performer:
    """Scheduler thread only."""

    def __init__(
        self, commits: Commits, store: Store, backend: Backend, settings: Settings
    ) -> None:
        self._commits, self._store, self._backend = commits, store, backend
        self._settings = settings
        self.awaited_stacks: dict[str, Future[JobStacks]] = {}
        self.unknown_tasks: set[str] = set()
        """The stray tasks that the store has no record of."""

    def perform(self, action: actions.Action) -> None:
        commits, store = self._commits, self._store
        match action:
            case actions.SaveJob(job):
                commits.save(job)
            case actions.LaunchTasks(_, offer_ids, assignments):
                commits.step(
                    lambda: list(map(self._read_spec, assignments)),
                    partial(self._launch, offer_ids, assignments),
                )
            case actions.SaveInventory(host_id, inventory, isolated):
                commits.step(
                    partial(store.save_inventory, host_id, inventory, isolated), lambda _: None
                )
            case actions.SaveCordon(cordon, lifted):
                commits.step(
                    partial(store.save_cordon, cordon, lifted),
                    lambda _: _log_cordon(cordon, lifted),
                )
            case actions.InspectStray(task_id, host_id):
                commits.step(
                    partial(self._is_recorded, task_id), partial(self._on_stray, task_id, host_id)
                )
            case actions.DeliverStacks(request_id, stacks):
                self.awaited_stacks.pop(request_id).set_result(stacks)
            case actions.Warn(message):
                log.warning("%s", message)
            case actions.AskForStacks():
                self._backend.call(action)  # It depends on nothing that is unsaved.
            case actions.DeclineOffers() | actions.Suppress() if (
                commits.error or commits.waited_s > _SLOW_COMMIT_S
            ):
                # Do not wait for the store: keeping offers would starve other frameworks.
                self._backend.call(action)
            case _:
                commits.after(partial(self._backend.call, action))

    def _read_spec(self, assignment: _Assignment) -> JobSpec | None:
        """Writer thread only. A check of a job's start is not given the job's secrets."""
        if isinstance(assignment, actions.ProbeOrCheck):
            failed = assignment.start_check
            try:
                return self._store.spec(failed.job.id) if failed else None
            except NotFoundError:
                return None  # The job was cancelled and pruned, so nothing awaits the check.
        spec = self._store.spec(assignment.job.id)
        if not (spec.secret or spec.image):
            return spec
        return with_secrets(spec, self._store.secrets(assignment.job.id))

    def _launch(
        self,
        offer_ids: Sequence[str],
        assignments: Sequence[_Assignment],
        specs: Sequence[JobSpec | None],
    ) -> None:
        self._backend.launch(offer_ids, list(map(self._launch_request, assignments, specs)))

    def _launch_request(self, assignment: _Assignment, spec: JobSpec | None) -> LaunchRequest:
        task = assignment.task.handle
        if isinstance(assignment, actions.Assignment):
            assert spec
            launch = launch_message.launch(assignment, spec, self._settings)
            return LaunchRequest(task, launch, launch.user, launch.grace_s)
        probe = Probe(
            task_id=task.id,
            timeout_factor=assignment.timeout_factor,
            health_script=assignment.health_script,
            image_check=assignment.image_check,
        )
        if not (spec and (failed := assignment.start_check)):
            return LaunchRequest(task, probe, self._settings.probe_user)
        launch = launch_message.launch(failed, spec, self._settings)
        return LaunchRequest(task, replace(probe, start_check=launch), failed.job.user)

    def _is_recorded(self, task_id: str) -> bool:
        """Writer thread only."""
        job = self._store.job(job_of_task(task_id) or 0)
        return job is not None and job.has_task(task_id)

    def _on_stray(self, task_id: str, host_id: str, recorded: bool) -> None:
        if recorded:
            self._backend.call(actions.KillTask(task_id, host_id))
        elif task_id not in self.unknown_tasks:
            self.unknown_tasks.add(task_id)
            log.warning(
                "task %s is not in the store, so is left running; see `gangline strays`", task_id
            )


def _log_cordon(cordon: Cordon, lifted: bool) -> None:
    if lifted:
        log.info("uncordoned %s", cordon.device or cordon.host)
    else:
        log.warning("cordoned %s: %s", cordon.device or cordon.host, cordon.reason)
