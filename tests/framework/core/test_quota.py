"""What can go wrong in a staged launch. Real quotas are tested in `backends/mesos/`."""

from random import Random

import pytest
from msgspec.structs import replace

from gangline.discovery import Device, Inventory
from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks, LimitOffers, Warn
from gangline.framework.core.state.hosts import HostInfo
from gangline.framework.core.state.quota import AgentUsage, Quota
from gangline.framework.core.state.resources import NOTHING, Resources
from gangline.framework.core.state.settings import Limits
from support.core_harness import CoreHarness, host, only, placed


class QuotaHarness(CoreHarness):
    def __init__(self, hosts, quota, **settings):
        self.quota, self.usage = quota, {}
        super().__init__(hosts, **settings)

    def survey(self):
        infos = tuple(HostInfo(name, name, total=total) for name, total in self.totals.items())
        usage = {name: self.usage.get(name, AgentUsage()) for name in self.totals}
        return self.send(events.HostsSurveyed(infos, self.quota, usage))

    def allocate(self, *names):
        """Offer these hosts, or all that the core asks for, cut to what the quota has left."""
        limits = [action.hostname for action in only(LimitOffers, self.log)][-1:]
        names = names or [name for name in self.totals if limits in ([], [None], [name])]
        used = sum((self.totals[name] - self.free[name] for name in self.totals), NOTHING)
        left = Resources(self.quota.gpus, self.quota.millicpus, self.quota.memory_mib) - used
        parts = {}
        for name in names:
            free = self.free[name]
            parts[name] = replace(left.at_most(free), ports=free.ports, gpu_ids=free.gpu_ids)
            left -= parts[name]
        return self.offer_parts({k: v for k, v in parts.items() if v.millicpus or v.memory_mib})


@pytest.fixture
def harness():
    return QuotaHarness({"a": 4, "b": 4}, Quota("ml", millicpus=12_000))


def half_launched(harness):
    job = harness.submit(4, hosts=2)
    done = harness.allocate()
    assert [launch.host_id for launch in only(LaunchTasks, done)] == ["a"]
    assert only(LimitOffers, done) == [LimitOffers("b")]
    return job


def test_a_gang_takes_its_share_of_the_quota_and_then_all_hosts_are_wanted_again(harness):
    job = half_launched(harness)
    assert only(LimitOffers, harness.allocate()) == [LimitOffers(None)]
    assert [task.resources.millicpus for task in harness.start(job).attempt.tasks] == [2900] * 2


def test_a_cancel_ends_the_tasks_that_were_never_sent(harness):
    job = half_launched(harness)
    assert only(LimitOffers, harness.cancel(job)) == [LimitOffers(None)]
    harness.end(job, "killed")
    assert (job.state, harness.live) == ("cancelled", {})


@pytest.mark.parametrize("interruption", ["disconnect", "restart"])
def test_a_gang_that_is_cut_off_from_the_master_starts_over(harness, interruption):
    half_launched(harness)
    getattr(harness, interruption)()
    harness.log.clear()  # A new subscription has no offer constraints.
    harness.survey()
    harness.send(events.Connected())
    harness.send(events.Reconciled())
    harness.end(job := harness.jobs[1], "killed")
    harness.wait(2)
    harness.allocate()
    harness.allocate()
    assert len(harness.start(job).attempts) == 2


def test_offers_that_never_come_cost_the_job_nothing(harness):
    job = harness.submit(4, hosts=2)
    for _ in range(30):
        harness.allocate("a")
        harness.wait(15)
        harness.end(job, "killed")
        assert (job.state, "Mesos did not offer" in job.timeline[-1].what) == ("pending", True)
        harness.wait(300)
    assert len(job.attempts) == 30


def test_a_host_that_another_framework_fills_is_passed_over():
    harness = QuotaHarness({"a": 4, "b": 4, "c": 4}, Quota("ml", millicpus=12_000))
    harness.usage["b"] = AgentUsage(taken=Resources(gpus=4))
    harness.survey()
    job = harness.submit(8)
    harness.allocate("a")
    assert placed(job) == {"a": 4, "c": 4}


def test_reserved_gpus_are_not_expected_on_another_host():
    harness = QuotaHarness({"a": 2, "b": 2, "c": 4}, Quota("ml", gpus=4))
    harness.usage = dict.fromkeys("ab", AgentUsage(reserved=Resources(gpus=2)))
    harness.survey()
    job = harness.submit(4, hosts=1)
    harness.allocate()
    assert job.state == "pending"


def test_a_gpu_that_another_framework_left_unnamed_is_still_avoided():
    harness = QuotaHarness({"a": host(4, ids=True)}, Quota("ml", gpus=2))
    harness.usage["a"] = AgentUsage(taken=Resources(gpus=1), gpus_all_named=False)
    harness.survey()
    job = harness.submit()
    harness.allocate()
    assert (job.state, len(only(Warn, harness.log))) == ("pending", 1)


def test_a_later_job_does_not_make_a_gang_give_up_offers_that_the_quota_has_not_cut():
    harness = QuotaHarness({"a": 4, "b": 4, "c": 1}, Quota("ml", millicpus=190_000))
    harness.submit(1, require=["host=b"])
    harness.allocate("b")
    harness.submit(8, priority=1)
    harness.allocate("a")
    harness.submit(1)
    assert harness.held == {"a": 4}


def test_a_host_that_gets_no_offer_to_probe_does_not_block_a_gang():
    quota = Quota("ml", millicpus=12_000, memory_mib=16384)
    harness = QuotaHarness({"a": 4, "b": 4}, quota, probe_hosts=True)
    job = harness.submit(4, hosts=2)
    (probe,) = only(LaunchTasks, harness.allocate("a"))[0].assignments
    devices = tuple(Device(id=str(n), name="", vendor="", type="gpu") for n in range(4))
    harness.update(probe.task, "finished", inventory=Inventory(devices))
    harness.allocate("a")
    harness.wait(4)
    assert job.state == "pending"
    harness.wait(6)
    assert job.state == "starting"


@pytest.mark.parametrize("seed", range(25))
def test_every_gang_within_the_quota_starts_in_whatever_order_hosts_are_offered(seed):
    random = Random(seed)
    hosts = {f"h{n}": host(random.choice([0, 4, 4]), 16, 64, seed % 2, f"h{n}-") for n in range(5)}
    hosts |= {name: host(4, 16, 64, seed % 2, f"{name}-") for name in "ab"}
    limits = {"gpus": 6, "millicpus": 6300, "memory_mib": 8192}
    quota = Quota("ml", **dict(random.sample(list(limits.items()), random.randint(1, 3))))
    harness = QuotaHarness(hosts, quota, executor_idle_s=random.choice([0, 30]))
    shapes = [{"gpus": 6}, {"gpus": 4, "hosts": 2}, {"gpus": 1}, {"gpus": "2-8"}, {"gpus": 0}]
    beyond = harness.submit(8, priority=1)
    jobs = [harness.submit(user=random.choice("uv"), **random.choice(shapes)) for _ in range(6)]
    for _ in range(100):
        wanted = [each.hostname for each in only(LimitOffers, harness.log)][-1:]
        harness.allocate(*(wanted if any(wanted) else random.sample(list(hosts), len(hosts))))
        for job in jobs:
            sent = job.state == "starting" and all(t.id in harness.live for t in job.attempt.tasks)
            if sent and random.random() < 0.5:
                harness.end(harness.start(job))
        harness.wait(2)
    assert [(job.state, len(job.attempts)) for job in jobs] == [("succeeded", 1)] * 6
    assert "Mesos's quotas leave role ml only" in harness.why(beyond)


def test_gpus_are_found_when_other_roles_make_the_cpus_and_memory_run_out_early():
    harness = QuotaHarness({"a": 4, "b": 4}, Quota("ml", 8, 32_000, 131_072))
    job = harness.submit(8)
    harness.offer("a", part=host(4, cpus=30, memory_gib=124))
    assert job.state == "starting"


def test_jobs_that_wait_for_a_busy_host_do_not_keep_a_gang_from_being_tried():
    harness = QuotaHarness({"busy": 16, "a": 4, "b": 4}, Quota("ml", millicpus=12_000))
    harness.usage["busy"] = AgentUsage(taken=Resources(gpus=16))
    harness.survey()
    for hours in range(1, 12):
        harness.submit(require=["host=busy"], time_limit=f"{hours}h")
    job = harness.submit(8, hosts=2, require=["host!=busy"])
    harness.allocate("a")
    assert job.state == "starting"


def test_a_range_is_not_kept_to_the_one_host_that_was_offered(harness):
    job = harness.submit("1-8")
    harness.allocate("a")
    harness.wait(1)
    assert placed(job) == {"a": 4, "b": 4}


def preemptible_on_a(harness, gpus):
    harness.send(events.LimitsChanged(Limits(min_run_s=0)))
    victim = harness.submit(gpus, preemptible=True, cpus_per_rank=1)
    harness.allocate("a")
    return harness.start(victim)


def test_the_quota_that_a_preemption_frees_goes_to_the_gang():
    harness = QuotaHarness({"a": 4, "b": 4, "c": 2}, Quota("ml", millicpus=10_000))
    victim = preemptible_on_a(harness, 2)
    gang, later = harness.submit(8, hosts=2, priority=5), harness.submit(2, priority=-1)
    harness.allocate("c")
    harness.end(victim, "killed")
    harness.allocate("c")
    assert (gang.state, later.state) == ("starting", "pending")


def test_a_cut_offer_does_not_make_a_victims_host_look_full():
    harness = QuotaHarness({"a": 4, "b": 2}, Quota("ml", gpus=4))
    victim = preemptible_on_a(harness, 1)
    harness.allocate("b", "a")
    harness.submit(4, priority=5)
    assert victim.stopping


def test_a_launch_is_given_up_as_soon_as_the_awaited_host_is_lost(harness):
    job = half_launched(harness)
    assert only(LimitOffers, harness.lose_host("b")) == [LimitOffers(None)]
    assert job.stopping


def test_nobody_is_preempted_for_a_gang_that_would_still_lack_quota():
    harness = QuotaHarness({"a": 4, "b": 4}, Quota("ml", gpus=5))
    victim = preemptible_on_a(harness, 1)
    harness.submit(3, require=["host=b"])
    harness.allocate("b")
    harness.submit(4, priority=5)
    harness.allocate()
    assert not victim.stopping
