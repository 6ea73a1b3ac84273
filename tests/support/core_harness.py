"""Drive the core one event at a time, with an independent record of the hosts' resources."""

import itertools
from random import Random

from gangline.framework.core import actions, events
from gangline.framework.core.scheduler import Scheduler
from gangline.framework.core.state.hosts import HostInfo, Offer
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.framework.core.state.settings import Limits, Settings
from gangline.framework.store import new_jobs
from gangline.protocol import codec
from gangline.protocol.api_types import Reservation
from gangline.protocol.executor_messages import FINAL_PHASES, Failure
from gangline.spec.model import parse_spec


def host(gpus, cpus=64, memory_gib=256, ids=False, name=""):
    gpu_ids = frozenset(f"{name}{n}" for n in range(gpus) if ids)
    return Resources(gpus, round(cpus * 1000), memory_gib * 1024, ((31000, 31099),), gpu_ids)


def rank_failed(rank, code=1, at=None):
    return Failure(fault="job", message=f"rank {rank} exited", rank=rank, exit_code=code, at=at)


NO_FOLDER = Failure(fault="job", message="the directory is missing", could_not_start=True)
HOST_FAILED = Failure(fault="cluster", message="the executor died")


class CoreHarness:
    """Checks the core's invariants after every event.

    It also checks, against its own records, that no offer is used twice and that each launch fits
    its offers.
    """

    def __init__(self, hosts, surveyed=True, attributes=None, **settings):
        self.attributes = attributes or {}
        self.settings = Settings(**{"probe_hosts": False, "executor_idle_s": 0, **settings})
        self.core = Scheduler(self.settings, Random(0))
        self.now = 1000.0
        self.totals = {k: host(v) if isinstance(v, int) else v for k, v in hosts.items()}
        self.free = dict(self.totals)
        self.offers = {}
        self.live = {}
        self.executors = {}
        self.jobs = {}
        self.saved = {}
        self.saved_cordons = {}
        self.reservations = {}
        self.log = []
        self._ids = itertools.count(1)
        if surveyed:
            self.survey()
        self.send(events.Connected())

    def survey(self, absent=()):
        infos = (
            HostInfo(name, name, total=total, attributes=self.attributes.get(name, {}))
            for name, total in self.totals.items()
            if name not in absent
        )
        return self.send(events.HostsSurveyed(tuple(infos)))

    def send(self, event):
        done = self.core.handle(event, self.now)
        self.core.check_invariants()
        for action in done:
            self._book(action)
        self.log += done
        return [action for action in done if not isinstance(action, actions.SaveJob)]

    def refusals(self, job):
        return dict(filter(None, self.core.refusals(job)))

    def submit(self, gpus=1, user="u1", **fields):
        spec = parse_spec({"command": ["true"], "gpus": gpus, **fields})
        job = new_jobs.new_job(len(self.jobs) + 1, spec, user, self.now)
        for each in (job, *new_jobs.members(job, spec)):
            self.jobs[each.id], self.saved[each.id] = each, codec.encode(each)
            self.send(events.JobSubmitted(each, ended=self._ended_before(each)))
        return job

    def restart(self, after_s=0):
        """Replace the core with one that knows only what was saved. It is not yet connected."""
        self.disconnect()
        self._end_idle_executors()
        self.now += after_s
        limits, self.core = self.core.limits, Scheduler(self.settings, Random(len(self.log)))
        self.send(events.LimitsChanged(limits))
        for each in self.reservations.values():
            self.send(events.ReservationMade(each))
        for cordon in list(self.saved_cordons.values()):
            self.send(events.CordonChanged(cordon, restored=True))
        self.jobs = {key: codec.decode(record, Job) for key, record in self.saved.items()}
        for job in [job for job in self.jobs.values() if not job.finished]:
            ended = self._ended_before(job) if job.gated else {}
            self.send(events.JobSubmitted(job, restored=True, ended=ended))

    def set_teams(self, min_run_s=300, **teams):
        self.send(events.LimitsChanged(Limits(teams=teams, min_run_s=min_run_s)))
        return self

    def reserve(self, gpus, team, in_s=0, for_s=86400):
        key, at = next(self._ids), self.now + in_s
        made = Reservation(id=key, team=team, gpus=gpus, starts_at=at, ends_at=at + for_s)
        self.reservations[key] = made
        self.send(events.ReservationMade(made))
        return key

    def cancel_reservation(self, key):
        del self.reservations[key]
        self.send(events.ReservationCancelled(key))

    def reconnect(self):
        self.survey()
        self.send(events.Connected())
        self.send(events.Reconciled())

    def step_clock(self, step_s):
        self.now += step_s
        return self.send(events.ClockStepped(step_s))

    def lose_host(self, name):
        """Its offers are void. Its tasks stay live until the test ends them."""
        for offer in list(self.offers.values()):
            if offer.host.id == name:
                self._give_back(offer.id)
        return self.send(events.HostLost(name))

    def offer(self, *names, part=None):
        """Offer all that is free, or `part` of it, on these hosts or on all."""
        return self.offer_parts({name: part or self.free[name] for name in names or self.totals})

    def offer_parts(self, parts):
        offers = []
        for name, resources in parts.items():
            if resources != NOTHING:
                offers.append(Offer(f"offer-{next(self._ids)}", HostInfo(name, name), resources))
                self.offers[offers[-1].id] = offers[-1]
                self.free[name] -= resources
        return self.send(events.OffersReceived(tuple(offers)))

    def rescind(self, offer_id):
        self._give_back(offer_id)
        return self.send(events.OfferRescinded(offer_id))

    def disconnect(self):
        for offer_id in list(self.offers):
            self._give_back(offer_id)
        return self.send(events.Disconnected())

    def update(self, task, status, failure=None, **more):
        if status in (*FINAL_PHASES, "dropped") and self.live.pop(task.id, None):
            self.free[task.host_id] += task.resources
            if not (self.settings.executor_idle_s and task.ranks):  # A probe has no ranks.
                self._end_executor(task.executor_id)
        return self.send(events.TaskUpdated(task.id, task.host_id, status, failure, **more))

    def start(self, job):
        for status in ("ready", "running"):
            for task in job.attempt.tasks:
                self.update(task, status)
        assert job.state == "running"
        return job

    def run(self, gpus=1, **fields):
        job = self.submit(gpus, **fields)
        self.offer()
        return self.start(job)

    def end(self, job, status="finished", failure=None):
        return [a for task in job.attempt.live_tasks for a in self.update(task, status, failure)]

    def cancel(self, job):
        return self.send(events.CancelRequested(job.id))

    def wait(self, seconds):
        done, end = [], self.now + seconds
        while (at := self.core.wake_at) is not None and at <= end:
            self.now = max(self.now, at)
            done += self.send(events.TimePassed())
        self.now = end
        return done

    def checks(self):
        """The live tasks that check a host, by host name."""
        return {task.hostname: task for task in self.live.values() if task.id.startswith("check.")}

    def cordons(self):
        return {(each.host, each.device): each.cause for each in self.core.cordons()}

    def why(self, job):
        return self.core.why_pending(job)

    @property
    def held(self):
        """GPUs in unanswered offers, by host."""
        held = {}
        for offer in self.offers.values():
            held[offer.host.id] = held.get(offer.host.id, 0) + offer.resources.gpus
        return held

    def _ended_before(self, job):
        return {key: self.jobs[key].state for key in job.after if self.jobs[key].finished}

    def _end_idle_executors(self):
        for executor_id in self.executors.keys() - {t.executor_id for t in self.live.values()}:
            self._end_executor(executor_id)

    def _give_back(self, offer_id):
        offer = self.offers.pop(offer_id)
        self.free[offer.host.id] += offer.resources
        return offer

    def _end_executor(self, executor_id):
        if executor_id in self.executors:  # A staged launch may never have sent it.
            self.free[self.executors.pop(executor_id)] += self.settings.executor

    def _book(self, action):
        if isinstance(action, actions.SaveJob):
            self.saved[action.job.id] = codec.encode(action.job)
        elif isinstance(action, actions.SaveCordon):
            key = (action.cordon.host, action.cordon.device)
            self.saved_cordons[key] = action.cordon
            if action.lifted:
                del self.saved_cordons[key]
        elif isinstance(action, actions.DeclineOffers):
            for offer_id in action.offer_ids:
                self._give_back(offer_id)
        elif isinstance(action, actions.RetireExecutor):
            self._end_executor(action.executor_id)
        elif isinstance(action, actions.LaunchTasks):
            offers = [self._give_back(offer_id) for offer_id in action.offer_ids]
            assert {offer.host.id for offer in offers} == {action.host_id}
            pooled = sum((offer.resources for offer in offers), NOTHING)
            for task in (assignment.task for assignment in action.assignments):
                warm = task.executor_id in self.executors
                cost = task.resources + (NOTHING if warm else self.settings.executor)
                self.executors[task.executor_id] = action.host_id
                assert cost - pooled == NOTHING
                pooled -= cost
                self.free[action.host_id] -= cost
                self.live[task.id] = task


def placed(job):
    return {task.hostname: task.resources.gpus for task in job.attempt.tasks}


def only(kind, done):
    return [action for action in done if isinstance(action, kind)]


def killed(harness, jobs):
    tasks = {kill.task_id for kill in only(actions.KillTask, harness.log)}
    return [job for job in jobs if any(job.has_task(task) for task in tasks)]


def launched(*jobs):
    return [job for job in jobs if job.state != "pending"]
