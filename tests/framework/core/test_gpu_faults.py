"""Broken and filled GPUs are taken out of service, and no job can take out the cluster."""

import pytest

from gangline.discovery import Device, Inventory
from gangline.framework.core import events
from gangline.framework.core.actions import Warn
from gangline.protocol.executor_messages import DeviceUse, Failure
from support.core_harness import CoreHarness, only


def inventory(name, gpus):
    ids = (f"{name}{n}" for n in range(gpus))
    return Inventory(tuple(Device(id=key, name="", vendor="NVIDIA", type="gpu") for key in ids))


def cluster(**hosts):
    harness = CoreHarness(hosts)
    for name, gpus in hosts.items():
        harness.send(events.InventoryKnown(name, inventory(name, gpus)))
    return harness


def raise_xid(harness, job, xid):
    harness.wait(1)
    for task in harness.start(job).attempt.tasks:
        use = tuple(DeviceUse(device_id=key, rank=0, xids=(xid,)) for key in task.device_ids)
        failure = Failure(fault="cluster", message=f"Xid {xid}", broken_devices=task.device_ids)
        for status in ("running", "failed"):
            harness.update(task, status, failure, use=use)
    harness.wait(1)


def test_a_job_whose_xid_follows_it_fails_and_its_cordons_are_lifted():
    harness = cluster(a=4)
    job = harness.submit()
    for cordons in (1, 1, 0):
        harness.offer()
        raise_xid(harness, job, 109)
        assert len(harness.cordons()) == cordons
    assert job.state == "failed"
    assert "the job is at fault" in job.timeline[-1].what


def test_a_sweep_that_raises_xids_never_has_more_than_a_third_of_the_gpus_cordoned():
    harness = cluster(a=4, b=4, c=4)
    parent = harness.submit(command=["{n}"], sweep={"n": ",".join(map(str, range(30)))})
    while not parent.finished:
        harness.offer()
        for job in [job for job in harness.jobs.values() if job.state == "starting"]:
            raise_xid(harness, job, 109)
            assert len(harness.cordons()) <= 4
    assert (parent.sweep.ended, harness.cordons()) == ({"failed": 30}, {})


def test_faults_far_apart_are_not_held_against_a_long_job():
    harness = cluster(a=8, b=8)
    job = harness.submit()
    for _ in range(4):
        harness.offer()
        raise_xid(harness, job, 109)
        harness.wait(2400)
    assert (job.state, len(harness.cordons())) == ("pending", 4)


@pytest.mark.parametrize(("xid", "others_succeed"), [(48, False), (109, True)])
def test_gpus_that_really_break_under_a_sweep_stay_cordoned(xid, others_succeed):
    harness = cluster(a=8, b=8)
    parent = harness.submit(command=["{n}"], sweep={"n": "1,2,3,4,5,6,7,8"}, max_parallel=2)
    for _ in range(4):
        harness.offer()
        unlucky, *others = [job for job in harness.jobs.values() if job.state == "starting"]
        raise_xid(harness, unlucky, xid)
        for job in others if others_succeed else ():
            harness.end(job)
    assert (len(harness.cordons()), parent.sweep.ended.get("failed")) == (4, None)


def test_gpus_that_fell_off_the_bus_are_cordoned_however_many():
    harness = cluster(a=4)
    job = harness.submit(4)
    harness.offer()
    raise_xid(harness, job, 79)
    assert list(harness.cordons().values()) == ["gpu_fault"] * 4


def test_a_filled_gpu_costs_a_job_nothing_and_returns_once_a_probe_finds_it_empty():
    harness = cluster(a=1)
    filled = {"a0": "process 7 (python, alice) uses 15 GiB"}
    job = harness.submit()
    for _ in range(25):  # more often than a job is requeued for faults of the cluster
        harness.offer()
        harness.end(job, "failed", Failure(fault="cluster", message="full", filled_devices=filled))
        assert "process 7 (alice)" in harness.why(job) or job.retry_at > harness.now
        for found in (filled, {}):
            assert harness.cordons() == {("a", "a0"): "other_process"}
            harness.offer()
            (probe,) = harness.live.values()
            harness.update(probe, "finished", inventory=inventory("a", 1), filled_devices=found)
            harness.wait(300)
    assert job.retry_at - job.attempt.ended_at == 300
    harness.offer()
    harness.end(harness.start(job))
    assert (job.state, harness.saved_cordons) == ("succeeded", {})


def test_past_the_bound_a_gpu_is_cordoned_once_it_fails_a_second_user():
    harness = cluster(a=2)
    for user, cordons in (("u1", 1), ("u1", 1), ("u1", 1), ("u2", 2)):
        job = harness.submit(user=user)
        harness.offer()
        raise_xid(harness, job, 48)
        harness.cancel(job)
        assert len(harness.cordons()) == cordons
    assert len(only(Warn, harness.log)) == 1
