"""Run the admin's health script on every host, now and then and after a failure there."""

from collections.abc import Iterator
from functools import partial

from gangline.framework.core.actions import ProbeOrCheck
from gangline.framework.core.context import Context
from gangline.framework.core.events import TaskUpdated
from gangline.framework.core.health.check_tasks import CheckTasks
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Attempt
from gangline.protocol.api_types import Cordon

_LEAST_GAP_S = 10  # between two runs on one host, however many jobs fail there


class HealthScript:
    def __init__(
        self, context: Context, cluster: Cluster, tasks: CheckTasks, cordons: Cordons
    ) -> None:
        self._context, self._cluster, self._tasks, self._cordons = context, cluster, tasks, cordons
        self._script = context.settings.health_script
        self._known: set[str] = set()
        self._busy: set[str] = set()
        """Ids of the hosts where it is running, or has run within the least gap."""
        self._due: dict[str, None] = {}

    @property
    def wants_offers(self) -> bool:
        return any(host_id not in self._busy for host_id in self._due)

    def hosts_changed(self) -> None:
        if self._script:
            active = {key: None for key, host in self._cluster.hosts.items() if host.active}
            self._due = {key: None for key in active if key in self._due or key not in self._known}
            if active and not self._known:
                self._schedule_round()
            self._known = set(active)

    def attempt_ended(self, attempt: Attempt) -> None:
        for task in attempt.tasks:
            if task.hostname in attempt.failed_on:
                self._want(task.host_id)

    def launch(self) -> Iterator[ProbeOrCheck]:
        for host_id in [key for key in self._due if key not in self._busy]:
            host = self._cluster.hosts.get(host_id)
            if host and (task := self._tasks.launch(host, partial(self._finish, host))):
                del self._due[host_id]
                self._busy.add(host_id)
                yield ProbeOrCheck(task, health_script=self._script)

    def _schedule_round(self) -> None:
        """All hosts are due together, since asking for one's offer makes Mesos offer them all."""

        def begin() -> None:
            self._schedule_round()
            for host_id in sorted(self._known):
                self._want(host_id)

        at = self._context.now + self._context.settings.health_interval_s
        self._context.timers.set("health", at, begin)

    def _want(self, host_id: str) -> None:
        if host_id in self._known:
            self._due[host_id] = None
            self._context.replan_and_revive()

    def _finish(self, host: Host, result: TaskUpdated | None) -> None:
        context, interval_s = self._context, self._context.settings.health_interval_s
        if result is None:
            self._want(host.id)
        else:
            # A script that cannot run cordons nothing, or a mistyped path would empty the cluster.
            self._cluster.set_health_script_problem(
                host, result.failure.message if result.failure else None
            )
            if problem := result.health_problem:
                self._cordons.impose(Cordon(host=host.name, reason=problem, cause="health_script"))
            elif not result.failure:
                self._cordons.lift(host.name, None, "health_script")
        rested_at = context.now + min(_LEAST_GAP_S, interval_s)
        context.timers.set(("health gap", host.id), rested_at, partial(self._rested, host.id))

    def _rested(self, host_id: str) -> None:
        self._busy.remove(host_id)
        if host_id in self._due:
            self._want(host_id)
