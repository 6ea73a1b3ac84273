import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import KillTask, RetireExecutor
from gangline.framework.core.state.settings import Limits
from gangline.framework.simulation.simulator import Scenario, simulate
from gangline.framework.simulation.trace import TracedJob
from support.core_harness import Bench, host, only, placed

HOUR = 3600


def killed(bench, jobs):
    tasks = {kill.task_id for kill in only(KillTask, bench.log)}
    return [job for job in jobs if any(job.has_task(task) for task in tasks)]


def next_to_start(bench, blocker, *jobs):
    bench.end(blocker)
    bench.offer()
    return [job for job in jobs if job.state == "starting"]


def test_priority_goes_first_and_can_be_changed():
    bench = Bench({"a": 1})
    blocker, early, late = bench.run(), bench.submit(), bench.submit()
    bench.send(events.JobChanged(late.id, priority=5))
    assert next_to_start(bench, blocker, early, late) == [late]


def test_the_user_with_less_recent_gpu_time_goes_first():
    bench = Bench({"a": 1})
    blocker, own, others = bench.run(user="u1"), bench.submit(user="u1"), bench.submit(user="u2")
    bench.wait(60)
    assert next_to_start(bench, blocker, own, others) == [others]


def test_gpus_that_free_up_together_are_shared_out():
    bench = Bench({"a": 4})
    jobs = [bench.submit(user=user) for user in ["u1"] * 4 + ["u2"] * 4]
    bench.offer()
    assert sum(job.user == "u2" for job in jobs if job.state == "starting") >= 1


def test_a_users_limit_holds_nothing_and_can_be_lifted():
    bench = Bench({"a": 4})
    bench.send(events.LimitsChanged(Limits(gpus_per_user=2)))
    bench.run(2, user="u1")
    over = bench.submit(1, user="u1")
    assert bench.run(1, user="u2").state == "running"
    assert (bench.held, bench.why(over)) == ({}, "needs 1 GPU; u1 may use only 2 at a time")
    bench.send(events.LimitsChanged(Limits(gpus_per_user=2, users={"u1": 3})))
    bench.offer()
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
    bench = Bench({"a": 4})
    bench.run(1, **blocker)
    gang, job = bench.submit(4), bench.submit(1, **late)
    bench.offer()
    assert (job.state == "starting") == runs
    assert ("expected to start within 1h" in bench.why(gang)) == bool(blocker)


def test_a_gang_takes_back_what_it_lent_but_not_before_the_minimum_run_time():
    bench = Bench({"a": 2})
    blocker, gang = bench.run(1), bench.submit(2, preemptible=True)
    guest = bench.run(1, preemptible=True)
    bench.end(blocker)
    bench.offer()
    bench.wait(299)
    assert killed(bench, [guest]) == []
    bench.wait(1)
    assert bench.why(gang) == "needs 2 GPUs; preempting job 3"
    bench.end(guest, "killed")
    bench.offer()
    assert (gang.state, guest.state) == ("starting", "pending")


def test_nothing_is_evicted_unless_the_whole_gang_then_fits_and_no_more_meanwhile():
    """ROCm/spur#888"""
    bench = Bench({"a": 8, "b": 8})
    fixed = bench.run(2, hosts=2)
    guests = [bench.run(1, preemptible=True) for _ in range(14)]
    bench.wait(600)
    bench.submit(8, priority=1)
    bench.offer()
    assert killed(bench, [fixed, *guests]) == []
    bench.cancel(bench.jobs[16])

    small = bench.submit(2)
    bench.offer()
    bench.wait(5)
    victims = killed(bench, guests)
    assert len(victims) == 2
    for victim in victims:
        bench.end(victim, "killed")
        bench.offer()
    assert (small.state, killed(bench, guests)) == ("starting", victims)


def test_a_victim_on_two_hosts_makes_room_on_both():
    bench = Bench({"a": 2, "b": 2})
    wide = bench.run(2, hosts=2, preemptible=True)
    fixed, small = bench.run(1), bench.run(1, preemptible=True)
    bench.wait(600)
    bench.submit(2, hosts=2)
    assert killed(bench, [wide, fixed, small]) == [wide]


def test_preemption_costs_no_retry_and_no_requeue():
    bench = Bench({"a": 1}, max_requeues=0)
    guest = bench.run(preemptible=True)
    bench.wait(600)
    bench.submit()
    bench.end(guest, "killed")
    assert (guest.state, guest.timeline[-1].what) == ("pending", "preempted for job 2")


def test_a_job_that_finishes_as_it_is_preempted_does_not_run_again():
    bench = Bench({"a": 1})
    guest = bench.run(preemptible=True)
    bench.wait(600)
    bench.submit()
    bench.end(guest, "finished")
    assert guest.state == "succeeded"


def test_a_gang_stays_within_one_rack_where_it_can():
    racks = {"a": "r1", "b": "r2", "c": "r3", "d": "r2"}
    bench = Bench(dict.fromkeys(racks, 8), attributes={k: {"rack": v} for k, v in racks.items()})
    assert sorted(placed(bench.run(16))) == ["b", "d"]
    assert sorted(placed(bench.run(16))) == ["a", "c"]


@pytest.mark.parametrize("preemptible", [False, True])
@pytest.mark.parametrize("length_s", [60, HOUR, 30 * HOUR])
def test_a_gang_starts_within_the_bound_under_an_endless_stream(length_s, preemptible):
    """volcano#748. The bound is the patience, plus the longest job in the way."""
    stream = [TracedJob(str(n), f"u{n % 3}", n * length_s / 8, length_s, 1) for n in range(800)]
    gang = TracedJob("gang", "u9", 3.3 * length_s, length_s, 8)
    runs = simulate([*stream, gang], Scenario(nodes=1, preemptible=preemptible))
    waited = min(run.start_s for run in runs if run.job is gang) - gang.submit_s
    assert waited <= min(max(8 * length_s, HOUR), 120 * HOUR) + 2 * length_s


def test_an_idle_executor_serves_only_its_user_and_is_retired_in_time():
    bench = Bench({"a": 2}, executor_idle_s=30)
    bench.end(first := bench.run(user="u1"))
    executor = first.attempt.tasks[0].executor_id
    assert bench.run(user="u2").attempt.tasks[0].executor_id != executor
    bench.end(again := bench.run(user="u1"))
    assert again.attempt.tasks[0].executor_id == executor
    assert only(RetireExecutor, bench.wait(30)) == [RetireExecutor(executor, "a")]


def test_an_idle_executor_is_retired_when_its_cpus_block_a_gang():
    bench = Bench({"a": host(1, cpus=1.1)}, executor_idle_s=30)
    bench.end(bench.run(user="u1"))
    job = bench.submit(user="u2")
    assert only(RetireExecutor, bench.offer())
    bench.offer()
    assert job.state == "starting"
