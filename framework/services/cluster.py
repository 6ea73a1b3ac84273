"""What users and admins can ask about the cluster, whatever carries the request."""

import time

from gangline.errors import NotFoundError
from gangline.framework.core.events import CordonChanged
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services import cluster_views
from gangline.framework.services.tokens import Caller, require_admin
from gangline.framework.store.database import Store
from gangline.protocol.api_types import ClusterView, Cordon, Stray, Usage


class ClusterService:
    def __init__(self, loop: SchedulerLoop, store: Store, limits: LimitsFile) -> None:
        self._loop, self._store, self._limits = loop, store, limits
        self._core = loop.core

    def usage(self) -> list[Usage]:
        limits, now = self._limits.current(), time.time()

        def tally() -> list[Usage]:
            recent = {user: each.recent(now) for user, each in self._core.accounts.users.items()}
            return [
                Usage(
                    user=user,
                    gpus=self._core.accounts.users[user].gpus,
                    gpu_limit=limits.users.get(user, limits.gpus_per_user),
                    recent_gpu_hours=recent[user] / 3600,
                    share=recent[user] / (sum(recent.values()) or 1),
                )
                for user in sorted(recent)
            ]

        return self._loop.query(tally)

    def cluster(self) -> ClusterView:
        return self._loop.query(lambda: cluster_views.present_cluster(self._core))

    def strays(self, caller: Caller) -> list[Stray]:
        require_admin(caller, "see stray tasks")

        def find() -> list[Stray]:
            hosts = self._core.cluster.hosts
            return [
                Stray(task=task, host=hosts[host].name if host in hosts else host)
                for task, host in self._core.strays.items()
                if task in self._loop.unknown_tasks
            ]

        return self._loop.query(find)

    def kill_stray(self, caller: Caller, task: str) -> Stray:
        for stray in self.strays(caller):
            if stray.task == task:
                self._loop.query(lambda: self._loop.kill(task))
                return stray
        raise NotFoundError(f"there is no stray task {task}")

    def cordon(self, caller: Caller, target: str, device: str | None, reason: str | None) -> Cordon:
        require_admin(caller, "cordon")
        host, device = self._loop.query(
            lambda: cluster_views.locate(self._core.cluster, target, device)
        )
        cordon = Cordon(host=host, device=device, reason=reason or f"by {caller.user}")
        self._store.save_cordon(cordon)
        self._loop.post(CordonChanged(cordon))
        return cordon

    def uncordon(self, caller: Caller, target: str, device: str | None) -> list[Cordon]:
        require_admin(caller, "uncordon")

        def matching() -> list[Cordon]:
            host, key = cluster_views.locate(self._core.cluster, target, device)
            cordons = self._core.cluster.all_cordons()
            return [each for each in cordons if each.host == host and key in (None, each.device)]

        for cordon in (lifted := self._loop.query(matching)):
            self._store.save_cordon(cordon, lifted=True)
            self._loop.post(CordonChanged(cordon, lifted=True))
        return lifted
