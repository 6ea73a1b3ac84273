from gangline.framework.core import events
from gangline.framework.core.state.jobs import Job
from gangline.protocol import codec
from support.core_harness import CoreHarness, rank_failed

SWEEP = {"command": ["echo", "{n}"], "sweep": {"n": "1,2,3"}}


def states(*jobs):
    return [job.state for job in jobs]


def members(harness, sweep):
    return [harness.jobs[key] for key in sweep.members]


def test_a_job_waits_for_all_that_it_comes_after_and_holds_nothing():
    harness = CoreHarness({"a": 4})
    first, second = harness.run(), harness.run()
    last = harness.submit(after=[first.id, second.id])
    harness.end(first)
    harness.offer()
    assert (last.state, harness.held, harness.why(last)) == (
        "pending",
        {},
        "waits for job 2 to succeed",
    )
    harness.wait(10 * 86400)
    harness.end(second)
    harness.offer()
    assert (last.state, last.waited_s(harness.now)) == ("starting", 0)


def test_a_failure_cancels_a_whole_chain_however_long():
    harness = CoreHarness({"a": 1})
    chain = [harness.run()]
    for _ in range(2000):
        chain.append(harness.submit(after=chain[-1].id))
    harness.end(chain[0], "failed", rank_failed(0))
    assert set(states(*chain[1:])) == {"cancelled"}
    assert chain[1].timeline[-1].what == "not started, as job 1 failed"


def test_coming_after_a_job_that_has_already_ended():
    harness = CoreHarness({"a": 2})
    good, bad = harness.run(), harness.run()
    harness.end(good)
    harness.end(bad, "failed", rank_failed(0))
    jobs = [harness.submit(after=after) for after in ([1], [1, 2], [2, 1])]
    sweep = harness.submit(after=2, **SWEEP)
    harness.offer()
    assert states(*jobs) == ["starting", "cancelled", "cancelled"]
    assert set(states(sweep, *members(harness, sweep))) == {"cancelled"}


def test_a_failed_member_frees_its_turn_and_leaves_the_others_running():
    harness = CoreHarness({"a": 8})
    sweep = harness.submit(max_parallel=2, **SWEEP)
    dependent = harness.submit(after=sweep.id)
    one, two, three = members(harness, sweep)
    harness.offer()
    assert states(sweep, one, two, three) == ["running", "starting", "starting", "pending"]
    harness.end(one, "failed", rank_failed(0))
    harness.offer()
    assert states(two, three, dependent) == ["starting", "starting", "pending"]
    harness.end(two)
    harness.end(three)
    assert states(sweep, dependent) == ["failed", "cancelled"]
    assert sweep.timeline[-1].what == "3 members: 2 succeeded, 1 failed"


def test_a_sweep_ends_only_when_its_cancelled_members_are_gone():
    harness = CoreHarness({"a": 8})
    sweep = harness.submit(max_parallel=1, **SWEEP)
    harness.offer()
    harness.cancel(sweep)
    one, two, three = members(harness, sweep)
    assert states(sweep, two, three) == ["running", "cancelled", "cancelled"]
    harness.end(one, "killed")
    assert (sweep.state, len(harness.core.unfinished_jobs())) == ("cancelled", 0)


def test_a_retry_by_hand_has_its_retries_anew_and_keeps_to_the_limit():
    harness = CoreHarness({"a": 8})
    sweep = harness.submit(max_parallel=1, retries=1, **SWEEP)
    one, two, _ = members(harness, sweep)
    for _ in range(2):
        harness.offer()
        harness.end(one, "failed", rank_failed(0))
        harness.wait(10)
    harness.offer()
    harness.send(events.RetryRequested(sweep, [one]))
    harness.offer()
    assert states(one, two) == ["pending", "starting"]
    harness.end(two)
    harness.offer()
    harness.end(one, "failed", rank_failed(0))
    assert (one.state, len(one.attempts)) == ("pending", 3)


def test_a_restart_keeps_gates_and_limits():
    before = CoreHarness({"a": 8})
    sweep = before.submit(max_parallel=1, **SWEEP)
    before.submit(after=sweep.id)
    harness = CoreHarness({"a": 8})
    jobs = [codec.decode(codec.encode(job), Job) for job in before.jobs.values()]
    for job in jobs:
        harness.send(events.JobSubmitted(job, restored=True))
    harness.send(events.Reconciled())
    for place in range(1, 5):
        harness.offer()
        assert [job for job in jobs if job.state == "starting"] == [jobs[place]]
        harness.end(jobs[place])
    assert set(states(*jobs)) == {"succeeded"}


def test_a_change_to_a_sweep_and_its_members_opens_no_gate():
    harness = CoreHarness({"a": 8})
    sweep = harness.submit(max_parallel=1, **SWEEP)
    harness.offer()
    for job_id in (sweep.id, *sweep.members):
        harness.send(events.JobChanged(job_id, priority=-3, time_limit_s=60))
    harness.offer()
    assert {(job.priority, job.demand.time_limit_s) for job in harness.jobs.values()} == {(-3, 60)}
    assert states(*members(harness, sweep)) == ["starting", "pending", "pending"]
