"""Whatever the order of events, no GPU is given twice, no gang starts in part, no offer leaks.

`CoreHarness` itself asserts that no offer is answered twice and that each launch fits its offers.
"""

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks, StartRanks
from gangline.framework.core.state.resources import Resources
from support.core_harness import HOST_FAILED, CoreHarness, host, only, rank_failed

TERMS = [{}, {"user": "u2"}, {"preemptible": True}, {"priority": 1}, {"time_limit": "2m"}]
TERMS += [{"command": ["{n}"], "sweep": {"n": "a,b,c"}, "max_parallel": 2}]
picks = st.integers(0, 99)


def pick(items, number):
    return list(items)[number % len(items)]


class Cluster(RuleBasedStateMachine):
    @initialize(
        sizes=st.lists(st.integers(1, 4), min_size=1, max_size=4),
        ids=st.booleans(),
        idle_s=st.sampled_from([0, 30]),
    )
    def build(self, sizes, ids, idle_s):
        hosts = {
            f"h{n}": host(gpus, cpus=8, ids=ids, name=f"h{n}-") for n, gpus in enumerate(sizes)
        }
        self.harness = CoreHarness(hosts, hold_timeout_s=30, executor_idle_s=idle_s)
        self.connected = True
        self.ready, self.told_to_go = set(), set()
        self.seen = 0

    @rule(
        ranks=st.integers(0, 6),
        each=st.integers(1, 2),
        hosts=st.none() | st.integers(1, 3),
        terms=st.sampled_from(TERMS),
    )
    def submit(self, ranks, each, hosts, terms):
        shape = {"gpus_per_rank": each, "hosts": hosts and min(hosts, ranks)} if ranks else {}
        self.harness.submit(ranks * each, **shape, **terms)

    @precondition(lambda self: self.harness.jobs)
    @rule(which=st.lists(picks, min_size=1, max_size=2), terms=st.sampled_from(TERMS))
    def submit_after(self, which, terms):
        self.harness.submit(after=[pick(self.harness.jobs, each) for each in which], **terms)

    @precondition(lambda self: self.connected)
    @rule()
    def offer_everything(self):
        self.harness.offer()

    @precondition(lambda self: self.connected)
    @rule(which=picks)
    def offer_a_fragment(self, which):
        name = pick(self.harness.free, which)
        free = self.harness.free[name]
        ids = frozenset(sorted(free.gpu_ids)[:1])
        self.harness.offer(name, part=Resources(min(free.gpus, 1), free.millicpus // 2, 0, (), ids))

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
    @rule(which=picks)
    def cancel(self, which):
        self.harness.cancel(pick(self.harness.jobs.values(), which))

    @rule(seconds=st.sampled_from([0.01, 2, 31, 400]))
    def wait(self, seconds):
        self.harness.wait(seconds)

    @rule()
    def lose_or_regain_the_master(self):
        self.harness.disconnect() if self.connected else self.harness.send(events.Connected())
        self.connected = not self.connected

    @invariant()
    def no_gpu_is_given_twice(self):
        for name, total in self.harness.totals.items():
            here = [task.resources for task in self.harness.live.values() if task.host_id == name]
            ids = [gpu for resources in here for gpu in resources.gpu_ids]
            assert len(ids) == len(set(ids))
            assert sum(resources.gpus for resources in here) <= total.gpus
            assert len(ids) == (sum(r.gpus for r in here) if total.gpu_ids else 0)

    @invariant()
    def no_gang_starts_in_part(self):
        news, self.seen = self.harness.log[self.seen :], len(self.harness.log)
        assigned = [each for launch in only(LaunchTasks, news) for each in launch.assignments]
        for each in assigned:
            assert each.attempt.gpus == each.job.demand.gpus
            assert {task.id for task in each.attempt.tasks} <= {a.task.id for a in assigned}
        for go in only(StartRanks, news):
            (attempt,) = (
                attempt
                for job in self.harness.jobs.values()
                for attempt in job.attempts
                if go.task in attempt.tasks
            )
            assert {task.id for task in attempt.tasks} <= self.ready
            self.told_to_go.add(go.task.id)

    @invariant()
    def one_attempt_at_a_time(self):
        for job in self.harness.jobs.values():
            over = job.attempts if job.finished or job.state == "pending" else job.attempts[:-1]
            assert not any(task.id in self.harness.live for past in over for task in past.tasks)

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
        hosts = self.harness.core.cluster.hosts.values()
        assert {offer for each in hosts for offer in each.offers} == set(self.harness.offers)
        if not any(job.state == "pending" for job in self.harness.jobs.values()):
            assert not self.harness.offers

    def teardown(self):
        """Given time and a healthy cluster, every gang that could fit gets through."""
        if not hasattr(self, "harness"):
            return
        if not self.connected:
            self.lose_or_regain_the_master()
        for _ in range(10 * len(self.harness.jobs)):
            self.harness.offer()
            self.no_gang_starts_in_part()
            for task in list(self.harness.live.values()):
                self._move_on(task)
            self.harness.wait(10)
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
        return "cannot fit" in self.harness.why(job)

    def _move_on(self, task):
        job = next(job for job in self.harness.jobs.values() if job.has_task(task.id))
        if job.cancelling or job.attempt.failure:
            self.harness.update(task, "killed")
        elif task.id not in self.ready:
            self.ready.add(task.id)
            self.harness.update(task, "ready")
        elif task.id in self.told_to_go:
            self.harness.update(task, "finished" if task.phase == "running" else "running")
        self.no_gang_starts_in_part()


TestInvariants = Cluster.TestCase
TestInvariants.settings = settings(max_examples=150, stateful_step_count=40)
