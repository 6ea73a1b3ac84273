"""Carry out the planner's decisions. The offers of each host get one ACCEPT or one DECLINE."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from gangline.framework.core.actions import Assignment, DeclineOffers, LaunchTasks, ProbeOrCheck
from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.warm_executors import WarmExecutors
from gangline.framework.core.placement.decisions import Launch
from gangline.framework.core.state import port_layout
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.hosts import Host
from gangline.framework.core.state.jobs import Attempt, Task
from gangline.framework.core.state.resources import Resources
from gangline.protocol.executor_messages import Rendezvous

# Long, so that other frameworks get what we cannot use. A REVIVE cancels it when we can.
_REFUSE_S = 300


class Launcher:
    def __init__(
        self,
        context: Context,
        cluster: Cluster,
        attempts: Attempts,
        executors: WarmExecutors,
    ) -> None:
        self._context, self._cluster = context, cluster
        self._attempts, self._executors = attempts, executors
        self._assigned: defaultdict[Host, list[Assignment | ProbeOrCheck]] = defaultdict(list)
        """The tasks of the current pass, until `accept` sends them."""

    def launch_probes_and_checks(self, probes: Iterable[ProbeOrCheck]) -> None:
        for probe in probes:
            self._assigned[self._cluster.hosts[probe.task.host_id]].append(probe)

    def launch(self, decision: Launch) -> None:
        for assignment, cost in self.begin_attempt(decision):
            host = self._cluster.hosts[assignment.task.host_id]
            self._cluster.take_from_offers(host, cost)
            self._assigned[host].append(assignment)

    def begin_attempt(self, decision: Launch) -> list[tuple[Assignment, Resources]]:
        """Returns each task that must now be sent, with what it takes from its host's offers."""
        context, job = self._context, decision.job
        number, nonce = len(job.attempts) + 1, f"{context.random.getrandbits(32):08x}"
        tasks, costs = [], []
        for index, grant in enumerate(decision.grants):
            host = grant.host
            task = host.new_task(f"{job.id}.{number}.{index}.{nonce}", grant.ranks, grant.resources)
            task.device_ids = grant.device_ids
            warm = self._executors.assign(host, job, task)
            costs.append(grant.resources if warm else grant.resources + context.settings.executor)
            tasks.append(task)
        attempt = Attempt(
            number=number,
            tasks=tasks,
            rendezvous=self._rendezvous(job.demand, tasks[0]),
            ssh_seed=f"{context.random.getrandbits(256):064x}",
            script=job.demand.script,
            launched_at=context.now,
            team=context.limits.team_of(job.user),
            borrowed_from=decision.borrowed_from,
        )
        self._attempts.begin(job, attempt)
        return [
            (Assignment(job, attempt, index, grant.eligible_ids), costs[index])
            for index, grant in enumerate(decision.grants)
        ]

    def accept(self, held_host_ids: Container[str]) -> None:
        for host, assignments in self._assigned.items():
            offer_ids = self._cluster.release(host)
            self._context.emit(LaunchTasks(host.id, offer_ids, tuple(assignments)))
            # What the tasks leave of the offers goes back to Mesos, so a holder must ask again.
            self._context.want_offers |= host.id in held_host_ids
        self._assigned.clear()

    def decline(self, hosts: Sequence[Host]) -> None:
        offer_ids = tuple(offer_id for host in hosts for offer_id in self._cluster.release(host))
        self._context.emit(DeclineOffers(offer_ids, _REFUSE_S))

    def _rendezvous(self, demand: Demand, first: Task) -> Rendezvous:
        torch_port, horovod_port = port_layout.of_task(demand, first, first_host=True).rendezvous
        return Rendezvous(
            address=first.address,
            torch_port=torch_port,
            horovod_port=horovod_port,
            secret=f"{self._context.random.getrandbits(128):032x}",
        )
