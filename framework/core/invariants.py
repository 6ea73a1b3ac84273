"""Recompute everything that the core keeps twice, and compare. Tests do so after every event."""

from collections import Counter

from gangline.framework.core.context import Context
from gangline.framework.core.placement.holds import Holds
from gangline.framework.core.queueing.queue import Queue
from gangline.framework.core.queueing.usage import Accounts
from gangline.framework.core.state.cluster import Cluster
from gangline.framework.core.state.host_index import GpuIndex
from gangline.framework.core.state.job_table import JobTable
from gangline.framework.core.state.jobs import Job
from gangline.framework.core.state.resources import NOTHING
from gangline.framework.core.state.settings import Limits


def check_invariants(
    context: Context, cluster: Cluster, queue: Queue, accounts: Accounts, holds: Holds
) -> None:
    """Raises AssertionError."""
    jobs = context.jobs
    gangs = [job for job in jobs.unfinished.values() if not job.sweep]
    launched = [job for job in gangs if job.state != "pending"]
    pending = [job for job in gangs if job.state == "pending"]
    _check_jobs(jobs, launched)
    _check_sweeps(jobs)
    _check_hosts(cluster, jobs)
    _check_indices(cluster)
    _check_accounts(accounts, launched, context.limits)
    _check_holds(holds)
    queue.check_invariants([j for j in pending if not j.gated and j.retry_at <= context.now])


def _check_jobs(jobs: JobTable, launched: list[Job]) -> None:
    assert not any(job.finished or job.ended_at is not None for job in jobs.unfinished.values())
    assert all(job.attempt.ended_at is None and job.attempt.live_tasks for job in launched)
    by_user = {(user, key) for user, own in jobs.by_user.items() for key in own}
    assert by_user == {(job.user, job.id) for job in jobs.unfinished.values()}
    assert jobs.launched == {j.id: j for j in jobs.unfinished.values() if j.state != "pending"}
    live = {task.id: (job, task) for job in launched for task in job.attempt.live_tasks}
    assert jobs.live_tasks == live
    preemptible = {job.id for job in launched if job.demand.preemptible and job.state == "running"}
    assert jobs.preemptible.keys() == preemptible


def _check_sweeps(jobs: JobTable) -> None:
    for job in jobs.unfinished.values():
        if job.sweep:
            members = [jobs.unfinished[key] for key in job.members if key in jobs.unfinished]
            under_way = sum(not member.gated for member in members)
            # Members arrive one event at a time, so a restored sweep may still lack some.
            assert job.sweep.under_way == under_way or job.id in jobs.restored
            assert under_way <= job.sweep.under_way <= (job.sweep.max_parallel or job.sweep.size)
            assert len(members) + sum(job.sweep.ended.values()) <= job.sweep.size


def _check_hosts(cluster: Cluster, jobs: JobTable) -> None:
    live = jobs.live_tasks.values()
    assert {task.host_id for _, task in live} <= cluster.hosts.keys()
    assert all(cluster.hosts.get(key) is host for key, host in cluster.unprobed.items())
    for host in cluster.hosts.values():
        assert host.tasks == {task.id: (job, task) for job, task in live if task.host_id == host.id}
        assert host.our_gpus == host.ours.gpus
        assert host.offered == sum(host.offers.values(), NOTHING)
        assert host.size.covers(host.offered)
        assert 0 <= host.expected_gpus <= host.size.gpus
        assert host.active or not host.offers


def _check_indices(cluster: Cluster) -> None:
    active = [host for host in cluster.hosts.values() if host.active]
    offering = [host for host in active if host.offers]
    _check_index(cluster.by_expected, {host.id: host.expected_gpus for host in active})
    _check_index(cluster.by_offered, {host.id: host.offered.gpus for host in offering})
    assert cluster.racks.keys() == {host.info.attributes.get("rack") for host in offering} - {None}
    for rack, index in cluster.racks.items():
        in_rack = (host for host in offering if host.info.attributes.get("rack") == rack)
        _check_index(index, {host.id: host.offered.gpus for host in in_rack})
    assert cluster.under_maintenance == {h.id: h for h in cluster.hosts.values() if h.maintenance}
    assert cluster.total_gpus == sum(host.size.gpus for host in active)
    kinds = {key: kind for kind, hosts in cluster.kinds.groups.items() for key in hosts}
    assert kinds == {host.id: host.kind for host in active}


def _check_index(index: GpuIndex, gpus_by_host: dict[str, int]) -> None:
    assert {key: gpus for gpus, hosts in index.groups.items() for key in hosts} == gpus_by_host
    assert index.gpus == sum(gpus_by_host.values())


def _check_accounts(accounts: Accounts, launched: list[Job], limits: Limits) -> None:
    gpus: Counter[str] = Counter()
    for job in launched:
        gpus[job.user] += job.attempt.gpus
    assert Counter({user: account.gpus for user, account in accounts.users.items()}) == gpus
    assert accounts.gpus == gpus.total()
    for name, team in accounts.teams.items():
        own = [job for job in launched if limits.team_of(job.user) == name]
        assert team.account.gpus == sum(job.attempt.gpus for job in own)
        fixed = sum(job.attempt.gpus for job in own if not job.demand.preemptible)
        assert team.unpreemptible_gpus == fixed


def _check_holds(holds: Holds) -> None:
    for host_id, held in holds.by_host.items():
        assert holds.by_job[held.job.id].by_host[host_id] is held
    for hold in holds.by_job.values():
        assert hold.by_host.keys() == {host.id for host, _ in hold.allocation}
        if not holds.backing_off(hold):
            assert all(holds.by_host[key] is each for key, each in hold.by_host.items())
