"""One pass over the queue: start the gangs that fit, hold for the others, decline the rest."""

from collections import defaultdict

from gangline.framework.core.actions import Assignment, DeclineOffers, LaunchTasks
from gangline.framework.core.demand import RENDEZVOUS_PORTS, Demand
from gangline.framework.core.gangs import Gangs
from gangline.framework.core.holds import Holds
from gangline.framework.core.hosts import Cluster, Host
from gangline.framework.core.jobs import Attempt, Job, Task
from gangline.framework.core.placement import Placer, Shares
from gangline.framework.core.queue import Queue
from gangline.framework.core.turn import Turn
from gangline.messages import Rendezvous

REPLAN = "replan"
# Long, so that other frameworks get what we cannot use. A REVIVE lifts it when we can.
_REFUSE_S = 300


class Planner:
    def __init__(self, turn: Turn, cluster: Cluster, queue: Queue, gangs: Gangs) -> None:
        self._turn, self._cluster, self._queue, self._gangs = turn, cluster, queue, gangs
        self.placer = Placer(turn, cluster)
        self.holds = Holds(turn, cluster, self.placer)
        self._assigned: defaultdict[Host, list[Assignment]] = defaultdict(list)

    def plan(self) -> None:
        self.holds.begin_pass()
        for job in self._queue.walk():
            size = self.placer.sizer.size(job.demand)
            if size and (shares := self.placer.fit(job, job.demand, size)):
                self._launch(job, job.demand, shares)
            elif not self.holds.hold(job, job.demand, size):
                self._queue.skip(job)
        self._answer_offers()
        if (at := self.holds.wake_at()) is not None:
            self._turn.alarms.set(REPLAN, at)

    def _launch(self, job: Job, demand: Demand, shares: Shares) -> None:
        turn = self._turn
        number, nonce = len(job.attempts) + 1, f"{turn.random.getrandbits(32):08x}"
        tasks = []
        for index, (host, slots) in enumerate(shares):
            ports = RENDEZVOUS_PORTS if index == 0 else 0
            resources = self.placer.share(host, job, demand, slots, ports)
            host.offered -= resources + turn.settings.executor
            task_id = f"{job.id}.{number}.{index}.{nonce}"
            tasks.append(
                Task(
                    id=task_id,
                    executor_id=task_id,
                    host_id=host.id,
                    hostname=host.name,
                    address=host.info.address,
                    agent_port=host.info.port,
                    ranks=demand.ranks(slots),
                    resources=resources,
                    device_ids=tuple(sorted(resources.gpu_ids)),
                )
            )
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
            self._assigned[host].append(Assignment(job, attempt, index))

    def _answer_offers(self) -> None:
        cluster = self._cluster
        for host, assignments in self._assigned.items():
            self._turn.do(LaunchTasks(host.id, cluster.release(host), tuple(assignments)))
        self._assigned.clear()
        unwanted = [host for host in cluster.offering() if not self.holds.keeps(host)]
        if offer_ids := tuple(offer for host in unwanted for offer in cluster.release(host)):
            self._turn.do(DeclineOffers(offer_ids, _REFUSE_S))
