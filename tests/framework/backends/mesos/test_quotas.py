"""Gangs under a role's quota, where Mesos cuts its offers down to what the quota has left."""

import contextlib

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support import master
from support.installation import Site, until_exists
from support.waiting import until

pytestmark = pytest.mark.production


def set_quota(cluster, role, **kinds):
    config = {
        kind: {name: {"value": value} for name, value in amounts.items()}
        for kind, amounts in kinds.items()
    }
    cluster.call("UPDATE_QUOTA", force=True, quota_configs=[{"role": role, **config}])


@contextlib.contextmanager
def serving(site, agents, owner="ml", **quota):
    with LocalCluster(site.folder / "mesos", agents) as cluster:
        set_quota(cluster, owner, **quota)
        site.serve_on(cluster, "--role", "ml")
        yield cluster


@pytest.mark.parametrize(
    ("owner", "quota"), [("ml", {"limits": {"gpus": 2}}), ("web", {"guarantees": {"gpus": 2}})]
)
def test_gpu_ids_that_come_whole_with_fewer_gpus(site, owner, quota):
    with serving(site, cpu_agents([4]), owner=owner, **quota):
        assert site.finish(["echo"]) == ["\n"]
        assert site.finish(["echo"], gpus=2) == ["\n"] * 2
        assert "quota" in site.reason(site.submit(["true"], gpus=3), "only 2 GPUs")
        assert site.finish(["echo"]) == ["\n"]
        assert site.api.cluster().hosts[0].problems == ()


@pytest.mark.parametrize(
    "limits",
    [{"cpus": 12}, {"gpus": 4}, {"mem": 8192}, {"cpus": 5, "gpus": 4, "mem": 5120}],
    ids=str,
)
def test_a_gang_starts_though_one_hosts_offer_uses_up_the_quota(site, limits):
    agents = [*cpu_agents([4, 4]), *[Agent(gpus=0)] * 3]
    with serving(site, agents, limits=limits) as cluster:
        for _ in range(2):
            job = site.submit(["echo"], gpus=4, hosts=2)
            assert len(site.reach(job, "succeeded").attempts) == 1
        site.reason(site.submit(["true"], gpus=8, hosts=2, cpus_per_rank=2), "quota")
        until(lambda: not master.offered_gpus(cluster))


def test_small_jobs_do_not_keep_a_gang_from_its_quota(site, tmp_path):
    with serving(site, cpu_agents([2, 2, 2]), limits={"gpus": 4}):
        first = site.submit(until_exists(tmp_path / "go"))
        site.reach(first, "running")
        gang = site.submit(["true"], gpus=4, priority=1)
        site.reason(gang, "quota")
        small = [site.submit(["true"]) for _ in range(3)]
        (tmp_path / "go").touch()
        began = [site.reach(job, "succeeded").started_at for job in (gang, *small)]
        assert began[0] == min(began)


def test_a_raised_quota_is_noticed(site):
    with serving(site, cpu_agents([2]), limits={"gpus": 1}) as cluster:
        site.reason(job := site.submit(["true"], gpus=2), "quota")
        set_quota(cluster, "ml", limits={"gpus": 2})
        site.reach(job, "succeeded")


def test_two_frameworks_share_a_roles_quota(site, tmp_path):
    with (
        serving(site, cpu_agents([2, 2]), limits={"gpus": 2}) as cluster,
        Site(tmp_path / "other").serve_on(cluster, "--role", "ml") as other,
    ):
        other.reach(other.submit(until_exists(tmp_path / "go")), "running")
        site.reason(gang := site.submit(["true"], gpus=2, hosts=2), "quota")
        (tmp_path / "go").touch()
        assert len(site.reach(gang, "succeeded").attempts) == 1
