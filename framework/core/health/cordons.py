"""Set and lift cordons, for an admin or for Gangline's own reasons."""

from dataclasses import replace
from functools import partial
from typing import get_args

from gangline.framework.core.actions import SaveCordon, Warn
from gangline.framework.core.context import Context
from gangline.framework.core.state.cluster import Cluster
from gangline.protocol.api_types import Cordon, CordonCause

_BY_PRECEDENCE = get_args(CordonCause)
# After a restart Mesos still withholds a stuck task's GPUs, and a launch finds a filled one again.
_NOT_SAVED = ("stuck_task", "other_process")
_PROVOKED_BY_JOBS = ("gpu_fault", "quarantine")
_MOST_PROVOKED = 1 / 3


class Cordons:
    def __init__(self, context: Context, cluster: Cluster) -> None:
        self._context, self._cluster = context, cluster

    def restore(self, cordon: Cordon) -> None:
        if cordon.cause == "quarantine":  # An earlier release quoted a job's failure after a colon.
            cordon = replace(cordon, reason=cordon.reason.partition(": ")[0])
        self._set(cordon)

    def _set(self, cordon: Cordon) -> None:
        self._cluster.set_cordon(cordon)
        if cordon.until is not None:
            lift = partial(self.lift, cordon.host, cordon.device, cordon.cause)
            self._context.timers.set(("cordon", cordon.host, cordon.device), cordon.until, lift)

    def impose(self, cordon: Cordon) -> bool:
        """Returns False if a cordon with a weightier cause is already there."""
        old = self._cluster.cordon(cordon.host, cordon.device)
        if old and _BY_PRECEDENCE.index(old.cause) < _BY_PRECEDENCE.index(cordon.cause):
            return False
        if old != cordon:
            self._set(cordon)
            self._save(cordon)
        return True

    def within_bound(self, cordon: Cordon) -> bool:
        """For a cordon that a broken job could provoke, so that none can take out the cluster.

        Such cordons cover at most a third of the GPUs and of the hosts. The first is allowed
        whatever its size, unless it would leave none.
        """
        provoked = [c for c in self._cluster.all_cordons() if c.cause in _PROVOKED_BY_JOBS]
        before, after = self._covered_by(provoked), self._covered_by([*provoked, cordon])
        totals = (self._cluster.total_gpus, sum(map(len, self._cluster.kinds.groups.values())))
        return all(
            new == old or new <= total * _MOST_PROVOKED or (old == 0 and new < total)
            for old, new, total in zip(before, after, totals, strict=True)
        )

    def warn_of_bound(self, cordon: Cordon) -> None:
        what = " on ".join(filter(None, (cordon.device, cordon.host)))
        why = "too much of the cluster would be cordoned"
        self._context.emit(Warn(f"{what} stays in service, as {why}; {cordon.reason}"))

    def lift(self, host_name: str, device: str | None, cause: CordonCause | None = None) -> None:
        """With a `cause`, only a cordon of that cause is lifted."""
        cordon = self._cluster.cordon(host_name, device)
        if cordon and cause in (None, cordon.cause):
            self._cluster.set_cordon(cordon, lifted=True)
            self._context.timers.clear(("cordon", host_name, device))
            self._save(cordon, lifted=True)

    def shift(self, step_s: float) -> None:
        for cordon in self._cluster.all_cordons():
            if cordon.until or cordon.drain_at:
                until, drain_at = (at and at + step_s for at in (cordon.until, cordon.drain_at))
                self.impose(replace(cordon, until=until, drain_at=drain_at))

    def _save(self, cordon: Cordon, lifted: bool = False) -> None:
        if cordon.cause not in _NOT_SAVED:
            self._context.emit(SaveCordon(cordon, lifted))
        elif not lifted:
            self._context.emit(Warn(f"cordoned {cordon.device or cordon.host}: {cordon.reason}"))

    def _covered_by(self, cordons: list[Cordon]) -> tuple[int, int]:
        """How many GPUs, and how many whole hosts."""
        devices: dict[str, set[str | None]] = {}
        for cordon in cordons:
            devices.setdefault(cordon.host, set()).add(cordon.device)
        gpus = hosts = 0
        for name, covered in devices.items():
            for host in self._cluster.named(name).values():
                gpus += host.size.gpus if None in covered else min(len(covered), host.size.gpus)
                hosts += None in covered
        return gpus, hosts
