"""Put the planner's verdicts on a pending job into words."""

from collections.abc import Sequence

from gangline.framework.core.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.holds import Hold
from gangline.framework.core.hosts import Cluster, Host
from gangline.framework.core.jobs import Job
from gangline.framework.core.placement import Refusal
from gangline.framework.core.planner import Planner
from gangline.framework.core.resources import Resources
from gangline.framework.core.turn import Turn
from gangline.units import counted, format_mib, format_seconds


class Explainer:
    def __init__(self, turn: Turn, cluster: Cluster, planner: Planner) -> None:
        self._turn, self._cluster = turn, cluster
        self._placer, self._holds = planner.placer, planner.holds

    def sentence(self, job: Job) -> str:
        demand = job.demand
        needs = f"needs {counted(demand.gpus, 'GPU') if demand.gpus else _amounts(demand.least(1))}"
        if demand.hosts and demand.hosts > 1:
            needs += f" on {demand.hosts} hosts"
        return f"{needs}; {self._obstacle(job)}"

    def refusals(self, job: Job) -> dict[str, str]:
        """By host name, for each host on which the gang could not start its share now."""
        size = self._placer.sizer.size(job.demand)
        words = {}
        for host in self._cluster.by_expected.descending():
            verdict = self._placer.room(host, job, job.demand, size.least_slots if size else 1)
            if isinstance(verdict, Refusal):
                words[host.name] = self._refusal(host, verdict)
        return words

    def _obstacle(self, job: Job) -> str:
        if self._turn.connected_at is None:
            return "the scheduler is not connected to the Mesos master"
        if hold := self._holds.by_job.get(job.id):
            return self._holding(hold)
        if not self._cluster.kinds.groups:
            return "the cluster has no agents" if self._cluster.surveyed else "waiting for offers"
        if self._placer.sizer.size(job.demand) is None:
            return f"it cannot fit this cluster, {self._shortfall(job.demand)}"
        if self._holds.by_job:
            return f"waiting behind {_jobs(list(self._holds.by_job))}"
        return job.timeline[-1].what if job.attempts else "waiting for a host that it may use"

    def _holding(self, hold: Hold) -> str:
        if self._holds.backing_off(hold):
            pause = format_seconds(hold.backoff_until - self._turn.now)
            timeout = format_seconds(self._turn.settings.hold_timeout_s)
            return (
                f"got no nearer in {timeout}, so leaves its offers to other frameworks for {pause}"
            )
        held, awaited = [], []
        demand = hold.job.demand
        for host, slots in hold.shares:
            if gpus := min(host.offered.gpus, slots * demand.gpus_per_slot):
                held.append(f"{gpus} on {host.name}")
            if isinstance(self._placer.room(host, hold.job, demand, slots), Refusal):
                jobs = [job.id for job, _ in host.tasks.values()]
                awaited.append(f"{_jobs(jobs) if jobs else 'an offer'} on {host.name}")
        parts = [f"holding {_listed(held)}"] if held else []
        return ", ".join([*parts, f"waiting for {_listed(awaited or ['offers'])}"])

    def _shortfall(self, demand: Demand) -> str:
        census = self._placer.sizer.census(demand)
        if not census:
            hosts = (next(iter(kind.values())) for kind in self._cluster.kinds.groups.values())
            largest = max(hosts, key=lambda host: (host.size.gpus, host.size.memory_mib))
            needed = _amounts(demand.least(1) + self._turn.settings.executor)
            if largest.size.port_count < RENDEZVOUS_PORTS:
                return f"as it takes {RENDEZVOUS_PORTS} ports, which {largest.name} does not offer"
            return (
                f"as a rank and its executor take {needed}, and the largest host "
                f"({largest.name}) has {_amounts(largest.size)}"
            )
        capacities = [capacity for capacity, count in census for _ in range(count)]
        if demand.hosts and len(capacities) < demand.hosts:
            return f"where only {counted(len(capacities), 'host')} could take a rank"
        gpus = sum(capacities[: demand.hosts]) * demand.gpus_per_slot
        where = f" on {counted(demand.hosts, 'host')}" if demand.hosts else ""
        return f"which has room for {counted(gpus, 'GPU')} of it{where}"

    def _refusal(self, host: Host, refusal: Refusal) -> str:
        jobs = [job.id for job, _ in host.tasks.values()]
        running = f", running {_jobs(jobs)}" if jobs else ""
        match refusal:
            case Refusal.TOO_SMALL:
                return f"too small: {_amounts(host.size)}"
            case Refusal.AVOIDED:
                pause = format_seconds(host.avoid_until - self._turn.now)
                return f"avoided for {pause}, after a gang failed to start there"
            case Refusal.NOT_OFFERED:
                return f"nothing on offer that a waiting gang can use{running}"
            case Refusal.UNNAMED_GPU_IN_USE:
                return "another framework holds one of its GPUs without naming it in gpu_ids"
            case Refusal.HELD:
                return f"held for job {self._placer.reservations[host.id].job.id}"
            case Refusal.BUSY:
                return f"only {_amounts(host.offered)} free{running}"


def _amounts(resources: Resources) -> str:
    gpus = [counted(resources.gpus, "GPU")] if resources.gpus else []
    cpus = counted(resources.millicpus / 1000, "cpu")
    return _listed([*gpus, cpus, format_mib(resources.memory_mib)])


def _jobs(ids: Sequence[int]) -> str:
    return f"{'job' if len(ids) == 1 else 'jobs'} {_listed([str(n) for n in sorted(ids)])}"


def _listed(items: Sequence[str], most: int = 4) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}"
