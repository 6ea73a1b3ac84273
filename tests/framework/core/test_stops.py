"""Every stop ends, and a requeue or a drain costs a job nothing."""

import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import KillTask, Reconcile, RetireExecutor
from gangline.framework.core.state.settings import Limits
from gangline.protocol.api_types import Cordon
from support.core_harness import HOST_FAILED, CoreHarness, host, only, placed, rank_failed


def test_a_task_that_does_not_stop_is_shut_down_and_then_given_up():
    harness = CoreHarness({"a": host(2, ids=True, name="gpu")})
    job = harness.run(grace="1m")
    (task,) = job.attempt.tasks
    harness.cancel(job)
    assert not only(RetireExecutor, harness.wait(74))
    assert only(RetireExecutor, harness.wait(1)) == [RetireExecutor(task.executor_id, "a")]
    harness.wait(89)
    assert job.state == "running"
    harness.wait(1)
    assert (job.state, harness.cordons()) == ("cancelled", {("a", "gpu0"): "stuck_task"})
    harness.disconnect()
    assert Reconcile((task.handle,)) in harness.send(events.Connected())
    harness.update(task, "running")
    assert harness.cordons()
    harness.update(task, "failed", HOST_FAILED)
    assert not harness.cordons()


def test_a_task_that_never_started_its_ranks_gets_no_grace():
    harness = CoreHarness({"a": 1, "b": 1}, start_timeout_s=15)
    job = harness.submit(2, grace="1h")
    harness.offer()
    assert only(RetireExecutor, harness.wait(30))
    assert "did not start the ranks within 15s" in job.attempt.failure.message


def test_shutting_an_executor_down_does_not_take_the_blame_from_the_job():
    harness = CoreHarness({"a": 1})
    job = harness.run()
    harness.update(job.attempt.tasks[0], "running", rank_failed(0))
    harness.wait(30)
    harness.end(job, "failed", HOST_FAILED)
    assert (job.state, job.timeline[-1].what) == ("failed", "on a: rank 0 exited")


def test_time_without_a_master_does_not_count_against_a_stop():
    harness = CoreHarness({"a": 1})
    harness.cancel(job := harness.run())
    harness.disconnect()
    harness.wait(600)
    harness.reconnect()
    assert not only(RetireExecutor, harness.wait(24))
    assert job.state == "running"


def test_force_cuts_short_a_stop_that_has_begun_even_across_a_restart():
    harness = CoreHarness({"a": 1})
    job = harness.run(grace="520w")
    assert [kill.grace_s for kill in only(KillTask, harness.cancel(job))] == [None]
    harness.wait(100)
    harness.send(events.CancelRequested(job.id, force=True))
    harness.cancel(job)
    harness.restart()
    harness.reconnect()
    assert {kill.grace_s for kill in only(KillTask, harness.wait(45))} == {0}
    assert harness.jobs[job.id].state == "cancelled"


def test_force_reaches_a_sweeps_members():
    harness = CoreHarness({"a": 2})
    parent = harness.submit(command=["{n}"], sweep={"n": "1,2"})
    harness.offer()
    harness.send(events.CancelRequested(parent.id, force=True))
    assert [kill.grace_s for kill in only(KillTask, harness.wait(1))] == [0, 0]


def test_the_sites_cap_applies_to_a_job_that_is_already_running():
    harness = CoreHarness({"a": 1})
    harness.run(grace="520w", time_limit="20s")
    harness.send(events.LimitsChanged(Limits(max_grace_s=5)))
    assert {kill.grace_s for kill in only(KillTask, harness.wait(21))} == {5}


def test_a_requeue_keeps_the_jobs_place_retries_and_dependents():
    harness = CoreHarness({"a": 1}, max_requeues=1)
    job = harness.run()
    later, dependent = harness.submit(), harness.submit(after=[job.id])
    for _ in range(3):
        harness.send(events.RequeueRequested(job.id, "root"))
        harness.end(job, "killed")
        assert job.timeline[-1].what == "requeued by root"
        harness.offer()
        harness.start(job)
    assert (later.attempts, dependent.state) == ([], "pending")


def test_a_drain_requeues_what_is_still_there_at_its_deadline_even_after_a_restart():
    harness = CoreHarness({"a": 2, "b": 2})
    harness.submit()
    harness.submit(no_requeue=True)
    harness.offer("a")
    for job in harness.jobs.values():
        harness.start(job)
    harness.send(events.CordonChanged(Cordon(host="a", drain_at=harness.now + 60)))
    harness.restart()
    harness.reconnect()
    assert not only(KillTask, harness.wait(59))
    assert len(only(KillTask, harness.wait(1))) == 2
    moved, unrepeatable = harness.jobs.values()
    for job in (moved, unrepeatable):
        harness.end(job, "killed")
    harness.offer()
    assert placed(moved) == {"b": 1}
    assert unrepeatable.timeline[-1].what == "stopped to drain a; not requeued, as asked"


def test_uncordon_calls_a_drain_off():
    harness = CoreHarness({"a": 1})
    harness.run()
    cordon = Cordon(host="a", drain_at=harness.now + 60)
    for lifted in (False, True):
        harness.send(events.CordonChanged(cordon, lifted))
    assert not only(KillTask, harness.wait(120))


def test_a_drain_whose_deadline_passed_while_the_scheduler_was_down_still_happens():
    harness = CoreHarness({"a": 1})
    harness.run()
    harness.send(events.CordonChanged(Cordon(host="a", drain_at=harness.now + 60)))
    harness.restart(after_s=120)
    harness.reconnect()
    assert only(KillTask, harness.wait(1))


def test_an_executor_that_was_told_to_shut_down_gets_no_further_task():
    harness = CoreHarness({"a": 1}, executor_idle_s=30)
    harness.cancel(job := harness.run())
    harness.wait(30)
    harness.end(job, "killed")
    assert harness.run().attempt.tasks[0].executor_id != job.attempt.tasks[0].executor_id


def test_a_forgotten_executor_is_left_alone_if_it_may_have_a_task_that_the_master_hides():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    (task,) = harness.run().attempt.tasks
    beside_stray, free = set("abc") - {task.host_id}
    harness.send(events.TaskUpdated("unknown", beside_stray, "running"))
    found = {task.executor_id: task.host_id, "x": beside_stray, "y": free}
    assert harness.send(events.ForgottenExecutorsFound(found)) == [RetireExecutor("y", free)]


@pytest.mark.parametrize("reboots", [False, True])
def test_a_host_that_died_and_so_never_stopped_its_task_takes_the_blame(reboots):
    """Its peers fail at once, and the master notices only after 75 s."""
    harness = CoreHarness({"a": 1, "b": 1})
    job = harness.run(2)
    peer, dead = job.attempt.tasks
    harness.update(peer, "failed", rank_failed(0))
    harness.wait(40)
    if reboots:
        harness.update(dead, "failed", HOST_FAILED)
    harness.wait(30)
    assert (job.state, job.attempt.failed_on) == ("pending", (dead.hostname,))
