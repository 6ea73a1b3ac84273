"""Which hosts get jobs with images, and what a pull does to deadlines."""

from gangline.framework.core import actions, events
from gangline.protocol.executor_messages import Failure
from support.core_harness import HOST_FAILED, CoreHarness, only, placed

IMAGE = {"image": "a", "image_digest": f"sha256:{'a' * 64}"}
NO_APPTAINER = Failure(fault="cluster", message="Apptainer is missing")


def answer_checks(cluster, unable=()):
    cluster.offer()
    checks = cluster.checks()
    for name, task in checks.items():
        cluster.update(task, *(("failed", NO_APPTAINER) if name in unable else ("finished",)))
    cluster.offer()
    return sorted(checks)


def test_hosts_are_checked_only_once_a_job_with_an_image_waits():
    cluster = CoreHarness({"a": 2, "b": 2})
    cluster.end(cluster.run(4))
    assert cluster.checks() == {}
    job = cluster.submit(2, **IMAGE)
    cluster.offer()
    assert job.state == "pending"
    assert "not yet known to be able to run images" in cluster.refusals(job)["a"]
    assert answer_checks(cluster, unable=["a"]) == ["a", "b"]
    assert placed(job) == {"b": 2}
    assert placed(cluster.run(2)) == {"a": 2}


def test_a_host_that_lacked_apptainer_is_checked_again():
    cluster = CoreHarness({"a": 2, "b": 2})
    job = cluster.submit(4, **IMAGE)
    answer_checks(cluster, unable=["a"])
    assert cluster.why(job).endswith("only 2 GPUs; a cannot run images: Apptainer is missing")
    assert cluster.held == {}
    assert only(actions.Revive, cluster.wait(5))
    assert answer_checks(cluster) == ["a"]
    assert placed(job) == {"a": 2, "b": 2}


def test_a_host_where_a_launch_failed_is_checked_before_the_next():
    cluster = CoreHarness({"a": 1})
    job = cluster.submit(**IMAGE)
    answer_checks(cluster)
    cluster.end(job, "failed", HOST_FAILED)
    cluster.wait(3)
    assert answer_checks(cluster, unable=["a"]) == ["a"]
    assert (len(job.attempts), "a cannot run images" in cluster.why(job)) == (1, True)


def test_no_job_is_preempted_for_a_host_that_may_not_run_images():
    cluster = CoreHarness({"a": 1})
    victim = cluster.run(preemptible=True, priority=-1, cpus_per_rank=1, memory_per_rank="1G")
    cluster.wait(600)
    cluster.submit(**IMAGE)
    answer_checks(cluster, unable=["a"])
    assert not victim.stopping
    cluster.wait(5)
    answer_checks(cluster)
    assert victim.stopping


def test_a_host_too_full_for_a_check_is_preempted_on_all_the_same():
    cluster = CoreHarness({"a": 1})
    victim = cluster.run(preemptible=True, priority=-1, cpus_per_rank=63.8)
    cluster.wait(600)
    cluster.submit(**IMAGE)
    assert answer_checks(cluster) == []
    cluster.wait(31)
    assert victim.stopping


def test_between_equal_hosts_one_with_the_users_image_is_preferred():
    hosts = dict.fromkeys("abcdef", 2)
    for racks in ({}, {name: {"rack": str(n // 2)} for n, name in enumerate(hosts)}):
        cluster = CoreHarness(hosts, attributes=racks)
        first = cluster.submit(4, require=["host=c,d"], **IMAGE)
        answer_checks(cluster)
        cluster.end(cluster.start(first))
        for gpus, fields, expected in (
            (4, IMAGE, "cd"),
            (2, IMAGE, "c"),
            (2, IMAGE | {"user": "u2"}, "a"),
        ):
            job = cluster.run(gpus, **fields)
            assert "".join(sorted(placed(job))) in (expected, expected.replace("c", "d"))
            cluster.end(job)
        assert set(placed(cluster.run(1, require=["host=f"]))) == {"f"}
        assert placed(cluster.run(1, **IMAGE)) == {"f": 1}  # It leaves whole hosts free.


def test_the_start_timeout_and_the_time_limit_wait_for_a_pull():
    cluster = CoreHarness({"a": 1, "b": 1})
    job = cluster.submit(2, time_limit="5m", **IMAGE)
    answer_checks(cluster)
    fast, slow = job.attempt.tasks
    cluster.update(fast, "ready")
    for _ in range(20):
        cluster.wait(60)
        cluster.send(events.PullReported(slow.id, "downloaded 1 GiB of 9 GiB"))
    cluster.step_clock(3600)
    cluster.wait(119)
    cluster.start(job)
    cluster.wait(299)
    assert not job.stopping

    cluster.end(job)
    silent = cluster.submit(**IMAGE)
    cluster.offer()
    cluster.send(events.PullReported(silent.attempt.tasks[0].id, "starting"))
    cluster.wait(121)
    assert "did not start the ranks within 2m" in silent.attempt.failure.message
