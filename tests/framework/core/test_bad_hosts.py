"""Jobs move off a host that fails them, and such a host is taken out of service for a while."""

import pytest

from gangline.framework.core import events
from gangline.framework.core.actions import LaunchTasks, RetireExecutor
from gangline.framework.core.state.settings import Limits
from gangline.protocol.api_types import Cordon
from gangline.protocol.executor_messages import Failure
from support.core_harness import (
    HOST_FAILED,
    NO_FOLDER,
    CoreHarness,
    host,
    only,
    placed,
    rank_failed,
)


def launch_on(harness, name, **fields):
    harness.wait(1)
    job = harness.submit(**fields)
    harness.offer(name)
    assert list(placed(job)) == [name]
    return job


def answer_checks(harness, lacking):
    harness.offer()
    for name, task in harness.checks().items():
        harness.update(task, *(("failed", NO_FOLDER) if name in lacking else ("finished",)))


def run_all(harness, sick, failure=NO_FOLDER, rounds=200):
    """Let each task end a second after its launch: with `failure` on the `sick` hosts."""
    for _ in range(rounds):
        harness.offer()
        harness.wait(1)
        for task in list(harness.live.values()):
            if task.ranks and not failure.could_not_start:
                harness.update(task, "running")
            harness.update(task, *(("failed", failure) if task.hostname in sick else ("finished",)))
        if all(job.finished for job in harness.jobs.values()):
            return


def sweep(harness, size, **fields):
    values = ",".join(map(str, range(size)))
    return harness.submit(command=["{n}"], sweep={"n": values}, **fields)


def test_a_job_that_cannot_start_on_one_host_moves_and_keeps_its_retries():
    harness = CoreHarness({"a": 1, "b": 1})
    other = harness.start(launch_on(harness, "b"))
    job = launch_on(harness, "a", retries=1)
    harness.end(job, "failed", NO_FOLDER)
    answer_checks(harness, lacking="a")
    for _ in range(10):  # It does not go back to the free host, however long the other is busy.
        harness.wait(60)
        harness.offer()
    assert len(job.attempts) == 1
    assert "not on a, where it failed" in harness.why(job)
    harness.end(other)
    harness.offer()
    assert placed(harness.start(job)) == {"b": 1}
    harness.end(job, "failed", rank_failed(0))
    assert job.timeline[-1].what.startswith("retry 1 of 1")


@pytest.mark.parametrize("hosts", [1, 3, 100])
def test_a_job_that_can_start_nowhere_fails_at_once_while_other_hosts_are_busy(hosts):
    harness = CoreHarness({f"h{n}": 1 for n in range(hosts)})
    for n in range(1, hosts):
        harness.start(launch_on(harness, f"h{n}"))
    job = launch_on(harness, "h0")
    harness.end(job, "failed", NO_FOLDER)
    harness.offer()
    assert len(harness.checks()) == min(hosts - 1, 8)
    answer_checks(harness, lacking=harness.totals)
    assert (job.state, len(job.attempts), harness.cordons()) == ("failed", 1, {})
    assert job.timeline[-1].what == "on h0: the directory is missing"


def test_the_members_of_a_broken_sweep_share_their_checks():
    harness = CoreHarness({"a": 4, "b": 4, "c": 4})
    parent = sweep(harness, 60)
    run_all(harness, sick="abc")
    assert (parent.sweep.ended, harness.cordons()) == ({"failed": 60}, {})
    launched = [
        each.task for launch in only(LaunchTasks, harness.log) for each in launch.assignments
    ]
    assert sum(not task.ranks for task in launched) <= 6


def test_a_check_that_gets_no_answer_fails_no_job_and_its_executor_is_shut_down():
    harness = CoreHarness({"a": 1, "b": 1})
    job = launch_on(harness, "a")
    harness.end(job, "failed", NO_FOLDER)
    harness.offer()
    check = harness.checks()["b"]
    harness.wait(16)
    harness.offer()
    assert placed(harness.start(job)) == {"b": 1}
    assert only(RetireExecutor, harness.wait(120)) == [RetireExecutor(check.id, "b")]


def test_a_job_that_can_start_on_no_host_that_answers_fails_if_those_are_most():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    job = launch_on(harness, "a")
    harness.end(job, "failed", NO_FOLDER)
    harness.offer("b")
    harness.update(harness.checks()["b"], "failed", NO_FOLDER)
    harness.wait(15)
    assert job.state == "failed"


def test_a_job_does_not_fail_for_want_of_other_hosts_before_any_is_known():
    harness = CoreHarness({"a": 1, "b": 1})
    launch_on(harness, "a")
    harness.restart()
    harness.send(events.Connected())
    harness.end(harness.jobs[1], "failed", NO_FOLDER)
    assert harness.jobs[1].state == "pending"


def test_a_job_waits_for_a_good_host_to_come_out_of_quarantine():
    harness = CoreHarness({"a": 1, "b": 1})
    harness.send(events.CordonChanged(Cordon(host="b", cause="quarantine", until=1300)))
    job = harness.submit()
    run_all(harness, sick="a", rounds=400)
    assert (job.state, len(job.attempts)) == ("succeeded", 2)


def test_a_gang_that_needs_the_sick_host_tries_a_few_times_and_then_fails():
    harness = CoreHarness({"a": 1, "b": 1})
    job = harness.submit(2)
    run_all(harness, sick="a", rounds=300)
    assert (job.state, len(job.attempts)) == ("failed", 6)
    assert 150 < job.ended_at - job.submitted_at < 200


def test_a_restart_during_the_checks_loses_no_job():
    harness = CoreHarness({"a": 1, "b": 1})
    harness.end(launch_on(harness, "a"), "failed", NO_FOLDER)
    harness.restart()
    harness.reconnect()
    run_all(harness, sick="a")
    assert (harness.jobs[1].state, placed(harness.jobs[1])) == ("succeeded", {"b": 1})


def test_a_retry_leaves_the_host_of_the_rank_that_failed_first():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    job = harness.submit(2, retries=1)
    harness.offer("a", "b")
    first, second = harness.start(job).attempt.tasks
    harness.update(second, "failed", rank_failed(1, at=10))
    harness.update(first, "failed", rank_failed(0, at=11))
    harness.wait(2)
    harness.offer("a", "b")
    assert job.state == "pending"
    harness.offer("c")
    assert set(placed(job)) == {first.hostname, "c"}


def test_a_retry_goes_back_to_its_host_if_no_other_comes_free():
    harness = CoreHarness({"a": 1, "b": 1})
    other = harness.start(launch_on(harness, "b", preemptible=True))
    job = harness.start(launch_on(harness, "a", retries=1))
    harness.wait(600)
    harness.end(job, "failed", rank_failed(0))
    harness.wait(2)
    harness.offer()
    assert (
        harness.why(job) == "needs 1 GPU; waiting a little for other hosts than a, where it failed"
    )
    harness.wait(15)
    harness.offer()
    assert not other.stopping
    assert (len(job.attempts), placed(job)) == (2, {"a": 1})


def test_a_job_that_keeps_off_a_host_keeps_its_place_and_blocks_nobody_from_that_host():
    harness = CoreHarness({"a": 1, "b": 1})
    other = harness.start(launch_on(harness, "b"))
    job = harness.start(launch_on(harness, "a"))
    harness.wait(3600)
    harness.send(events.RequeueRequested(job.id, "root"))
    harness.end(job, "killed")
    harness.offer()
    harness.end(job, "failed", NO_FOLDER)
    answer_checks(harness, lacking="a")
    harness.start(launch_on(harness, "a"))
    later = harness.submit()
    harness.end(other)
    harness.offer()
    assert (job.state, later.state) == ("starting", "pending")


def test_a_host_without_the_folder_is_quarantined_and_comes_back_by_itself():
    harness = CoreHarness({"a": 4, "b": 4, "c": 4})
    parent = sweep(harness, 100)
    run_all(harness, sick="a")
    assert parent.state == "succeeded"
    (cordon,) = harness.core.cordons()
    assert (cordon.host, cordon.cause) == ("a", "quarantine")
    assert cordon.reason.endswith("went well elsewhere (could not start)")
    harness.restart()
    harness.reconnect()
    harness.wait(cordon.until - harness.now - 1)
    assert harness.cordons() == {("a", None): "quarantine"}
    harness.wait(1)
    assert harness.cordons() == harness.saved_cordons == {}


def test_each_quarantine_of_a_host_that_stays_sick_is_longer():
    harness = CoreHarness({"a": 2, "b": 2, "c": 2})
    lengths = []
    for _ in range(6):
        sweep(harness, 20)
        run_all(harness, sick="a")
        lengths.append(round((harness.core.cordons()[0].until - harness.now) / 300))
        harness.wait(3600)
    assert lengths == [1, 2, 4, 8, 12, 12]


@pytest.mark.parametrize("failure", [rank_failed(0), HOST_FAILED])
def test_failures_after_the_start_count_once_other_members_succeed(failure):
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    parent = sweep(harness, 50)
    run_all(harness, sick="a", failure=failure)
    assert harness.cordons() == {("a", None): "quarantine"}
    assert parent.sweep.ended["succeeded"] >= 46


def test_a_sweep_that_fails_everywhere_quarantines_nothing():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    sweep(harness, 30)
    run_all(harness, sick="ab", failure=rank_failed(0))
    assert harness.cordons() == {}


def test_one_fault_that_hits_several_jobs_at_once_quarantines_nothing():
    harness = CoreHarness({"a": 4, "b": 4, "c": 4})
    jobs = [harness.start(launch_on(harness, "a")) for _ in range(4)]
    harness.wait(1)
    for job in jobs:
        harness.end(job, "failed", HOST_FAILED)
    run_all(harness, sick="")
    assert all(job.state == "succeeded" and "a" not in placed(job) for job in jobs)
    assert harness.cordons() == {}


def test_a_host_that_serves_other_jobs_well_is_not_quarantined():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    for _ in range(5):
        harness.end(launch_on(harness, "a"), "failed", NO_FOLDER)
        run_all(harness, sick="a")
        harness.end(harness.start(launch_on(harness, "a", user="u2")))
    assert harness.cordons() == {}


@pytest.mark.parametrize(("hosts", "most"), [(2, 1), (3, 1), (9, 3)])
def test_a_folder_that_only_one_host_has_takes_out_a_third_at_most(hosts, most):
    harness = CoreHarness({f"h{n}": 1 for n in range(hosts)})
    parent = sweep(harness, 40)
    run_all(harness, sick=list(harness.totals)[1:])
    assert (parent.state, len(harness.cordons())) == ("succeeded", most)


def test_hosts_without_gpus_are_bounded_too():
    harness = CoreHarness({"gpu": 8} | {f"h{n}": host(0, cpus=2) for n in range(8)})
    sweep(harness, 60, gpus=0)
    run_all(harness, sick=list(harness.totals)[1:])
    assert 1 <= len(harness.cordons()) <= 3


def test_quarantine_can_be_turned_off():
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    harness.send(events.LimitsChanged(Limits(quarantine_s=0)))
    parent = sweep(harness, 20)
    run_all(harness, sick="a")
    assert (parent.state, harness.cordons()) == ("succeeded", {})


def health(harness, name, **result):
    harness.offer()
    harness.update(
        harness.checks()[name], "failed" if "failure" in result else "finished", **result
    )


def test_the_health_script_cordons_a_host_until_it_passes_again():
    harness = CoreHarness({"a": 1}, health_script="/check", health_interval_s=300)
    health(harness, "a", health_problem="/data is not mounted")
    assert [(c.cause, c.reason) for c in harness.core.cordons()] == [
        ("health_script", "/data is not mounted")
    ]
    harness.wait(299)
    harness.offer()
    assert not harness.checks()
    harness.wait(1)
    health(harness, "a")
    assert harness.cordons() == harness.saved_cordons == {}


def test_the_health_script_runs_after_a_failure_and_never_lifts_an_admins_cordon():
    harness = CoreHarness({"a": 1}, health_script="/check")
    health(harness, "a")
    harness.end(harness.run(), "failed", rank_failed(0))
    harness.send(events.CordonChanged(Cordon(host="a", reason="fans")))
    for result in ({"health_problem": "hot"}, {}):
        harness.wait(10 if result else 300)
        health(harness, "a", **result)
        assert harness.cordons() == {("a", None): "admin"}


def test_a_health_script_that_cannot_run_cordons_nothing():
    harness = CoreHarness({"a": 1}, health_script="/chekc")
    health(harness, "a", failure=Failure(fault="cluster", message="no such file"))
    assert harness.cordons() == {}
    assert [each.health_script_problem for each in harness.core.hosts()] == ["no such file"]
