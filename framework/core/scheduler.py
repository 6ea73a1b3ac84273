"""The core's one door."""

import math
from random import Random
from typing import assert_never

from gangline.framework.core import events
from gangline.framework.core.actions import Action, AnswerInverseOffer, Warn
from gangline.framework.core.context import Context
from gangline.framework.core.explain.pending import UNNAMED_GPU, Explainer
from gangline.framework.core.lifecycle import host_probes
from gangline.framework.core.lifecycle.admission import Admission
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.dependencies import Dependencies
from gangline.framework.core.lifecycle.revive import OfferFlow
from gangline.framework.core.placement.planner import Planner
from gangline.framework.core.queueing.policy import Policy
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Offer
from gangline.framework.core.state.settings import Settings


class Scheduler:
    def __init__(self, settings: Settings, random: Random) -> None:
        """`random` gives jitter, ports and secrets, so outside tests it is a SystemRandom."""
        context = self._context = Context(settings, random)
        self.accounts = Accounts()
        policy = Policy(context, self.accounts)
        self._queue = Queue(context, policy)
        self.cluster = Cluster(settings.probe_hosts)
        self._admission = Admission(context, self._queue, self.accounts)
        self._attempts = Attempts(context, self.cluster, self._admission)
        self._dependencies = Dependencies(context, self._admission, self._attempts)
        self._probes = host_probes.HostProbes(context, self.cluster)
        self._planner = Planner(
            context, self.cluster, self._queue, policy, self._attempts, self._probes
        )
        self._flow = OfferFlow(context)
        self.jobs = self._admission.jobs
        self.live_tasks = self._attempts.live_tasks
        self.strays = self._attempts.strays.hosts
        self.placer = self._planner.placer
        self.why = Explainer(context, self.cluster, self._planner, self._dependencies)

    @property
    def wake_at(self) -> float | None:
        """When to send `TimePassed`, if no other event comes first."""
        return self._context.timers.earliest()

    @property
    def connected(self) -> bool:
        return self._context.connected_at is not None

    def handle(self, event: events.Event, now: float) -> list[Action]:
        context, version = self._context, self.cluster.version
        context.now = now
        self._apply(event)
        context.timers.fire_due(now)
        self._dependencies.settle()
        if self.cluster.version != version:
            context.replan_and_revive()
        if self.connected:
            if context.replan and not self._admission.restored:
                context.replan = False
                self._planner.plan()
            self._flow.regulate(waiting=bool(self._queue or self.cluster.unprobed))
        return context.finish()

    def _apply(self, event: events.Event) -> None:  # noqa: C901 (one flat case for each event)
        context, cluster = self._context, self.cluster
        match event:
            case events.TaskUpdated():
                is_probe = event.task_id.startswith(host_probes.PREFIX)
                (self._probes if is_probe else self._attempts).update(event)
            case events.OffersReceived(offers):
                self._take_offers(offers)
            case events.JobSubmitted(job, restored, ended):
                self._dependencies.admit(job, restored, ended)
            case events.RetryRequested(job, members, ended):
                self._dependencies.retry(job, members, ended)
            case events.Reconciled():
                self._admission.restored.clear()
            case events.MaintenanceProposed(offer_id, host_id, starts_at):
                host = cluster.hosts.get(host_id)
                clear = not (host and host.tasks) or host.free_at(context.now) <= starts_at
                context.emit(AnswerInverseOffer(offer_id, accept=clear))
            case events.UseSampled(task_id, use):
                self._attempts.note_use(task_id, use)
            case events.UploadFetched(task_id, size):
                self._attempts.note_fetch(task_id, size)
            case events.CancelRequested(job_id):
                self._dependencies.cancel(job_id)
            case events.OfferRescinded(offer_id):
                cluster.rescind(offer_id)
                context.replan = True
            case events.JobRecalled(job):
                self.accounts.recall(job, context.now)
            case events.JobChanged(job_id, priority, time_limit_s):
                self._dependencies.change(job_id, priority, time_limit_s)
            case events.LimitsChanged(limits):
                context.limits = limits
                context.replan_and_revive()
            case events.ExecutorExited(host_id, executor_id):
                self._attempts.executors.forget(host_id, executor_id)
                context.want_offers = True
            case events.HostsSurveyed(hosts):
                cluster.survey(hosts)
            case events.HostLost(host_id):
                cluster.lose(host_id)
            case events.InventoryKnown(host_id, inventory, isolated):
                cluster.learn(host_id, inventory, isolated)
            case events.CordonChanged(cordon, lifted):
                cluster.set_cordon(cordon, lifted)
            case events.Connected():
                self._connect()
            case events.Disconnected():
                context.connected_at = None
                cluster.void_offers()
            case events.TimePassed():
                pass
            case _:
                assert_never(event)

    def _connect(self) -> None:
        self._context.connected_at = self._context.now
        self._flow.subscribed()
        self._attempts.reconnect()
        self._probes.reconnect()
        self._context.replan_and_revive()

    def _take_offers(self, offers: tuple[Offer, ...]) -> None:
        for host in dict.fromkeys(map(self.cluster.add_offer, offers)):
            unnamed = len(host.offered.gpu_ids) > host.offered.gpus
            if unnamed and not host.unnamed_gpu_in_use:
                self._context.emit(Warn(f"avoiding {host.name}: {UNNAMED_GPU}"))
            host.unnamed_gpu_in_use = unnamed
            if host.maintenance and self._context.now < (end := host.maintenance[1]) < math.inf:
                self._context.timers.set(
                    ("maintenance", host.id), end, self._context.replan_and_revive
                )
        self._context.replan = True
