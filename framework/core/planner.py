"""One pass over the queue: start the gangs that fit, hold for the others, decline the rest."""

from collections import defaultdict
from dataclasses import replace

from gangline.framework.core.actions import Assignment, DeclineOffers, LaunchTasks, ProbeAssignment
from gangline.framework.core.cluster import Cluster
from gangline.framework.core.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.gangs import Gangs
from gangline.framework.core.holds import Holds
from gangline.framework.core.hosts import Host
from gangline.framework.core.jobs import Attempt, Job
from gangline.framework.core.options import options, smallest
from gangline.framework.core.placement import Placer, Shares
from gangline.framework.core.probes import Probes
from gangline.framework.core.queue import Queue
from gangline.framework.core.turn import Turn
from gangline.messages import Rendezvous

# Long, so that other frameworks get what we cannot use. A REVIVE lifts it when we can.
_REFUSE_S = 300
# Hosts that free up together are offered moments apart. A job with a range waits for the rest.
_SETTLE_S = 0.25


class Planner:
    def __init__(
        self, turn: Turn, cluster: Cluster, queue: Queue, gangs: Gangs, probes: Probes
    ) -> None:
        self._turn, self._cluster, self._queue = turn, cluster, queue
        self._gangs, self._probes = gangs, probes
        self.placer = Placer(turn, cluster)
        self.holds = Holds(turn, cluster, self.placer)
        self._assigned: defaultdict[Host, list[Assignment | ProbeAssignment]] = defaultdict(list)
        self._settled_at: float | None = None

    def plan(self) -> None:
        cluster = self._cluster
        if cluster.unprobed:
            for host in cluster.offering():
                if host.id in cluster.unprobed and (probe := self._probes.launch(host)):
                    self._assigned[host].append(probe)
        self.holds.begin_pass()
        complete = self._walk()
        for host, assignments in self._assigned.items():
            self._turn.do(LaunchTasks(host.id, cluster.release(host), tuple(assignments)))
        self._assigned.clear()
        if complete:
            self._settled_at = None
            unwanted = [host for host in cluster.offering() if not self.holds.keeps(host)]
            if offer_ids := tuple(offer for host in unwanted for offer in cluster.release(host)):
                self._turn.do(DeclineOffers(offer_ids, _REFUSE_S))
        if (at := self.holds.wake_at()) is not None:
            self._turn.replan_at("holds", at)

    def _walk(self) -> bool:
        """False if it stopped to let more offers arrive."""
        for job in self._queue.walk():
            if found := self._fit(job):
                demand, shares = found
                if demand.gpus < job.demand.gpus and self._settling():
                    return False
                self._launch(job, demand, shares)
            else:
                demand = smallest(job.demand)
                if not self.holds.hold(job, demand, self.placer.sizer.size(demand)):
                    self._queue.skip(job)
        return True

    def _fit(self, job: Job) -> tuple[Demand, Shares] | None:
        for demand in options(job, self._turn.now, self._cluster.by_offered.gpus):
            size = self.placer.sizer.size(demand)
            if size and (shares := self.placer.fit(job, demand, size)):
                for wish in demand.prefer:  # Each is granted if it fits with those before it.
                    choosier = replace(demand, require=(*demand.require, wish))
                    if better := self.placer.fit(job, choosier, size):
                        demand, shares = choosier, better
                return demand, shares
        return None

    def _settling(self) -> bool:
        if self._settled_at is None:
            self._settled_at = self._turn.now + _SETTLE_S
            self._turn.replan_at("settled", self._settled_at)
            self._turn.want_offers = True
        return self._turn.now < self._settled_at

    def _launch(self, job: Job, demand: Demand, shares: Shares) -> None:
        turn = self._turn
        number, nonce = len(job.attempts) + 1, f"{turn.random.getrandbits(32):08x}"
        tasks, eligible = [], []
        for index, (host, slots) in enumerate(shares):
            grant = self.placer.grant(host, job, demand, slots, 0 if index else RENDEZVOUS_PORTS)
            host.offered -= grant.resources + turn.settings.executor
            task_id = f"{job.id}.{number}.{index}.{nonce}"
            tasks.append(host.new_task(task_id, demand.ranks(slots), grant.resources))
            tasks[-1].device_ids = grant.device_ids
            eligible.append(grant.eligible_ids)
        (torch_port, _), (horovod_port, _) = tasks[0].resources.ports
        rendezvous = Rendezvous(
            address=tasks[0].address,
            torch_port=torch_port,
            horovod_port=horovod_port,
            secret=f"{turn.random.getrandbits(128):032x}",
        )
        attempt = Attempt(number=number, tasks=tasks, rendezvous=rendezvous, launched_at=turn.now)
        self._gangs.begin(job, attempt)
        for index, (host, _) in enumerate(shares):
            self._assigned[host].append(Assignment(job, attempt, index, eligible[index]))
