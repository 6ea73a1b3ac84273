"""The core's one door."""

from random import Random
from typing import assert_never

from gangline.framework.core import events
from gangline.framework.core.actions import Action
from gangline.framework.core.gangs import RECONCILE, Gangs
from gangline.framework.core.hosts import Cluster, Host
from gangline.framework.core.offer_flow import OfferFlow
from gangline.framework.core.planner import REPLAN, Planner
from gangline.framework.core.queue import Queue
from gangline.framework.core.settings import Settings
from gangline.framework.core.turn import Turn
from gangline.framework.core.why import Explainer


class Scheduler:
    def __init__(self, settings: Settings, random: Random) -> None:
        """`random` gives jitter, ports and secrets, so outside tests it is a SystemRandom."""
        self._turn = Turn(settings, random)
        self._queue = Queue()
        self.cluster = Cluster()
        self._gangs = Gangs(self._turn, self.cluster, self._queue)
        self._planner = Planner(self._turn, self.cluster, self._queue, self._gangs)
        self._flow = OfferFlow(self._turn)
        self.jobs = self._gangs.jobs
        self.why = Explainer(self._turn, self.cluster, self._planner)

    @property
    def wake_at(self) -> float | None:
        """When to send `TimePassed`, if no other event comes first."""
        return self._turn.alarms.earliest()

    def handle(self, event: events.Event, now: float) -> list[Action]:
        turn = self._turn
        turn.now = now
        self._apply(event)
        self._ring_alarms()
        if turn.connected_at is not None:
            if turn.replan:
                turn.replan = False
                self._planner.plan()
            self._flow.regulate(waiting=bool(self._queue))
        return turn.finish()

    def _apply(self, event: events.Event) -> None:
        turn, cluster = self._turn, self.cluster
        version = cluster.version
        match event:
            case events.TaskUpdated():
                self._gangs.update(event)
            case events.OffersReceived(offers):
                for offer in offers:
                    cluster.add_offer(offer)
                turn.replan = True
            case events.JobSubmitted(job):
                self._gangs.admit(job)
            case events.CancelRequested(job_id):
                self._gangs.cancel(job_id)
            case events.OfferRescinded(offer_id):
                cluster.rescind(offer_id)
                turn.replan = True
            case events.ExecutorExited():
                turn.want_offers = True
            case events.HostsSurveyed(hosts):
                cluster.survey(hosts)
            case events.HostLost(host_id):
                cluster.lose(host_id)
            case events.Connected():
                turn.connected_at = turn.now
                self._flow.subscribed()
                self._gangs.reconnect()
                turn.look_again()
            case events.Disconnected():
                turn.connected_at = None
                for host in cluster.offering():
                    cluster.release(host)
            case events.TimePassed():
                pass
            case _:
                assert_never(event)
        if cluster.version != version:
            turn.look_again()

    def _ring_alarms(self) -> None:
        for key in self._turn.alarms.due(self._turn.now):
            if isinstance(key, int):
                self._gangs.drive(self.jobs[key])
            elif isinstance(key, Host):  # It is no longer avoided.
                self._turn.look_again()
            elif key == RECONCILE:
                self._gangs.reconcile()
            elif key == REPLAN:
                self._turn.replan = True
