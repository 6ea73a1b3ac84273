from gangline.framework.core import events
from gangline.framework.core.actions import AskForStacks, DeliverStacks, KillTask
from gangline.protocol.executor_messages import Frame, RankStack, RankStatus, Stacks
from support.core_harness import CoreHarness, only, placed


def gang(**fields):
    harness = CoreHarness(dict.fromkeys("abcd", 1))
    job = harness.submit(3, **fields)
    harness.offer("a", "b", "c")
    for rank, task in enumerate(job.attempt.tasks):
        harness.update(task, "running", rank_statuses=(RankStatus(rank=rank),))
    return harness, job


def report(harness, job, *silences):
    """One heartbeat from each rank's host, except where its silence is None."""
    done = []
    for rank, (task, silent_s) in enumerate(zip(job.attempt.tasks, silences, strict=True)):
        if silent_s is not None:
            status = RankStatus(rank=rank, silent_s=silent_s)
            done += harness.send(events.UseSampled(task.id, (), (status,)))
    return done


def answer(harness, asks, *functions):
    done = []
    for rank, (ask, function) in enumerate(zip(asks, functions, strict=False)):
        stack = RankStack(rank=rank, frames=(Frame(function=function, file="train.py", line=4),))
        stacks = Stacks(task_id=ask.task.id, request_id=ask.request_id, ranks=(stack,))
        done += harness.send(events.StacksTaken(stacks))
    return done


def test_a_stalled_gang_keeps_its_stacks_and_retries_away_from_the_odd_rank():
    harness, job = gang(stall_timeout="1m", retries=1)
    odd_host = job.attempt.tasks[2].hostname
    harness.wait(60)
    asks = only(AskForStacks, report(harness, job, 60, 60, 60))
    assert len(only(KillTask, answer(harness, asks, "all_reduce", "all_reduce", "read_shard"))) == 3
    harness.end(job, "killed")
    assert job.timeline[-1].what == "retry 1 of 1 in 2s: stalled: no rank printed for 1m"
    assert "rank 2 is in read_shard (train.py:4)" in job.attempt.stacks.summary
    harness.wait(2)
    harness.offer()
    assert set(placed(job)) == set("abcd") - {odd_host}


def test_one_rank_that_prints_keeps_the_gang_alive():
    harness, job = gang(stall_timeout="1m")
    for seconds in range(30, 600, 30):
        harness.wait(30)
        assert not only(AskForStacks, report(harness, job, seconds, 30, seconds))


def test_nothing_is_stopped_without_a_timeout():
    harness, job = gang()
    harness.wait(86400)
    report(harness, job, 86400, 86400, None)
    assert not job.stopping


def test_a_print_while_the_stacks_are_taken_calls_the_stop_off():
    harness, job = gang(stall_timeout="1m")
    harness.wait(60)
    asks = only(AskForStacks, report(harness, job, 60, 60, 60))
    report(harness, job, 0, None, None)
    answer(harness, asks, "f", "f", "f")
    assert (len(asks), job.stopping) == (3, False)


def test_a_silent_executor_is_the_clusters_fault_and_not_a_stall():
    harness, job = gang(stall_timeout="1m")
    for seconds in (60, 120):
        assert not job.stopping
        harness.wait(60)
        assert not only(AskForStacks, report(harness, job, seconds, seconds, None))
    failure = job.attempt.failure
    assert failure.fault == "cluster"
    assert failure.message.endswith("its executor has sent nothing for 2m")


def test_stacks_are_delivered_without_a_host_that_does_not_answer():
    harness, job = gang()
    asks = only(AskForStacks, harness.send(events.StacksRequested(job.id, "mine")))
    answer(harness, asks, "f", "f")
    later = harness.wait(15)
    assert {ask.task.id for ask in only(AskForStacks, later)} == {asks[2].task.id}
    (delivered,) = only(DeliverStacks, later)
    assert "rank 2 did not answer" in delivered.stacks.summary
    assert not job.stopping


def test_an_executor_gets_time_to_be_heard_when_its_agent_returns():
    harness, job = gang(stall_timeout="1m")
    for status in ("unreachable", "running"):
        harness.wait(75)
        report(harness, job, 0, 0, None)
        harness.update(job.attempt.tasks[2], status)
    assert not job.stopping
