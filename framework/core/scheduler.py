"""The core's only entry point: events go in, actions come out, and queries read it."""

import math
from collections.abc import Collection, Iterator, Mapping
from random import Random
from typing import assert_never

from gangline.framework.core import events
from gangline.framework.core.actions import Action, AnswerInverseOffer, DeliverStacks, Warn
from gangline.framework.core.context import Context
from gangline.framework.core.explain.forecast import ExpectedStart, Forecast
from gangline.framework.core.explain.pending import UNNAMED_GPU, Explainer
from gangline.framework.core.explain.unknown_names import UnknownNames
from gangline.framework.core.health import check_tasks, host_probes
from gangline.framework.core.health.cordons import Cordons
from gangline.framework.core.health.gpu_faults import GpuFaults
from gangline.framework.core.health.health_script import HealthScript
from gangline.framework.core.health.image_checks import ImageChecks
from gangline.framework.core.health.quarantine import Quarantine
from gangline.framework.core.invariants import check_invariants
from gangline.framework.core.lifecycle.admission import Admission
from gangline.framework.core.lifecycle.attempts import Attempts
from gangline.framework.core.lifecycle.deadlines import Deadlines
from gangline.framework.core.lifecycle.dependencies import Dependencies
from gangline.framework.core.lifecycle.interactive_jobs import InteractiveJobs
from gangline.framework.core.lifecycle.launch import Launcher
from gangline.framework.core.lifecycle.requeues import Requeues
from gangline.framework.core.lifecycle.results import Results
from gangline.framework.core.lifecycle.retry_hosts import RetryHosts
from gangline.framework.core.lifecycle.revive import OfferRequests
from gangline.framework.core.lifecycle.stack_requests import StackRequests
from gangline.framework.core.lifecycle.staged_launch import StagedLaunch
from gangline.framework.core.lifecycle.stalls import Stalls
from gangline.framework.core.lifecycle.start_checks import StartChecks
from gangline.framework.core.lifecycle.stops import Stops
from gangline.framework.core.lifecycle.strays import Strays
from gangline.framework.core.lifecycle.warm_executors import WarmExecutors
from gangline.framework.core.placement import decisions
from gangline.framework.core.placement.host_hold import HostHold
from gangline.framework.core.placement.planner import Planner
from gangline.framework.core.queueing.policy import Policy
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.hosts import Host, Offer
from gangline.framework.core.state.jobs import Job, Task
from gangline.framework.core.state.lost_hosts import LostHost
from gangline.framework.core.state.settings import Limits, Settings
from gangline.protocol.api_types import Cordon, Reservation, ReservationView
from gangline.protocol.executor_messages import Failure, RankStatus


class Scheduler:
    """For one thread only.

    The jobs and hosts that a query returns are the core's own. Read them before the next event, and
    neither change nor keep them.
    """

    def __init__(self, settings: Settings, random: Random) -> None:
        """`random` gives jitter, ports and secrets, so outside tests it is a SystemRandom."""
        context = self._context = Context(settings, random)
        cluster = self._cluster = Cluster(settings.probe_hosts)
        self._jobs = context.jobs
        self._accounts = Accounts()
        policy = Policy(context, self._accounts)
        self._queue = Queue(context, policy)
        self._planner = Planner(context, cluster, self._queue, policy)
        self._cordons = cordons = Cordons(context, cluster)
        self._probes = host_probes.HostProbes(context, cluster, cordons)
        self._checks = check_tasks.CheckTasks(context, cluster)
        self._health_script = HealthScript(context, cluster, self._checks, cordons)
        self._image_checks = ImageChecks(context, cluster, self._checks)
        self._gpu_faults = GpuFaults(context, cluster, cordons)
        self._quarantine = Quarantine(context, cluster, cordons)
        retry_hosts = RetryHosts(cluster, self._planner.could_fit)
        self._admission = Admission(context, self._queue, retry_hosts)
        self._executors = WarmExecutors(context, cluster)
        self._start_checks = StartChecks(context, cluster, self._checks)
        self._deadlines = Deadlines(context)
        self._stops = Stops(context, cluster, cordons)
        self._attempts = Attempts(
            context,
            cluster,
            self._admission,
            self._accounts,
            self._executors,
            self._deadlines,
            self._stops,
            self._gpu_faults,
            Results(
                context,
                self._admission,
                self._start_checks,
                self._quarantine,
                self._health_script,
                self._image_checks,
            ),
        )
        self._dependencies = Dependencies(context, self._admission, self._attempts)
        self._stacks = StackRequests(context)
        self._stalls = Stalls(context, self._attempts, self._stacks)
        self._interactive_jobs = InteractiveJobs(context, self._attempts)
        self._requeues = Requeues(context, cluster, self._attempts)
        self._launcher = Launcher(context, cluster, self._attempts, self._executors)
        self._staged = StagedLaunch(context, cluster, self._attempts)
        self._strays = Strays(context)
        self._offer_requests = OfferRequests(context)
        self._explainer = Explainer(context, cluster, self._planner, self._dependencies)
        self._forecast = Forecast(context, cluster, self._queue, self._planner)
        self._unknown_names = UnknownNames(cluster)

    def handle(self, event: events.Event, now: float) -> list[Action]:
        context, version = self._context, self._cluster.version
        context.now = now
        self._explainer.forget()
        self._apply_event(event)
        context.timers.fire_due(now)
        if self._staged.under_way:
            self._staged.advance()
        self._dependencies.follow_up_finished()
        if self._cluster.version != version:
            self._health_script.hosts_changed()
            context.replan_and_revive()
        if self.connected:
            # After a restart nothing starts until the master has reported every task that it knows.
            if context.replan and not self._jobs.restored and not self._staged.under_way:
                self._plan()
            self._offer_requests.regulate(waiting=self._wants_offers())
        return context.pop_actions()

    # Queries

    @property
    def wake_at(self) -> float | None:
        """When to send `TimePassed`, if no other event comes first."""
        return self._context.timers.earliest()

    @property
    def connected(self) -> bool:
        return self._context.connected_at is not None

    @property
    def up_to_date(self) -> bool:
        """False while disconnected, and until executors have had time to be heard after that."""
        return self.connected and not self._context.catching_up

    @property
    def settings(self) -> Settings:
        return self._context.settings

    @property
    def limits(self) -> Limits:
        return self._context.limits

    def unfinished_job(self, job_id: int) -> Job | None:
        return self._jobs.unfinished.get(job_id)

    def unfinished_jobs(self) -> Collection[Job]:
        return self._jobs.unfinished.values()

    def unfinished_job_ids(self) -> Collection[int]:
        return self._jobs.unfinished.keys()

    def unfinished_jobs_of(self, user: str) -> Collection[Job]:
        return self._jobs.by_user.get(user, {}).values()

    def launched_jobs(self) -> Collection[Job]:
        """The jobs and sweeps that are starting or running."""
        return self._jobs.launched.values()

    def live_task(self, task_id: str) -> tuple[Job, Task] | None:
        return self._jobs.live_tasks.get(task_id)

    def live_tasks(self) -> Collection[tuple[Job, Task]]:
        return self._jobs.live_tasks.values()

    def stray_tasks(self) -> Mapping[str, str]:
        """For each live task that no unfinished job has, the id of its host."""
        return self._strays.hosts

    def hosts(self) -> Collection[Host]:
        """Also those that have been lost, while they still have tasks of ours."""
        return self._cluster.hosts.values()

    def lost_hosts(self, now: float) -> list[LostHost]:
        return self._cluster.lost_hosts.recent(now)

    def cordons(self) -> list[Cordon]:
        return self._cluster.all_cordons()

    def holds(self) -> Mapping[str, HostHold]:
        """By host id."""
        return self._planner.holds.by_host

    def reservations(self) -> list[ReservationView]:
        return list(self._planner.reservations.views())

    def reservable_gpus(self, terms: Reservation) -> Iterator[int]:
        return self._planner.reservations.reservable_gpus(terms)

    def gpu_counts(self) -> tuple[int, int, int]:
        """How many GPUs the active hosts have, our jobs use, and waiting gangs hold."""
        held = sum(each.resources.gpus for each in self.holds().values())
        return self._cluster.total_gpus, self._accounts.gpus, held

    def usage(self, now: float) -> dict[str, tuple[int, float]]:
        """By user: the GPUs in use, and the recent GPU seconds."""
        users = self._accounts.users
        return {user: (int(each.gpus), each.recent(now)) for user, each in users.items()}

    def why_pending(self, job: Job) -> str:
        return self._explainer.sentence(job)

    def expected_start(self, job: Job) -> ExpectedStart | None:
        return self._forecast.start_of(job)

    def refusals(self, job: Job) -> Iterator[tuple[str, str] | None]:
        return self._explainer.refusals(job)

    def requirement_warnings(self, job: Job) -> Iterator[str]:
        return self._unknown_names.warnings(job.demand)

    def check_invariants(self) -> None:
        """For tests, since it looks at every job and host. Raises AssertionError."""
        check_invariants(
            self._context, self._cluster, self._queue, self._accounts, self._planner.holds
        )

    # Changes

    def _apply_event(self, event: events.Event) -> None:  # noqa: C901 (one flat case for each)
        context, cluster = self._context, self._cluster
        match event:
            case events.TaskUpdated():
                self._update_task(event)
            case events.OffersReceived(offers):
                self._take_offers(offers)
            case events.JobSubmitted(job, restored, ended):
                self._dependencies.admit(job, restored, ended)
            case events.RetryRequested():
                self._dependencies.retry(event)
            case events.Reconciled():
                self._jobs.finish_restoring()
            case events.MaintenanceProposed(offer_id, host_id, starts_at):
                host = cluster.hosts.get(host_id)
                clear = not (host and host.tasks) or host.free_at(context.now) <= starts_at
                context.emit(AnswerInverseOffer(offer_id, accept=clear))
            case events.UseSampled(task_id, use, rank_statuses):
                self._attempts.note_use(task_id, use)
                self._note_ranks(task_id, rank_statuses)
            case events.UploadFetched(task_id, size):
                self._deadlines.note_fetch(task_id, size)
            case events.PullReported(task_id, progress):
                self._deadlines.note_pull(task_id, progress)
            case events.CancelRequested(job_id, force):
                self._dependencies.cancel(job_id, force)
            case events.RequeueRequested(job_id, by):
                self._requeues.request(job_id, by)
            case events.StacksRequested(job_id, request_id):
                self._stacks.begin(
                    request_id,
                    self._jobs.unfinished[job_id].attempt,
                    lambda stacks: context.emit(DeliverStacks(request_id, stacks)),
                )
            case events.StacksTaken(stacks):
                self._stacks.take(stacks)
            case events.OfferRescinded(offer_id):
                cluster.rescind(offer_id)
                context.replan = True
            case events.JobRecalled(job):
                self._accounts.recall(job, context.now)
                cluster.pulled_images.note(job)
            case events.JobChanged(job_id, priority, time_limit_s):
                self._attempts.change(job_id, priority, time_limit_s)
            case events.LimitsChanged(limits):
                self._change_limits(limits)
            case events.ReservationMade(reservation):
                self._planner.reservations.add(reservation)
            case events.ReservationCancelled(key):
                self._planner.reservations.remove(key)
            case events.ExecutorExited(host_id, executor_id):
                self._executors.forget(host_id, executor_id)
                context.want_offers = True
            case events.ForgottenExecutorsFound(host_ids):
                self._executors.retire_forgotten(host_ids, self._strays.hosts.values())
            case events.HostsSurveyed(hosts, quota, usage):
                self._executors.retire_on_absent_hosts({host.id for host in hosts})
                cluster.survey(hosts, context.now)
                if cluster.set_quota(quota, usage, context.settings.executor):
                    context.replan_and_revive()
            case events.HostLost(host_id):
                cluster.lose(host_id, context.now)
            case events.InventoryKnown(host_id, inventory, isolated):
                cluster.set_inventory(host_id, inventory, isolated)
            case events.CordonChanged():
                self._change_cordon(event)
            case events.Connected():
                self._connect()
            case events.Disconnected():
                context.connected_at = None
                cluster.void_offers()
                self._staged.abandon("the master was lost before this task was launched")
            case events.Resumed():
                context.away_until = context.now
            case events.ClockStepped(step_s):
                self._shift(step_s)
            case events.TimePassed():
                pass
            case _:
                assert_never(event)

    def _wants_offers(self) -> bool:
        for_jobs = self._queue or self._staged.under_way or self._start_checks.wants_offers
        return bool(for_jobs or self._cluster.unprobed or self._health_script.wants_offers)

    def _plan(self) -> None:
        self._context.replan = False
        if self._planner.defer_if_too_soon():
            return
        for source in (self._probes, self._start_checks, self._health_script):
            self._launcher.launch_probes_and_checks(source.launch())
        if self._queue.has_image_jobs:
            self._launcher.launch_probes_and_checks(self._image_checks.launch())
        for decision in self._planner.plan():
            self._apply_decision(decision)
        if self._staged.under_way:
            self._staged.advance()

    def _apply_decision(self, decision: decisions.Decision) -> None:
        match decision:
            case decisions.Accept():
                self._launcher.accept(decision.held_host_ids)
            case decisions.Launch():
                self._launcher.launch(decision)
            case decisions.LaunchInStages(launch, kept_host_ids):
                self._staged.begin(self._launcher.begin_attempt(launch), kept_host_ids)
            case decisions.Decline():
                self._launcher.decline(decision.hosts)
            case decisions.Preempt():
                why = Failure(fault="preemption", message=f"preempted for job {decision.by.id}")
                self._attempts.stop(decision.victim, why)
            case decisions.RetireIdleExecutors():
                self._executors.retire_idle(decision.host)
            case _:
                assert_never(decision)

    def _note_ranks(self, task_id: str, statuses: tuple[RankStatus, ...]) -> None:
        self._stalls.note(task_id, statuses)
        self._interactive_jobs.note(task_id, statuses)

    def _update_task(self, event: events.TaskUpdated) -> None:
        self._note_ranks(event.task_id, event.rank_statuses)
        if event.task_id in self._jobs.live_tasks:
            self._attempts.update(event)
        elif event.task_id.startswith(host_probes.PREFIX):
            self._probes.update(event)
        elif event.task_id.startswith(check_tasks.PREFIX):
            self._checks.update(event)
        else:
            self._stops.update(event)
            if job := self._strays.update(event):
                self._admission.note_unrecorded_task(job)

    def _change_limits(self, limits: Limits) -> None:
        self._context.limits = limits
        self._accounts.set_teams(limits, self._jobs.launched.values(), self._context.now)
        self._queue.sort_anew()
        self._planner.reservations.reconsider()  # which also replans

    def _change_cordon(self, event: events.CordonChanged) -> None:
        cordon = event.cordon
        if event.lifted:
            self._cordons.lift(cordon.host, cordon.device)
            return
        if event.restored:
            self._cordons.restore(cordon)
        else:
            self._cordons.impose(cordon)
        self._requeues.schedule_drain(cordon)
        if not self._context.settings.health_script:  # Nothing else would ever lift it.
            self._cordons.lift(cordon.host, cordon.device, "health_script")

    def _shift(self, step_s: float) -> None:
        """Move every time that the core remembers, so that no duration changes."""
        for part in (
            self._context,
            self._cluster,
            self._accounts,
            self._queue,
            self._planner,
            self._cordons,
            self._gpu_faults,
            self._quarantine,
            self._deadlines,
            self._stops,
            self._offer_requests,
        ):
            part.shift(step_s)

    def _connect(self) -> None:
        self._context.connected_at = self._context.away_until = self._context.now
        self._offer_requests.subscribed()
        for host in self._cluster.hosts.values():  # We cannot know which of them still live.
            self._executors.retire_idle(host)
        self._attempts.reconnect()
        self._stops.reconnect()
        self._probes.reconnect()
        for cordon in self._cluster.all_cordons():  # Restored jobs come after restored cordons.
            self._requeues.schedule_drain(cordon)
        self._context.replan_and_revive()

    def _take_offers(self, offers: tuple[Offer, ...]) -> None:
        context = self._context
        for host in dict.fromkeys(map(self._cluster.add_offer, offers)):
            if self._cluster.check_gpu_ids(host):
                context.emit(Warn(f"avoiding {host.name}: {UNNAMED_GPU}"))
            if host.maintenance and context.now < (end := host.maintenance[1]) < math.inf:
                context.timers.set(("maintenance", host.id), end, context.replan_and_revive)
        context.replan = True
