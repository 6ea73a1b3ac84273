"""Cordon the GPUs that a task found broken or filled, unless its job is what breaks them."""

from dataclasses import dataclass, field, replace
from functools import partial

from gangline.discovery.health import Reading
from gangline.framework.core.context import Context
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.public_words import without_process_names
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure

_FELL_OFF_THE_BUS = (None, "Xid 79")  # Such a GPU is of no use, whatever the cause.
# NVIDIA's catalog prescribes a reset for it, but its Kubernetes plugin takes it for the program's.
_MAYBE_THE_PROGRAMS = "Xid 109"
_TIMES_TO_BLAME_JOB, _WITHIN_S = 3, 3600


@dataclass(slots=True)
class _Suspicion:
    """Against a job or sweep that has raised Xid 109."""

    times: int = 0
    """Attempts that ran side by side count once, since one real fault can hit them all."""
    last_at: float = 0
    devices: set[tuple[str, str]] = field(default_factory=set)
    cordons: list[Cordon] = field(default_factory=list)


class GpuFaults:
    def __init__(self, context: Context, cluster: Cluster, cordons: Cordons) -> None:
        self._context, self._cluster, self._cordons = context, cluster, cordons
        self._suspicions: dict[int, _Suspicion] = {}
        """By the id of the job or its sweep."""
        self._spared: dict[tuple[str, str | None], str] = {}
        """For each broken GPU that the bound left in service, the user whose job it failed."""

    def review(self, job: Job, task: Task, failure: Failure) -> Failure:
        """Act on a failure, which may be reported twice. Returns it with the blame corrected."""
        host, failure = self._cluster.hosts[task.host_id], without_process_names(failure)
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
            if xids.get(device) in _FELL_OFF_THE_BUS:
                self._cordon(cordon)
            elif xids[device] != _MAYBE_THE_PROGRAMS:
                self._cordon(cordon, suspect=job.user)
            elif self._blames_job(job, device, cordon):
                why = "the job is at fault, as this follows it from GPU to GPU"
                return replace(failure, fault="job", message=f"{failure.message}; {why}")
        if failure.broken_devices or failure.filled_devices:
            # Without a broken GPU, CUDA may renumber the others. Probes also watch a filled one.
            self._cluster.want_probe(host)
        return failure

    def acquit(self, job: Job) -> None:
        """The job, or another member of its sweep, has run well."""
        self._suspicions.pop(job.sweep_or_own_id, None)

    def shift(self, step_s: float) -> None:
        for suspicion in self._suspicions.values():
            suspicion.last_at += step_s

    def _cordon(self, cordon: Cordon, suspect: str | None = None) -> bool:
        """Returns whether the cordon is new. `suspect` is a user whose job may be the cause."""
        key, old = (cordon.host, cordon.device), self._cluster.cordon(cordon.host, cordon.device)
        if old and old.cause == "gpu_fault":
            return False
        spared_for = self._spared.get(key)
        if (
            suspect is None
            or spared_for not in (None, suspect)
            or self._cordons.within_bound(cordon)
        ):
            self._spared.pop(key, None)
            return self._cordons.impose(cordon)
        if spared_for is None:
            self._spared[key] = suspect
            self._cordons.warn_of_bound(cordon)
        return False

    def _blames_job(self, job: Job, device: str, cordon: Cordon) -> bool:
        """Either cordon the device, or lift the cordons that the job has caused."""
        context, key = self._context, job.sweep_or_own_id
        if key not in self._suspicions:
            self._suspicions[key] = _Suspicion()
            context.timers.set(("xid", key), context.now + _WITHIN_S, partial(self.acquit, job))
        seen = self._suspicions[key]
        if job.attempt.launched_at > seen.last_at:
            seen.times, seen.last_at = seen.times + 1, context.now
        seen.devices.add((cordon.host, device))
        if seen.times < _TIMES_TO_BLAME_JOB or len(seen.devices) == 1:
            if self._cordon(cordon, suspect=job.user):
                seen.cordons.append(cordon)
            return False
        for each in seen.devices:
            self._spared.pop(each, None)
        while seen.cordons:
            if (own := seen.cordons.pop()) == self._cluster.cordon(own.host, own.device):
                self._cordons.lift(own.host, own.device)
        return True
