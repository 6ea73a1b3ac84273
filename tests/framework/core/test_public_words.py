"""Whatever an executor says, and whichever release stored it, other users get only facts."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gangline.framework.core import events
from gangline.framework.services.job_views import present
from gangline.protocol.api_types import Cordon, Moment
from gangline.protocol.executor_messages import Failure
from support.core_harness import CoreHarness

# Pieces of the scheduler's own sentences, which a job's command may contain too.
PIECES = ["PRIVATE", "on a: ", ": ", "\n", "unreachable ", "; not requeued, as asked", "requeued: "]
FAILURES = st.builds(
    Failure,
    fault=st.sampled_from(["job", "cluster"]),
    message=st.lists(st.sampled_from(PIECES)).map(lambda parts: "".join(parts) + "PRIVATE"),
    rank=st.sampled_from([None, 0]),
    exit_code=st.sampled_from([None, 1, 126, 127, 137]),
    last_lines=st.just(("PRIVATE",)),
    could_not_start=st.booleans(),
)


def launched(harness, **fields):
    job = harness.submit(**fields)
    harness.offer()
    return job


@given(FAILURES, st.sampled_from([{}, {"retries": 1}, {"no_requeue": True}]), st.booleans())
def test_no_view_quotes_a_failure_while_the_job_stops_waits_or_has_ended(failure, fields, ran):
    harness = CoreHarness({"a": 1, "b": 1, "c": 1})
    job = launched(harness, gpus=2, **fields)
    if ran:
        harness.start(job)
    first, second = job.attempt.tasks
    for task, status in ((first, "failed"), (second, "killed")):
        harness.update(task, status, failure if task is first else None)
        assert "PRIVATE" in str(present(job, harness.core, sees_private=True))
        assert "PRIVATE" not in str(present(job, harness.core, sees_private=False))


@pytest.mark.parametrize(
    ("failure", "words"),
    [
        (Failure(fault="job", message="x", rank=1, exit_code=3), "rank 1 exited with code 3"),
        (Failure(fault="job", message="x", exit_code=127), "its program was not found"),
        (Failure(fault="job", message="the directory /x is missing"), "could not start"),
        (Failure(fault="cluster", message="unreachable for 2m"), "unreachable"),
        (Failure(fault="cluster", message="cannot unpack /x"), "a fault of the cluster"),
    ],
)
def test_other_users_learn_the_host_and_the_kind_of_failure(failure, words):
    harness = CoreHarness({"a": 1})
    job = launched(harness)
    harness.end(job, "failed", failure)
    view = present(job, None, sees_private=False)
    assert view.attempts[0].failure.message == f"on a: {words}"
    assert view.reason.removeprefix("requeued: ") == f"on a: {words}"


def test_a_stored_moment_that_matches_no_attempt_is_cut_short():
    job = CoreHarness({"a": 1}).submit()
    old = replace(job, timeline=[Moment(1, "gave up after 20 requeues; on a: /PRIVATE: gone")])
    assert present(old, None, False).reason == "gave up after 20 requeues; on a: failed"


def test_a_quarantine_that_an_earlier_release_stored_loses_its_quotation():
    harness = CoreHarness({"a": 1})
    public = "jobs 1, 2 and 3 failed here, and the same work went well elsewhere"
    cordon = Cordon(host="a", reason=f"{public}: /PRIVATE is missing", cause="quarantine")
    harness.send(events.CordonChanged(cordon, restored=True))
    assert [each.reason for each in harness.core.cordons()] == [public]


def test_an_older_executor_does_not_give_away_the_script_that_filled_a_gpu():
    harness = CoreHarness({"a": 1})
    job = launched(harness)
    who = "process 7 (PRIVATE (1), 2.py, alice) and 2 more use 15 GiB"
    failure = Failure(fault="cluster", message=f"cannot use a0: {who}", filled_devices={"a0": who})
    harness.end(job, "failed", failure)
    assert [each.reason for each in harness.core.cordons()] == [
        "process 7 (alice) and 2 more use 15 GiB"
    ]
    assert "PRIVATE" not in str(present(job, harness.core, sees_private=True))
