"""Launch a gang one host at a time, when a quota keeps Mesos from offering all its hosts at once.

We give back our other offers and ask for offers from the next host only. Its task takes just its
share, and what is left of the quota moves on to the host after it. The gang still starts all or
none, because no rank runs until every task is ready.
"""

from collections import deque
from collections.abc import Collection, Iterable
from functools import partial

from gangline.framework.core.actions import Assignment, DeclineOffers, LaunchTasks, LimitOffers
from gangline.framework.core.context import Context
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.resources import NOTHING, Resources

_OFFER_TIMEOUT_S = 15
_TRUST_ONLY_OFFERS_S = 60
_REFUSE_S = 5  # The REVIVE for the next host cancels this.


class StagedLaunch:
    """One gang at a time. Nothing else is placed until it is done."""

    def __init__(self, context: Context, cluster: Cluster, attempts: Attempts) -> None:
        self._context, self._cluster, self._attempts = context, cluster, attempts
        self._unsent: deque[tuple[Assignment, Resources]] = deque()
        self._kept_host_ids: Collection[str] = ()
        self._asked_for: Assignment | None = None
        self._overdue = False

    @property
    def under_way(self) -> bool:
        return bool(self._unsent)

    def begin(
        self, costs: Iterable[tuple[Assignment, Resources]], kept_host_ids: Collection[str]
    ) -> None:
        """`costs` has each task with what it takes from its host's offers."""
        self._unsent = deque(sorted(costs, key=lambda entry: not self._is_offered(*entry)))
        self._kept_host_ids = kept_host_ids

    def advance(self) -> None:
        context = self._context
        job = self._unsent[0][0].job
        if job.stopping or any(each.task.phase == "ended" for each, _ in self._unsent):
            self.abandon("the gang was stopped before this task was launched")
            return
        if not all(self._cluster.hosts[each.task.host_id].active for each, _ in self._unsent):
            self.abandon("one of the gang's hosts was lost before this task was launched")
            return
        while self._unsent and self._is_offered(*self._unsent[0]):
            assignment, _ = self._unsent.popleft()
            host = self._cluster.hosts[assignment.task.host_id]
            context.emit(LaunchTasks(host.id, self._cluster.release(host), (assignment,)))
        if not self._unsent:
            self._finish()
        elif self._unsent[0][0] is not self._asked_for or not self._overdue:
            self._ask_for(self._unsent[0][0])
        else:
            host = self._cluster.hosts[self._unsent[0][0].task.host_id]
            self._cluster.trust_only_offers(host, until=context.now + _TRUST_ONLY_OFFERS_S)
            context.timers.set(
                ("trust only offers", host.id),
                host.trust_only_offers_until,
                context.replan_and_revive,
            )
            self.abandon("Mesos did not offer the resources that seemed to be free")

    def abandon(self, why: str) -> None:
        if self._unsent:
            self._attempts.drop_unsent([assignment.task for assignment, _ in self._unsent], why)
            self._unsent.clear()
            self._finish()

    def _is_offered(self, assignment: Assignment, cost: Resources) -> bool:
        host = self._cluster.hosts[assignment.task.host_id]
        return cost - host.offered == NOTHING and not (cost.gpus and host.unnamed_gpu_in_use)

    def _ask_for(self, assignment: Assignment) -> None:
        context = self._context
        if assignment is not self._asked_for:
            self._asked_for, self._overdue = assignment, False
            deadline = context.now + _OFFER_TIMEOUT_S
            context.set_deadline(
                "staged launch", deadline, partial(setattr, self, "_overdue", True)
            )
            context.emit(LimitOffers(assignment.task.hostname))
            context.want_offers = True
        # That host's partial offers go back too. Mesos would not offer the missing GPUs by
        # themselves, with no cpus or memory.
        offer_ids = [
            offer_id
            for host in self._cluster.offering()
            if host.id not in self._kept_host_ids
            for offer_id in self._cluster.release(host)
        ]
        if offer_ids:
            context.emit(DeclineOffers(tuple(offer_ids), _REFUSE_S))

    def _finish(self) -> None:
        if self._asked_for and self._context.connected_at is not None:
            self._context.emit(LimitOffers(None))
        self._asked_for = None
        self._context.timers.clear("staged launch")
        self._context.replan_and_revive()
