"""Operations on the cluster, for users and admins."""

import time
from dataclasses import replace
from functools import partial

from gangline.errors import NotFoundError
from gangline.framework.core.events import CordonChanged
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.services import cluster_views
from gangline.framework.services.gpu_map import GpuMap, draw
from gangline.framework.services.tokens import Caller, require_admin
from gangline.protocol.api_types import ClusterView, Cordon, Drain, Stray, Usage
from gangline.units import parse_seconds


class ClusterService:
    def __init__(self, loop: SchedulerLoop, limits: LimitsFile) -> None:
        self._loop, self._limits = loop, limits

    def usage(self) -> list[Usage]:
        limits = self._limits.reload()
        by_user = self._loop.query(lambda core: core.usage(time.time()))
        total_s = sum(recent_s for _, recent_s in by_user.values())
        return [
            Usage(
                user=user,
                gpus=gpus,
                gpu_limit=limits.gpu_limit(user),
                recent_gpu_hours=recent_s / 3600,
                share=recent_s / (total_s or 1),
            )
            for user, (gpus, recent_s) in sorted(by_user.items())
        ]

    def cluster(self, only_host: str | None = None) -> ClusterView:
        hosts = self._loop.query_in_slices(partial(cluster_views.present_hosts, only=only_host))
        hosts.sort(key=lambda pair: pair[0].name)
        return ClusterView(
            hosts=tuple(host for host, _ in hosts),
            devices=tuple(device for _, devices in hosts for device in devices),
            cordons=tuple(self._loop.query(Scheduler.cordons)),
        )

    def host(self, name: str) -> cluster_views.HostPage:
        view = self.cluster(only_host=name)
        return self._loop.query(lambda core: cluster_views.host_page(core, name, view, time.time()))

    def gpu_map(self) -> GpuMap:
        hosts = self._loop.query_in_slices(partial(draw, now=time.time()))
        return self._loop.query(
            lambda core: GpuMap(
                hosts=hosts, cordons=core.cordons(), reservations=core.reservations()
            )
        )

    def strays(self, caller: Caller) -> list[Stray]:
        require_admin(caller, "see stray tasks")

        def find(core: Scheduler) -> list[Stray]:
            names = {host.id: host.name for host in core.hosts()}
            return [
                Stray(task=task, host=names.get(host_id, host_id))
                for task, host_id in core.stray_tasks().items()
                if self._loop.is_unknown_task(task)
            ]

        return self._loop.query(find)

    def kill_stray(self, caller: Caller, task: str) -> Stray:
        for stray in self.strays(caller):
            if stray.task == task:
                self._loop.kill_stray(task)
                return stray
        raise NotFoundError(f"there is no stray task {task}")

    def cordon(self, caller: Caller, target: str, device: str | None, reason: str | None) -> Cordon:
        require_admin(caller, "cordon")
        host, device = self._locate(target, device)
        cordon = Cordon(host=host, device=device, reason=reason or f"by {caller.user}")
        self._loop.post(CordonChanged(cordon))
        self._loop.confirm_saved()
        return cordon

    def drain(self, caller: Caller, host: str, by: str | None, reason: str | None) -> Drain:
        require_admin(caller, "drain a host")

        before = self.drain_progress(host)  # First, because a deadline of now stops the jobs.
        cordon = Cordon(
            host=host,
            reason=reason or f"drained by {caller.user}",
            drain_at=None if by is None else time.time() + parse_seconds(by),
        )
        self._loop.post(CordonChanged(cordon))
        self._loop.confirm_saved()
        return replace(before, cordon=cordon)

    def drain_progress(self, host: str) -> Drain:
        return self._loop.query(lambda core: cluster_views.present_drain(core, host))

    def uncordon(self, caller: Caller, target: str, device: str | None) -> list[Cordon]:
        require_admin(caller, "uncordon")
        host, key = self._locate(target, device)
        cordons = self._loop.query(Scheduler.cordons)
        lifted = [c for c in cordons if c.host == host and key in (None, c.device)]
        for cordon in lifted:
            self._loop.post(CordonChanged(cordon, lifted=True))
        self._loop.confirm_saved()
        return lifted

    def _locate(self, target: str, device: str | None) -> cluster_views.Place:
        found = self._loop.query_in_slices(
            lambda core: cluster_views.locate(core, target, device, time.time())
        )
        return cluster_views.only_place(set(found), target, device)
