"""Context a pass's decisions into attempts, and into one answer for each host's offers."""

from collections import defaultdict

from gangline.framework.core.actions import Assignment, DeclineOffers, LaunchTasks, ProbeAssignment
from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.host_probes import HostProbes
from gangline.framework.core.placement.fit import Allocation, Placer
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Attempt, Job
from gangline.protocol.executor_messages import Rendezvous

# Long, so that other frameworks get what we cannot use. A REVIVE lifts it when we can.
_REFUSE_S = 300


class Launcher:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        placer: Placer,
        attempts: Attempts,
        probes: HostProbes,
    ) -> None:
        self._context, self._cluster, self._placer = context, cluster, placer
        self._attempts, self._probes = attempts, probes
        self._assigned: defaultdict[Host, list[Assignment | ProbeAssignment]] = defaultdict(list)

    def launch_probes(self) -> None:
        for host in self._cluster.offering() if self._cluster.unprobed else ():
            if host.id in self._cluster.unprobed and (probe := self._probes.launch(host)):
                self._assigned[host].append(probe)

    def launch(self, job: Job, demand: Demand, allocation: Allocation) -> None:
        context = self._context
        number, nonce = len(job.attempts) + 1, f"{context.random.getrandbits(32):08x}"
        tasks, eligible, lender = [], [], None
        for index, (host, slots) in enumerate(allocation):
            ports = (0 if index else RENDEZVOUS_PORTS) + demand.port_per_rank * demand.ranks(slots)
            grant = self._placer.grant(host, job, demand, slots, ports)
            task = host.new_task(
                f"{job.id}.{number}.{index}.{nonce}", demand.ranks(slots), grant.resources
            )
            task.device_ids = grant.device_ids
            host.offered -= grant.resources
            if not self._attempts.executors.assign(host, job, task):
                host.offered -= context.settings.executor
            if held := self._placer.reservations.get(host.id):
                lender = held.job.id
            tasks.append(task)
            eligible.append(grant.eligible_ids)
        # Ranks' own ports come first.
        (torch_port, _), (horovod_port, _) = tasks[0].resources.ports[-RENDEZVOUS_PORTS:]
        rendezvous = Rendezvous(
            address=tasks[0].address,
            torch_port=torch_port,
            horovod_port=horovod_port,
            secret=f"{context.random.getrandbits(128):032x}",
        )
        attempt = Attempt(
            number=number,
            tasks=tasks,
            rendezvous=rendezvous,
            launched_at=context.now,
            borrowed_from=lender,
        )
        self._attempts.begin(job, attempt)
        for index, (host, _) in enumerate(allocation):
            self._assigned[host].append(Assignment(job, attempt, index, eligible[index]))

    def accept(self) -> None:
        for host, assignments in self._assigned.items():
            self._context.emit(
                LaunchTasks(host.id, self._cluster.release(host), tuple(assignments))
            )
            # What the tasks leave goes back to Mesos, even where a gang holds it.
            self._context.want_offers |= host.id in self._placer.reservations
        self._assigned.clear()

    def decline(self, holds: Holds) -> None:
        """Give back what no gang holds, and retire the executors that keep one from starting."""
        offer_ids: list[str] = []
        for host in self._cluster.offering():
            if not holds.keeps(host):
                offer_ids += self._cluster.release(host)
            elif host.idle_executors and holds.lacks_only_cpus_or_memory(host):
                for executor_id in list(host.idle_executors):
                    self._attempts.executors.retire(host, executor_id)
        if offer_ids:
            self._context.emit(DeclineOffers(tuple(offer_ids), _REFUSE_S))
