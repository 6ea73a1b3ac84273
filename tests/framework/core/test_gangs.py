import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import InspectStray, KillTask, Reconcile, StartRanks
from gangline.protocol.executor_messages import Failure
from support.core_harness import HOST_FAILED, Bench, only, placed, rank_failed


@pytest.fixture
def bench():
    return Bench({"a": 2, "b": 2})


@pytest.fixture
def gang(bench):
    job = bench.submit(4)
    bench.offer()
    return job


def test_go_waits_for_every_host_and_is_repeated_until_confirmed(bench, gang):
    one, other = gang.attempt.tasks
    assert bench.update(one, "ready") == []
    assert bench.update(other, "ready") == [StartRanks(one), StartRanks(other)]
    bench.update(one, "running")
    assert gang.state == "starting"
    assert only(StartRanks, bench.wait(1)) == [StartRanks(other)]
    bench.update(other, "running")
    assert gang.state == "running"
    assert bench.wait(3600) == []


def test_two_gangs_of_six_on_eight_gpus_run_whole_one_after_the_other():
    """kube-batch#158, with an offer rescinded between the first gang's two ACCEPTs."""
    bench = Bench({"a": 4, "b": 4})
    first, second = bench.submit(6), bench.submit(6)
    bench.offer()
    launched, too_late = first.attempt.tasks
    bench.update(launched, "ready")
    done = bench.update(too_late, "dropped", HOST_FAILED)
    assert only(KillTask, done) == [KillTask(launched.id, launched.host_id)]
    bench.update(launched, "killed")
    assert not only(StartRanks, bench.log)
    bench.offer()
    assert (sum(placed(first).values()), second.state) == (6, "pending")
    bench.end(bench.start(first))
    bench.offer()
    assert (first.state, sum(placed(second).values())) == ("succeeded", 6)


def test_a_host_that_fails_to_start_is_avoided_and_the_job_requeued():
    bench = Bench({"a": 1, "b": 2})
    job = bench.submit(1)
    bench.offer()
    bench.end(job, "failed", HOST_FAILED)
    bench.offer()
    assert [attempt.tasks[0].hostname for attempt in job.attempts] == ["a", "b"]


def test_failed_starts_are_bounded():
    bench = Bench({"a": 1})
    job = bench.submit(1)
    while not job.finished:
        bench.offer()
        bench.end(job, "failed", HOST_FAILED)
        bench.wait(60)
    assert (job.state, len(job.attempts)) == ("failed", 5)
    assert job.timeline[-1].what == "could not start in 5 tries; on a: the executor died"


def test_a_slow_executor_times_the_whole_gang_out(bench, gang):
    ready, slow = gang.attempt.tasks
    bench.update(ready, "ready")
    assert {kill.task_id for kill in only(KillTask, bench.wait(120))} == {ready.id, slow.id}
    bench.end(gang, "killed")
    assert gang.state == "pending"
    assert f"on {slow.hostname}: its executor did not start" in gang.timeline[-1].what


def test_the_first_rank_to_fail_is_blamed_not_the_peer_that_ends_first(bench, gang):
    one, other = bench.start(gang).attempt.tasks
    assert len(only(KillTask, bench.update(other, "running", rank_failed(2, code=3)))) == 2
    bench.update(one, "failed", rank_failed(0))
    assert gang.state == "running"  # Its other host's devices are not free yet.
    bench.update(other, "failed", rank_failed(2, code=3))
    assert (gang.state, gang.attempt.failure.rank, gang.attempt.failure.exit_code) == (
        "failed",
        2,
        3,
    )


def test_updates_that_waited_for_the_scheduler_are_blamed_by_their_time(bench, gang):
    one, other = bench.start(gang).attempt.tasks
    bench.update(one, "failed", rank_failed(0, at=500))
    bench.update(other, "failed", rank_failed(2, at=400))
    assert gang.attempt.failure.rank == 2


def test_a_rank_that_fails_because_its_peers_host_died_is_not_blamed(bench, gang):
    one, other = bench.start(gang).attempt.tasks
    bench.update(one, "failed", rank_failed(0))
    bench.update(other, "failed", HOST_FAILED)
    assert gang.state == "pending"


def test_a_missing_command_fails_the_job_at_once(bench, gang):
    one, other = gang.attempt.tasks
    bench.update(one, "failed", Failure(fault="job", message="not found", exit_code=127))
    bench.update(other, "killed")
    assert (gang.state, len(gang.attempts)) == ("failed", 1)


def test_a_kill_is_repeated_and_the_job_is_cancelled_only_when_all_is_gone(bench, gang):
    one, other = bench.start(gang).attempt.tasks
    bench.cancel(gang)
    bench.update(one, "killed")
    assert gang.state == "running"
    assert only(KillTask, bench.wait(1)) == [KillTask(other.id, other.host_id)]
    bench.update(other, "killed")
    assert gang.state == "cancelled"


def test_repeated_and_stale_updates_change_nothing(bench, gang):
    one, _ = bench.start(gang).attempt.tasks
    before = len(bench.log)
    for status in ("running", "ready", "staging"):
        bench.update(one, status)
    assert (bench.log[before:], gang.state) == ([], "running")


def test_tasks_are_reconciled_until_each_is_heard_of(bench, gang):
    one, other = bench.start(gang).attempt.tasks
    bench.disconnect()
    done = bench.send(events.Connected())
    assert only(Reconcile, done) == [Reconcile(()), Reconcile((one, other))]
    bench.update(one, "running")
    assert only(Reconcile, bench.wait(5)) == [Reconcile((other,))]


def test_time_apart_from_the_master_does_not_count_against_a_gang(bench, gang):
    bench.disconnect()
    bench.wait(3600)
    assert not only(KillTask, bench.send(events.Connected()))
    assert bench.start(gang).state == "running"


def test_an_unreachable_host_is_given_up_and_its_stale_task_killed_when_it_returns(bench, gang):
    lost, other = bench.start(gang).attempt.tasks
    bench.update(lost, "unreachable")
    assert bench.wait(119) == []
    assert only(KillTask, bench.wait(1)) == [KillTask(other.id, other.host_id)]
    bench.update(other, "killed")
    assert gang.state == "pending"
    assert only(KillTask, bench.update(lost, "running")) == [KillTask(lost.id, lost.host_id)]


def test_a_host_that_returns_within_the_grace_period_keeps_its_gang(bench, gang):
    lost, _ = bench.start(gang).attempt.tasks
    bench.update(lost, "unreachable")
    bench.wait(60)
    bench.update(lost, "running")
    assert (bench.wait(3600), gang.state) == ([], "running")


def test_an_unknown_task_is_left_for_the_store_to_judge(bench):
    assert bench.send(events.TaskUpdated("x", "a", "running")) == [InspectStray("x", "a")]
    assert bench.send(events.TaskUpdated("x", "a", "finished")) == []


def test_retries_cover_own_failures_with_backoff_and_the_clusters_cost_none(bench):
    job = bench.run(1, retries=2)
    pauses = []
    for failure in (rank_failed(0), HOST_FAILED, rank_failed(0)):
        bench.end(job, "failed", failure)
        ended_at = bench.now
        while bench.offer() is not None and job.state == "pending":
            bench.wait(1)
        pauses.append(bench.now - ended_at)
        bench.start(job)
    bench.end(job, "failed", rank_failed(0))
    assert (pauses, job.state) == ([2, 0, 4], "failed")


def test_the_clusters_faults_have_their_own_bound():
    bench = Bench({"a": 1}, max_requeues=2)
    job = bench.run(1, retries=100)
    for _ in range(2):
        bench.end(job, "failed", HOST_FAILED)
        bench.offer()
        bench.start(job)
    bench.end(job, "failed", HOST_FAILED)
    assert job.timeline[-1].what.startswith("gave up after 2 requeues")


def test_a_job_can_be_cancelled_during_its_backoff(bench):
    job = bench.run(1, retries=1)
    bench.end(job, "failed", rank_failed(0))
    bench.cancel(job)
    bench.wait(60)
    bench.offer()
    assert (job.state, len(job.attempts)) == ("cancelled", 1)


def test_no_requeue_still_allows_another_try_before_anything_has_run(bench):
    job = bench.submit(1, no_requeue=True)
    bench.offer()
    bench.end(job, "dropped", HOST_FAILED)
    bench.offer()
    bench.end(bench.start(job), "failed", HOST_FAILED)
    assert (job.state, len(job.attempts)) == ("failed", 2)


def test_a_job_that_ended_within_its_limit_while_we_were_away_has_succeeded(bench):
    job = bench.run(1, time_limit="1m")
    bench.disconnect()
    bench.wait(3600)
    bench.send(events.Connected())
    bench.end(job)
    assert job.state == "succeeded"


def test_the_start_timeout_waits_for_an_upload_only_while_it_gets_further():
    bench = Bench({"a": 1}, start_timeout_s=120)
    job = bench.submit()
    bench.offer()
    for size in (1, 2, 3, 3):
        bench.wait(100)
        assert job.attempt.failure is None
        bench.send(events.UploadFetched(job.attempt.tasks[0].id, size))
    bench.wait(20)
    assert "did not start" in job.attempt.failure.message
