import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import InspectStray, KillTask, Reconcile, StartRanks
from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.job_table import IllegalTransitionError, JobTable
from gangline.framework.core.state.jobs import Job
from gangline.protocol.executor_messages import Failure
from support.core_harness import HOST_FAILED, CoreHarness, only, placed, rank_failed


@pytest.fixture
def harness():
    return CoreHarness({"a": 2, "b": 2})


@pytest.fixture
def gang(harness):
    job = harness.submit(4)
    harness.offer()
    return job


def test_go_waits_for_every_host_and_is_repeated_until_confirmed(harness, gang):
    one, other = gang.attempt.tasks
    assert harness.update(one, "ready") == []
    assert harness.update(other, "ready") == [StartRanks(one.handle), StartRanks(other.handle)]
    harness.update(one, "running")
    assert gang.state == "starting"
    assert only(StartRanks, harness.wait(1)) == [StartRanks(other.handle)]
    harness.update(other, "running")
    assert gang.state == "running"
    assert harness.wait(3600) == []


def test_two_gangs_of_six_on_eight_gpus_run_whole_one_after_the_other():
    """kube-batch#158, with an offer rescinded between the first gang's two ACCEPTs."""
    harness = CoreHarness({"a": 4, "b": 4})
    first, second = harness.submit(6), harness.submit(6)
    harness.offer()
    launched, too_late = first.attempt.tasks
    harness.update(launched, "ready")
    done = harness.update(too_late, "dropped", HOST_FAILED)
    assert only(KillTask, done) == [KillTask(launched.id, launched.host_id)]
    harness.update(launched, "killed")
    assert not only(StartRanks, harness.log)
    harness.offer()
    assert (sum(placed(first).values()), second.state) == (6, "pending")
    harness.end(harness.start(first))
    harness.offer()
    assert (first.state, sum(placed(second).values())) == ("succeeded", 6)


def test_a_host_that_fails_to_start_is_avoided_and_the_job_requeued():
    harness = CoreHarness({"a": 1, "b": 2})
    job = harness.submit(1)
    harness.offer()
    harness.end(job, "failed", HOST_FAILED)
    harness.offer()
    assert [attempt.tasks[0].hostname for attempt in job.attempts] == ["a", "b"]


def test_failed_starts_are_bounded():
    harness = CoreHarness({"a": 1})
    job = harness.submit(1)
    while not job.finished:
        harness.offer()
        harness.end(job, "failed", HOST_FAILED)
        harness.wait(60)
    assert (job.state, len(job.attempts)) == ("failed", 5)
    assert job.timeline[-1].what == "could not start in 5 tries; on a: the executor died"


def test_a_slow_executor_times_the_whole_gang_out(harness, gang):
    ready, slow = gang.attempt.tasks
    harness.update(ready, "ready")
    assert {kill.task_id for kill in only(KillTask, harness.wait(120))} == {ready.id, slow.id}
    harness.end(gang, "killed")
    assert gang.state == "pending"
    assert f"on {slow.hostname}: its executor did not start" in gang.timeline[-1].what


def test_the_first_rank_to_fail_is_blamed_not_the_peer_that_ends_first(harness, gang):
    one, other = harness.start(gang).attempt.tasks
    assert len(only(KillTask, harness.update(other, "running", rank_failed(2, code=3)))) == 2
    harness.update(one, "failed", rank_failed(0))
    assert gang.state == "running"  # Its other host's devices are not free yet.
    harness.update(other, "failed", rank_failed(2, code=3))
    assert (gang.state, gang.attempt.failure.rank, gang.attempt.failure.exit_code) == (
        "failed",
        2,
        3,
    )


def test_updates_that_waited_for_the_scheduler_are_blamed_by_their_time(harness, gang):
    one, other = harness.start(gang).attempt.tasks
    harness.update(one, "failed", rank_failed(0, at=500))
    harness.update(other, "failed", rank_failed(2, at=400))
    assert gang.attempt.failure.rank == 2


def test_a_rank_that_fails_because_its_peers_host_died_is_not_blamed(harness, gang):
    one, other = harness.start(gang).attempt.tasks
    harness.update(one, "failed", rank_failed(0))
    harness.update(other, "failed", HOST_FAILED)
    assert gang.state == "pending"


def test_a_missing_command_fails_the_job_at_once(harness, gang):
    one, other = gang.attempt.tasks
    harness.update(one, "failed", Failure(fault="job", message="not found", exit_code=127))
    harness.update(other, "killed")
    assert (gang.state, len(gang.attempts)) == ("failed", 1)


def test_a_kill_is_repeated_and_the_job_is_cancelled_only_when_all_is_gone(harness, gang):
    one, other = harness.start(gang).attempt.tasks
    harness.cancel(gang)
    harness.update(one, "killed")
    assert gang.state == "running"
    assert only(KillTask, harness.wait(1)) == [KillTask(other.id, other.host_id)]
    harness.update(other, "killed")
    assert gang.state == "cancelled"


def test_repeated_and_stale_updates_change_nothing(harness, gang):
    one, _ = harness.start(gang).attempt.tasks
    before = len(harness.log)
    for status in ("running", "ready", "staging"):
        harness.update(one, status)
    assert (harness.log[before:], gang.state) == ([], "running")


def test_tasks_are_reconciled_until_each_is_heard_of(harness, gang):
    one, other = harness.start(gang).attempt.tasks
    harness.disconnect()
    done = harness.send(events.Connected())
    assert only(Reconcile, done) == [Reconcile(()), Reconcile((one.handle, other.handle))]
    harness.update(one, "running")
    assert only(Reconcile, harness.wait(5)) == [Reconcile((other.handle,))]


def test_time_apart_from_the_master_does_not_count_against_a_gang(harness, gang):
    harness.disconnect()
    harness.wait(3600)
    assert not only(KillTask, harness.send(events.Connected()))
    assert harness.start(gang).state == "running"


def test_an_unreachable_host_is_given_up_and_its_stale_task_killed_when_it_returns(harness, gang):
    lost, other = harness.start(gang).attempt.tasks
    harness.update(lost, "unreachable")
    assert not only(KillTask, harness.wait(119))
    assert only(KillTask, harness.wait(1)) == [KillTask(other.id, other.host_id)]
    harness.update(other, "killed")
    assert gang.state == "pending"
    assert only(KillTask, harness.update(lost, "running")) == [KillTask(lost.id, lost.host_id)]


def test_a_host_that_returns_within_the_grace_period_keeps_its_gang(harness, gang):
    lost, _ = harness.start(gang).attempt.tasks
    harness.update(lost, "unreachable")
    harness.wait(60)
    harness.update(lost, "running")
    assert (harness.wait(3600), gang.state) == ([], "running")


def test_an_unknown_task_is_left_for_the_store_to_judge(harness):
    assert harness.send(events.TaskUpdated("x", "a", "running")) == [InspectStray("x", "a")]
    assert harness.send(events.TaskUpdated("x", "a", "finished")) == []


def test_retries_cover_own_failures_with_backoff_and_the_clusters_cost_none(harness):
    job = harness.run(1, retries=2)
    pauses = []
    for failure in (rank_failed(0), HOST_FAILED, rank_failed(0)):
        harness.end(job, "failed", failure)
        ended_at = harness.now
        while harness.offer() is not None and job.state == "pending":
            harness.wait(1)
        pauses.append(harness.now - ended_at)
        harness.start(job)
    harness.end(job, "failed", rank_failed(0))
    assert (pauses, job.state) == ([2, 0, 4], "failed")


def test_the_clusters_faults_have_their_own_bound():
    harness = CoreHarness({"a": 1}, max_requeues=2)
    job = harness.run(1, retries=100)
    for _ in range(2):
        harness.end(job, "failed", HOST_FAILED)
        harness.offer()
        harness.start(job)
    harness.end(job, "failed", HOST_FAILED)
    assert job.timeline[-1].what.startswith("gave up after 2 requeues")


def test_a_job_can_be_cancelled_during_its_backoff(harness):
    job = harness.run(1, retries=1)
    harness.end(job, "failed", rank_failed(0))
    harness.cancel(job)
    harness.wait(60)
    harness.offer()
    assert (job.state, len(job.attempts)) == ("cancelled", 1)


def test_no_requeue_still_allows_another_try_before_anything_has_run(harness):
    job = harness.submit(1, no_requeue=True)
    harness.offer()
    harness.end(job, "dropped", HOST_FAILED)
    harness.offer()
    harness.end(harness.start(job), "failed", HOST_FAILED)
    assert (job.state, len(job.attempts)) == ("failed", 2)


def test_a_job_that_ended_within_its_limit_while_we_were_away_has_succeeded(harness):
    job = harness.run(1, time_limit="1m")
    harness.disconnect()
    harness.wait(3600)
    harness.send(events.Connected())
    harness.end(job)
    assert job.state == "succeeded"


def test_the_start_timeout_waits_for_an_upload_only_while_it_gets_further():
    harness = CoreHarness({"a": 1}, start_timeout_s=120)
    job = harness.submit()
    harness.offer()
    for size in (1, 2, 3, 3):
        harness.wait(100)
        assert job.attempt.failure is None
        harness.send(events.UploadFetched(job.attempt.tasks[0].id, size))
    harness.wait(20)
    assert "did not start" in job.attempt.failure.message


@pytest.mark.parametrize(
    ("state", "next_state"), [("succeeded", "pending"), ("pending", "running")]
)
def test_an_illegal_transition_is_an_error_and_changes_nothing(state, next_state):
    job = Job(id=1, user="u", name="", demand=Demand(slots=1), submitted_at=0, state=state)
    with pytest.raises(IllegalTransitionError, match=f"from {state} to {next_state}"):
        JobTable().transition(job, next_state, "why", 0)
    assert (job.state, job.timeline) == (state, [])


def test_the_master_is_asked_again_about_an_unreachable_task():
    """An agent that returns without ever having seen the launch leads to no update."""
    harness = CoreHarness({"a": 1})
    job = harness.run()
    (task,) = job.attempt.tasks
    for _ in range(2):
        harness.update(task, "unreachable")
        assert only(Reconcile, harness.wait(5)) == [Reconcile((task.handle,))]
    harness.update(task, "running")
    assert not only(Reconcile, harness.wait(60))
