"""A host that is sick costs jobs nothing, and a job that is broken costs the cluster nothing."""

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.faults import SharedFolder, hosts_tried
from support.installation import shell, until_exists
from support.waiting import until

pytestmark = pytest.mark.production


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path / "mesos", cpu_agents([1, 1, 1])) as cluster:
        yield cluster


def quarantine_metrics(site):
    lines = site.api.connection.send("GET", "/metrics").decode().splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return [name for name, _, value in samples if "quarantine" in name and float(value)]


def test_a_host_without_the_shared_folder_fails_no_job_and_is_quarantined(cluster, site, tmp_path):
    shared = SharedFolder(cluster, tmp_path)
    site.set_limits(quarantine_time="15s").serve_on(cluster)
    site.finish(["true"], gpus=3, directory=shared.path)
    shared.unmount(cluster.agents[1])
    # Members keep the good hosts busy, so the others can only go to the bad one.
    script = "until [ -e go ]; do sleep 0.1; done; echo {n} >> done"
    sweep = site.submit(shell(script), sweep={"n": list(range(30))}, directory=shared.path)
    members = site.api.status(sweep).members
    until(lambda: sum(bool(site.api.status(job).attempts) for job in members) >= 5)
    (tmp_path / "go").touch()

    def cordons():
        assert not site.api.jobs(state="failed").jobs
        return site.api.cluster().cordons

    (cordon,) = until(cordons)
    assert (cordon.host, cordon.device, cordon.cause) == ("gpu-2", None, "quarantine")
    assert cordon.reason.endswith("went well elsewhere (could not start)")
    assert quarantine_metrics(site)
    shown = " ".join(site.run("devices", "--cluster").stdout.split())
    assert ("quarantine" in shown, cordon.reason in shown) == (True, True)
    site.reach(sweep, "succeeded")
    assert sorted(map(int, (tmp_path / "done").read_text().split())) == list(range(30))

    shared.mount(cluster.agents[1])
    whole = site.reach(site.submit(["true"], gpus=3, directory=shared.path), "succeeded")
    assert (len(whole.attempts), site.api.cluster().cordons) == (1, ())


def test_a_mistyped_program_fails_within_seconds_and_blames_no_host(cluster, site):
    def fails_soon():
        job = site.reach(site.submit(["pyhton", "train.py"]), "failed", timeout_s=30)
        assert job.reason.endswith("pyhton: command not found, or not executable")
        assert job.exit_code == 127

    site.serve_on(cluster).finish(["true"], gpus=3)
    fails_soon()
    site.pids(site.submit(until_exists("/never"), gpus=2), 2)
    for _ in range(3):  # All on the one free host, and as many as would get it quarantined.
        fails_soon()
    assert site.finish(["echo"]) == ["\n"]
    assert site.api.cluster().cordons == ()


def test_a_retry_leaves_the_host_of_the_rank_that_failed_first(cluster, site):
    site.serve_on(cluster).finish(["true"], gpus=3)
    script = "[ $GANGLINE_ATTEMPT = 2 ] && exit; [ $RANK = $0 ] && exit 1; exec sleep 600"
    for rank in (0, 1):
        job = site.submit([*shell(script), str(rank)], gpus=2, retries=1)
        first, second = hosts_tried(site.reach(job, "succeeded"))
        assert first[rank] not in second
