"""Cordon the GPUs that a task found broken or filled, unless its job is what breaks them."""

from dataclasses import dataclass, field, replace

from gangline.discovery.health import Reading
from gangline.framework.core.context import Context
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Job, Task
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure

_FELL_OFF_THE_BUS = (None, "Xid 79")  # Such a GPU is of no use, whatever the cause.
_TIMES_TO_BLAME_JOB = 3
_REMEMBER_S = 3600


@dataclass(slots=True)
class _Recurrence:
    """One Xid that a job or sweep keeps raising."""

    times: int = 0
    """Attempts that ran side by side count once, since one real fault can hit them all."""
    last_at: float = 0
    devices: set[tuple[str, str]] = field(default_factory=set)
    cordons: list[Cordon] = field(default_factory=list)

    @property
    def follows_the_job(self) -> bool:
        return self.times >= _TIMES_TO_BLAME_JOB and len(self.devices) > 1


class GpuFaults:
    def __init__(self, context: Context, cluster: Cluster, cordons: Cordons) -> None:
        self._context, self._cluster, self._cordons = context, cluster, cordons
        self._recurrences: dict[tuple[int, str], _Recurrence] = {}
        """By the id of the job or its sweep, and the Xid."""

    def review(self, job: Job, task: Task, failure: Failure) -> Failure:
        """Act on a failure, which may be reported twice. Returns it with the blame corrected."""
        host = self._cluster.hosts[task.host_id]
        # The isolator might grant any of a host's GPUs, so there all of them are cordoned.
        for device, by_whom in failure.filled_devices.items():
            cordon = Cordon(host=host.name, device=None if host.isolated else device)
            self._cordons.impose(replace(cordon, reason=by_whom, cause="other_process"))
        xids = {u.device_id: Reading(device_id=u.device_id, xids=u.xids).fault for u in task.use}
        for device in failure.broken_devices:
            cordon = Cordon(
                host=host.name,
                device=None if host.isolated else device,
                reason=f"job {job.id} found that {failure.message}",
                cause="gpu_fault",
            )
            if (xid := xids.get(device)) in _FELL_OFF_THE_BUS:
                self._cordons.impose(cordon)
            elif self._blames_job(job, str(xid), device, cordon):
                why = "the job is at fault, as this follows it from GPU to GPU"
                return replace(failure, fault="job", message=f"{failure.message}; {why}")
        if failure.broken_devices or failure.filled_devices:
            # Without a broken GPU, CUDA may renumber the others. Probes also watch a filled one.
            self._cluster.want_probe(host)
        return failure

    def shift(self, step_s: float) -> None:
        for recurrence in self._recurrences.values():
            recurrence.last_at += step_s

    def _blames_job(self, job: Job, xid: str, device: str, cordon: Cordon) -> bool:
        """Either cordon the device, or lift the cordons that the job has caused."""
        context, key = self._context, (job.member_of or job.id, xid)
        seen = self._recurrences.setdefault(key, _Recurrence())
        context.timers.set(key, context.now + _REMEMBER_S, lambda: self._forget(key))
        if job.attempt.launched_at > seen.last_at:
            seen.times, seen.last_at = seen.times + 1, context.now
        seen.devices.add((cordon.host, device))
        if seen.follows_the_job:
            while seen.cordons:
                if (own := seen.cordons.pop()) == self._cluster.cordon(own.host, own.device):
                    self._cordons.lift(own.host, own.device)
            return True
        old = self._cluster.cordon(cordon.host, cordon.device)
        if not (old and old.cause == "gpu_fault") and self._cordons.impose_within_bound(cordon):
            seen.cordons.append(cordon)
        return False

    def _forget(self, key: tuple[int, str]) -> None:
        del self._recurrences[key]
