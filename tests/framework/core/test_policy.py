import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import RetireExecutor
from gangline.framework.core.state.settings import Limits
from support.core_harness import CoreHarness, host, killed, only, placed


def next_to_start(harness, blocker, *jobs):
    harness.end(blocker)
    harness.offer()
    return [job for job in jobs if job.state == "starting"]


def test_priority_goes_first_and_can_be_changed():
    harness = CoreHarness({"a": 1})
    blocker, early, late = harness.run(), harness.submit(), harness.submit()
    harness.send(events.JobChanged(late.id, priority=5))
    assert next_to_start(harness, blocker, early, late) == [late]


def test_the_user_with_less_recent_gpu_time_goes_first():
    harness = CoreHarness({"a": 1})
    blocker, own, others = (
        harness.run(user="u1"),
        harness.submit(user="u1"),
        harness.submit(user="u2"),
    )
    harness.wait(60)
    assert next_to_start(harness, blocker, own, others) == [others]


def test_gpus_that_free_up_together_are_shared_out():
    harness = CoreHarness({"a": 4})
    jobs = [harness.submit(user=user) for user in ["u1"] * 4 + ["u2"] * 4]
    harness.offer()
    assert sum(job.user == "u2" for job in jobs if job.state == "starting") >= 1


def test_a_users_limit_holds_nothing_and_can_be_lifted():
    harness = CoreHarness({"a": 4})
    harness.send(events.LimitsChanged(Limits(gpus_per_user=2)))
    harness.run(2, user="u1")
    over = harness.submit(1, user="u1")
    assert harness.run(1, user="u2").state == "running"
    assert (harness.held, harness.why(over)) == ({}, "needs 1 GPU; u1 may use only 2 at a time")
    harness.send(events.LimitsChanged(Limits(gpus_per_user=2, users={"u1": 3})))
    harness.offer()
    assert over.state == "starting"


@pytest.mark.parametrize(
    ("blocker", "late", "runs"),
    [
        ({"time_limit": "1h"}, {"time_limit": "30m"}, True),
        ({"time_limit": "1h"}, {"time_limit": "61m"}, False),
        ({"time_limit": "1h"}, {}, False),
        ({}, {"time_limit": "1m"}, False),
        ({}, {"preemptible": True}, True),
    ],
)
def test_backfill_only_where_it_cannot_delay_the_gang(blocker, late, runs):
    harness = CoreHarness({"a": 4})
    harness.run(1, **blocker)
    gang, job = harness.submit(4), harness.submit(1, **late)
    harness.offer()
    assert (job.state == "starting") == runs
    assert ("expected to start within 1h" in harness.why(gang)) == bool(blocker)


def test_a_gang_takes_back_what_it_lent_but_not_before_the_minimum_run_time():
    harness = CoreHarness({"a": 2})
    blocker, gang = harness.run(1), harness.submit(2, preemptible=True)
    guest = harness.run(1, preemptible=True)
    harness.end(blocker)
    harness.offer()
    harness.wait(299)
    assert killed(harness, [guest]) == []
    harness.wait(1)
    assert harness.why(gang) == "needs 2 GPUs; preempting job 3"
    harness.end(guest, "killed")
    harness.offer()
    assert (gang.state, guest.state) == ("starting", "pending")


def test_nothing_is_evicted_unless_the_whole_gang_then_fits_and_no_more_meanwhile():
    """ROCm/spur#888"""
    harness = CoreHarness({"a": 8, "b": 8})
    fixed = harness.run(2, hosts=2)
    guests = [harness.run(1, preemptible=True) for _ in range(14)]
    harness.wait(600)
    harness.submit(8, priority=1)
    harness.offer()
    assert killed(harness, [fixed, *guests]) == []
    harness.cancel(harness.jobs[16])

    small = harness.submit(2)
    harness.offer()
    harness.wait(5)
    victims = killed(harness, guests)
    assert len(victims) == 2
    for victim in victims:
        harness.end(victim, "killed")
        harness.offer()
    assert (small.state, killed(harness, guests)) == ("starting", victims)


def test_a_victim_on_two_hosts_makes_room_on_both():
    harness = CoreHarness({"a": 2, "b": 2})
    wide = harness.run(2, hosts=2, preemptible=True)
    fixed, small = harness.run(1), harness.run(1, preemptible=True)
    harness.wait(600)
    harness.submit(2, hosts=2)
    assert killed(harness, [wide, fixed, small]) == [wide]


def test_preemption_costs_no_retry_and_no_requeue():
    harness = CoreHarness({"a": 1}, max_requeues=0)
    guest = harness.run(preemptible=True)
    harness.wait(600)
    harness.submit()
    harness.end(guest, "killed")
    assert (guest.state, guest.timeline[-1].what) == ("pending", "preempted for job 2")


def test_a_job_that_finishes_as_it_is_preempted_does_not_run_again():
    harness = CoreHarness({"a": 1})
    guest = harness.run(preemptible=True)
    harness.wait(600)
    harness.submit()
    harness.end(guest, "finished")
    assert guest.state == "succeeded"


def test_a_gang_stays_within_one_rack_where_it_can():
    racks = {"a": "r1", "b": "r2", "c": "r3", "d": "r2"}
    harness = CoreHarness(
        dict.fromkeys(racks, 8), attributes={k: {"rack": v} for k, v in racks.items()}
    )
    assert sorted(placed(harness.run(16))) == ["b", "d"]
    assert sorted(placed(harness.run(16))) == ["a", "c"]


def test_an_idle_executor_serves_only_its_user_and_is_retired_in_time():
    harness = CoreHarness({"a": 2}, executor_idle_s=30)
    harness.end(first := harness.run(user="u1"))
    executor = first.attempt.tasks[0].executor_id
    assert harness.run(user="u2").attempt.tasks[0].executor_id != executor
    harness.end(again := harness.run(user="u1"))
    assert again.attempt.tasks[0].executor_id == executor
    assert only(RetireExecutor, harness.wait(30)) == [RetireExecutor(executor, "a")]


def test_an_idle_executor_is_retired_when_its_cpus_block_a_gang():
    harness = CoreHarness({"a": host(1, cpus=1.1)}, executor_idle_s=30)
    harness.end(harness.run(user="u1"))
    job = harness.submit(user="u2")
    assert only(RetireExecutor, harness.offer())
    harness.offer()
    assert job.state == "starting"
