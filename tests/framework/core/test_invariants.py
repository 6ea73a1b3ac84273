"""Whatever the order of events, no GPU is given twice, no gang starts in part, no offer leaks.

`CoreHarness` itself checks the core's indices, that no offer is answered twice, and that each
launch fits its offers.
"""

from contextlib import suppress

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from msgspec.structs import replace

from gangline.discovery import Device, Inventory
from gangline.errors import InvalidRequestError
from gangline.framework.core import events
from gangline.framework.core.actions import Assignment, LaunchTasks, RetireExecutor, StartRanks
from gangline.framework.core.state.resources import Resources
from gangline.framework.core.state.settings import Team
from gangline.framework.services.retry import retry_request
from gangline.protocol.api_types import Cordon
from support.core_harness import HOST_FAILED, NO_FOLDER, CoreHarness, host, only, rank_failed

TERMS = [{}, {"user": "u2"}, {"preemptible": True}, {"priority": 1}, {"time_limit": "2m"}]
TERMS += [{"command": ["{n}"], "sweep": {"n": "a,b,c"}, "max_parallel": 2}]
TERMS += [{"retries": 1}, {"user": "u2", "preemptible": True}, {"memory_per_rank": "2G"}]
picks = st.integers(0, 99)


def pick(items, number):
    return list(items)[number % len(items)]


class Cluster(RuleBasedStateMachine):
    @initialize(
        sizes=st.lists(st.integers(0, 4), min_size=1, max_size=4),
        ids=st.booleans(),
        idle_s=st.sampled_from([0, 30]),
        probes=st.booleans(),
    )
    def build(self, sizes, ids, idle_s, probes):
        self.named_gpus = ids
        hosts = {f"h{n}": self._host(f"h{n}", gpus) for n, gpus in enumerate(sizes)}
        racks = {name: {"rack": f"r{n % 2}"} for n, name in enumerate(hosts)}
        self.harness = CoreHarness(
            hosts, attributes=racks, hold_timeout_s=30, executor_idle_s=idle_s, probe_hosts=probes
        )
        self.connected = True
        self.lost = set()
        self.ready, self.told_to_go = set(), set()
        self.seen = 0
        self.shut_down = set()

    @rule(
        ranks=st.integers(0, 6),
        each=st.integers(1, 2),
        hosts=st.none() | st.integers(1, 3),
        terms=st.sampled_from(TERMS),
    )
    def submit(self, ranks, each, hosts, terms):
        shape = {"gpus_per_rank": each, "hosts": hosts and min(hosts, ranks)} if ranks else {}
        self.harness.submit(ranks * each, **shape, **terms)

    @rule(least=st.integers(0, 3), more=st.integers(1, 4), terms=st.sampled_from(TERMS))
    def submit_a_range(self, least, more, terms):
        self.harness.submit(f"{least}-{least + more}", **terms)

    @rule(hosts=st.integers(1, 3), each=st.integers(1, 3), terms=st.sampled_from(TERMS))
    def submit_for_even_hosts(self, hosts, each, terms):
        self.harness.submit(hosts * each, gpus_per_host=each, **terms)

    @precondition(lambda self: self.harness.jobs)
    @rule(which=picks)
    def retry(self, which):
        jobs = self.harness.jobs
        with suppress(InvalidRequestError):  # Most jobs cannot be retried.
            self.harness.send(retry_request(pick(jobs.values(), which), jobs.get))

    @precondition(lambda self: self.harness.jobs)
    @rule(which=picks, priority=st.sampled_from([None, -1]), limit_s=st.sampled_from([None, 500]))
    def change(self, which, priority, limit_s):
        self.harness.send(events.JobChanged(pick(self.harness.jobs, which), priority, limit_s))

    @precondition(lambda self: self.connected)
    @rule(which=picks, survey=st.booleans())
    def lose_or_regain_a_host(self, which, survey):
        name = pick(self.harness.totals, which)
        self.lost ^= {name}
        if name in self.lost:
            self.harness.lose_host(name)
            for task in self._tasks_on(name):
                self.harness.update(task, "unreachable")
        if survey:
            self.harness.survey(absent=self.lost)

    @precondition(lambda self: self.connected)
    @rule(which=picks, gpus=st.integers(0, 5), survey=st.booleans())
    def resize_a_host(self, which, gpus, survey):
        """An agent can grow under its tasks. To shrink, it must first leave with none."""
        harness, name = self.harness, pick(self.harness.totals, which)
        old, new = harness.totals[name], self._host(name, gpus)
        if gpus < old.gpus:
            if self._tasks_on(name):
                return
            harness.lose_host(name)
        free = harness.free[name]
        gpu_ids = (free.gpu_ids & new.gpu_ids) | (new.gpu_ids - old.gpu_ids)
        harness.free[name] = replace(free, gpus=free.gpus + gpus - old.gpus, gpu_ids=gpu_ids)
        harness.totals[name], harness.attributes[name] = new, {"rack": f"r{gpus % 2}"}
        if survey:
            harness.survey(absent=self.lost)

    @rule()
    def restart_the_scheduler(self):
        self.harness.restart()
        self.connected = False

    @precondition(lambda self: self.harness.jobs)
    @rule(which=st.lists(picks, min_size=1, max_size=2), terms=st.sampled_from(TERMS))
    def submit_after(self, which, terms):
        self.harness.submit(after=[pick(self.harness.jobs, each) for each in which], **terms)

    @precondition(lambda self: self.connected)
    @rule()
    def offer_everything(self):
        if present := [name for name in self.harness.totals if name not in self.lost]:
            self.harness.offer(*present)

    @precondition(lambda self: self.connected)
    @rule(which=picks)
    def offer_a_fragment(self, which):
        name = pick(self.harness.free, which)
        free = self.harness.free[name]
        ids = frozenset(sorted(free.gpu_ids)[:1])
        if name not in self.lost:
            part = Resources(min(free.gpus, 1), free.millicpus // 2, 0, (), ids)
            self.harness.offer(name, part=part)

    @precondition(lambda self: self.harness.offers)
    @rule(which=picks)
    def rescind(self, which):
        self.harness.rescind(pick(self.harness.offers, which))

    @precondition(lambda self: self.harness.live and self.connected)
    @rule(which=picks, steps=st.integers(1, 4))
    def executors_move_on(self, which, steps):
        for step in range(steps):
            if self.harness.live:
                self._move_on(pick(self.harness.live.values(), which + step))

    @precondition(lambda self: self.harness.live and self.connected)
    @rule(which=picks, how=st.sampled_from(["dropped", "killed", "failed"]), own=st.booleans())
    def task_ends_badly(self, which, how, own):
        failure = rank_failed(0) if own and how == "failed" else HOST_FAILED
        self.harness.update(pick(self.harness.live.values(), which), how, failure)

    @precondition(lambda self: self.harness.jobs)
    @rule(which=picks, force=st.booleans())
    def cancel(self, which, force):
        self.harness.send(events.CancelRequested(pick(self.harness.jobs, which), force))

    @precondition(lambda self: self.harness.live and self.connected)
    @rule(which=picks)
    def task_cannot_start(self, which):
        self.harness.update(pick(self.harness.live.values(), which), "failed", NO_FOLDER)

    @precondition(lambda self: self.harness.jobs)
    @rule(which=picks)
    def requeue(self, which):
        self.harness.send(events.RequeueRequested(pick(self.harness.jobs, which), "root"))

    @rule(which=picks, in_s=st.sampled_from([0, 10]))
    def drain(self, which, in_s):
        cordon = Cordon(host=pick(self.harness.totals, which), drain_at=self.harness.now + in_s)
        self.harness.send(events.CordonChanged(cordon))

    @rule(gpus=st.none() | st.integers(0, 4), both=st.booleans())
    def change_teams(self, gpus, both):
        self.harness.set_teams(0, team=Team(members=("u1", "u2")[: 1 + both], gpus=gpus, weight=3))

    @rule(gpus=st.integers(1, 5), in_s=st.sampled_from([0, 30, 200]))
    def reserve(self, gpus, in_s):
        self.harness.reserve(gpus, "team", in_s, for_s=300)

    @rule(step_s=st.sampled_from([-45, 7200]))
    def step_the_clock(self, step_s):
        self.harness.step_clock(step_s)

    @rule()
    def resume_after_a_pause(self):
        self.harness.now += 20
        self.harness.send(events.Resumed())

    @rule(seconds=st.sampled_from([0.01, 2, 31, 400]))
    def wait(self, seconds):
        self.harness.wait(seconds)

    @rule()
    def lose_or_regain_the_master(self):
        if self.connected:
            self.harness.disconnect()
        else:
            self.harness.survey(absent=self.lost)
            self.harness.send(events.Connected())
            self.harness.send(events.Reconciled())
        self.connected = not self.connected

    @invariant()
    def no_gpu_is_given_twice(self):
        for name, total in self.harness.totals.items():
            here = [task.resources for task in self.harness.live.values() if task.host_id == name]
            ids = [gpu for resources in here for gpu in resources.gpu_ids]
            assert len(ids) == len(set(ids))
            assert sum(resources.gpus for resources in here) <= total.gpus
            assert len(ids) == (sum(r.gpus for r in here) if self.named_gpus else 0)

    @invariant()
    def no_gang_starts_in_part(self):
        news, self.seen = self.harness.log[self.seen :], len(self.harness.log)
        self.shut_down |= {each.executor_id for each in only(RetireExecutor, news)}
        assigned = [each for launch in only(LaunchTasks, news) for each in launch.assignments]
        for each in only(Assignment, assigned):
            demand = each.job.demand
            least = demand.slots if demand.least_slots is None else demand.least_slots
            assert least * demand.gpus_per_slot <= each.attempt.gpus <= demand.gpus
            assert {task.id for task in each.attempt.tasks} <= {a.task.id for a in assigned}
        for go in only(StartRanks, news):
            (attempt,) = (
                attempt
                for job in self.harness.jobs.values()
                for attempt in job.attempts
                if go.task.id in [task.id for task in attempt.tasks]
            )
            assert {task.id for task in attempt.tasks} <= self.ready
            self.told_to_go.add(go.task.id)

    @invariant()
    def one_attempt_at_a_time(self):
        self.no_gang_starts_in_part()  # which reads the latest actions
        for job in self.harness.jobs.values():
            over = job.attempts if job.finished or job.state == "pending" else job.attempts[:-1]
            stale = [task for past in over for task in past.tasks if task.id in self.harness.live]
            # The docs allow these two overlaps.
            assert all(task.unreachable_at or task.executor_id in self.shut_down for task in stale)

    @invariant()
    def gates_hold(self):
        jobs = self.harness.jobs
        for job in jobs.values():
            if job.attempts:
                after = jobs[job.member_of or job.id].after
                assert all(jobs[other].state == "succeeded" for other in after)
            members = [jobs[key] for key in job.members]
            assert sum(member.state in ("starting", "running") for member in members) <= 2
            assert not members or job.finished == all(member.finished for member in members)

    @invariant()
    def no_offer_leaks(self):
        hosts = self.harness.core.hosts()
        assert {offer for each in hosts for offer in each.offers} == set(self.harness.offers)
        if not any(job.state == "pending" for job in self.harness.jobs.values()):
            assert not self.harness.offers

    def teardown(self):
        """Given time and a healthy cluster, every gang that could fit gets through."""
        if not hasattr(self, "harness"):
            return
        if not self.connected:
            self.lose_or_regain_the_master()
        self.lost.clear()
        self.harness.set_teams()
        for key in list(self.harness.reservations):
            self.harness.cancel_reservation(key)
        self.harness.survey()
        for cordon in self.harness.core.cordons():
            if cordon.cause == "admin":
                self.harness.send(events.CordonChanged(cordon, lifted=True))
        for _ in range(10 * len(self.harness.jobs) + 30):
            if all(job.finished or self._is_stuck(job) for job in self.harness.jobs.values()):
                return
            self.harness.offer()
            self.no_gang_starts_in_part()
            for task in list(self.harness.live.values()):
                self._move_on(task)
            self.harness.wait(20)
        for job in self.harness.jobs.values():
            assert job.finished or self._is_stuck(job)

    def _is_stuck(self, job):
        jobs = self.harness.jobs
        if job.member_of and job.gated:
            return self._is_stuck(jobs[job.member_of])
        if job.gated or job.sweep:
            others = [jobs[key] for key in (job.after if job.gated else job.members)]
            others = [each for each in others if job.gated or not each.gated]
            return any(not each.finished and self._is_stuck(each) for each in others)
        return job.state == "pending" and not self._could_fit(job.demand)

    def _could_fit(self, demand):
        """By the hosts' true sizes, and with none of the core's arithmetic."""
        slots = demand.slots if demand.least_slots is None else demand.least_slots
        if not (demand.gpus and slots):
            return True
        sizes = [total.gpus // demand.gpus_per_slot for total in self.harness.totals.values()]
        if each := demand.slots_per_host:
            return sum(each for size in sizes if size >= each) >= slots
        largest = sorted(filter(None, sizes), reverse=True)[: demand.hosts]
        return sum(largest) >= slots and len(largest) >= (demand.hosts or 1)

    def _host(self, name, gpus):
        return host(gpus, cpus=8, ids=self.named_gpus, name=f"{name}-")

    def _tasks_on(self, name):
        return [task for task in self.harness.live.values() if task.host_id == name]

    def _move_on(self, task):
        if task.host_id in self.lost:
            return
        if task.id.startswith("check."):
            self.harness.update(task, "finished")
            self.no_gang_starts_in_part()
            return
        if not task.ranks:
            ids = (f"{task.host_id}-{n}" for n in range(self.harness.totals[task.host_id].gpus))
            devices = tuple(Device(id=key, name="", vendor="", type="gpu") for key in ids)
            self.harness.update(task, "finished", inventory=Inventory(devices))
            self.no_gang_starts_in_part()
            return
        job = next(job for job in self.harness.jobs.values() if job.has_task(task.id))
        task = next(each for past in job.attempts for each in past.tasks if each.id == task.id)
        if job.cancelling or job.attempt.failure or task.phase == "ended":
            self.harness.update(task, "killed")
        elif task.id not in self.told_to_go:
            self.ready.add(task.id)
            self.harness.update(task, "ready")
        else:
            self.harness.update(task, "finished" if task.phase == "running" else "running")
        self.no_gang_starts_in_part()


TestInvariants = Cluster.TestCase
# Shrinking a failure takes minutes.
TestInvariants.settings = settings(
    max_examples=150, stateful_step_count=40, phases=[Phase.generate]
)
