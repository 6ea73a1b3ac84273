from gangline.framework.core import events
from gangline.framework.core.state.jobs import Job
from gangline.protocol import codec
from support.core_harness import Bench, rank_failed

SWEEP = {"command": ["echo", "{n}"], "sweep": {"n": "1,2,3"}}


def states(*jobs):
    return [job.state for job in jobs]


def members(bench, sweep):
    return [bench.jobs[key] for key in sweep.members]


def test_a_job_waits_for_all_that_it_comes_after_and_holds_nothing():
    bench = Bench({"a": 4})
    first, second = bench.run(), bench.run()
    last = bench.submit(after=[first.id, second.id])
    bench.end(first)
    bench.offer()
    assert (last.state, bench.held, bench.why(last)) == (
        "pending",
        {},
        "waits for job 2 to succeed",
    )
    bench.wait(10 * 86400)
    bench.end(second)
    bench.offer()
    assert (last.state, last.waited_s(bench.now)) == ("starting", 0)


def test_a_failure_cancels_a_whole_chain_however_long():
    bench = Bench({"a": 1})
    chain = [bench.run()]
    for _ in range(2000):
        chain.append(bench.submit(after=chain[-1].id))
    bench.end(chain[0], "failed", rank_failed(0))
    assert set(states(*chain[1:])) == {"cancelled"}
    assert chain[1].timeline[-1].what == "not started, as job 1 failed"


def test_coming_after_a_job_that_has_already_ended():
    bench = Bench({"a": 2})
    good, bad = bench.run(), bench.run()
    bench.end(good)
    bench.end(bad, "failed", rank_failed(0))
    jobs = [bench.submit(after=after) for after in ([1], [1, 2], [2, 1])]
    sweep = bench.submit(after=2, **SWEEP)
    bench.offer()
    assert states(*jobs) == ["starting", "cancelled", "cancelled"]
    assert set(states(sweep, *members(bench, sweep))) == {"cancelled"}


def test_a_failed_member_frees_its_turn_and_leaves_the_others_running():
    bench = Bench({"a": 8})
    sweep = bench.submit(max_parallel=2, **SWEEP)
    dependent = bench.submit(after=sweep.id)
    one, two, three = members(bench, sweep)
    bench.offer()
    assert states(sweep, one, two, three) == ["running", "starting", "starting", "pending"]
    bench.end(one, "failed", rank_failed(0))
    bench.offer()
    assert states(two, three, dependent) == ["starting", "starting", "pending"]
    bench.end(two)
    bench.end(three)
    assert states(sweep, dependent) == ["failed", "cancelled"]
    assert sweep.timeline[-1].what == "3 members: 2 succeeded, 1 failed"


def test_a_sweep_ends_only_when_its_cancelled_members_are_gone():
    bench = Bench({"a": 8})
    sweep = bench.submit(max_parallel=1, **SWEEP)
    bench.offer()
    bench.cancel(sweep)
    one, two, three = members(bench, sweep)
    assert states(sweep, two, three) == ["running", "cancelled", "cancelled"]
    bench.end(one, "killed")
    assert (sweep.state, bench.core.jobs) == ("cancelled", {})


def test_a_retry_by_hand_has_its_retries_anew_and_keeps_to_the_limit():
    bench = Bench({"a": 8})
    sweep = bench.submit(max_parallel=1, retries=1, **SWEEP)
    one, two, _ = members(bench, sweep)
    for _ in range(2):
        bench.offer()
        bench.end(one, "failed", rank_failed(0))
        bench.wait(10)
    bench.offer()
    bench.send(events.RetryRequested(sweep, [one]))
    bench.offer()
    assert states(one, two) == ["pending", "starting"]
    bench.end(two)
    bench.offer()
    bench.end(one, "failed", rank_failed(0))
    assert (one.state, len(one.attempts)) == ("pending", 3)


def test_a_restart_keeps_gates_and_limits():
    before = Bench({"a": 8})
    sweep = before.submit(max_parallel=1, **SWEEP)
    before.submit(after=sweep.id)
    bench = Bench({"a": 8})
    jobs = [codec.decode(codec.encode(job), Job) for job in before.jobs.values()]
    for job in jobs:
        bench.send(events.JobSubmitted(job, restored=True))
    bench.send(events.Reconciled())
    for place in range(1, 5):
        bench.offer()
        assert [job for job in jobs if job.state == "starting"] == [jobs[place]]
        bench.end(jobs[place])
    assert set(states(*jobs)) == {"succeeded"}


def test_a_change_to_a_sweep_reaches_its_members_and_opens_no_gate():
    bench = Bench({"a": 8})
    sweep = bench.submit(max_parallel=1, **SWEEP)
    bench.offer()
    bench.send(events.JobChanged(sweep.id, priority=-3, time_limit_s=60))
    bench.offer()
    assert {(job.priority, job.demand.time_limit_s) for job in bench.jobs.values()} == {(-3, 60)}
    assert states(*members(bench, sweep)) == ["starting", "pending", "pending"]
