from prometheus_client.parser import text_string_to_metric_families

from gangline.localcluster.cluster import Agent, LocalCluster
from support.gpus import Machine, nvidia
from support.installation import until_exists
from support.waiting import until


def scrape(site):
    families = text_string_to_metric_families(site.api.connection.send("GET", "/metrics").decode())
    return {
        (sample.name.removeprefix("gangline_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_follow_a_gang_that_holds_and_then_runs(site, drivers, tmp_path):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(n, busy_percent=80) for n in (1, 2, 3)])
    with LocalCluster(tmp_path / "mesos", [Agent(gpus=3, executor_env=machine.env)]) as cluster:
        blocker = site.serve_on(cluster).submit(until_exists(tmp_path / "go"))
        site.reach(blocker, "running")
        gang = site.submit(["true"], gpus=3)
        site.reason(gang, "holding 2")
        busy = until(lambda: {k: v for k, v in scrape(site).items() if k[0] == "device_busy_ratio"})
        ((key, ratio),) = busy.items()
        assert (ratio, {"gpu-1", machine.ids[0], str(blocker)} <= set(key)) == (0.8, True)
        during = scrape(site)
        (tmp_path / "go").touch()
        site.reach(gang, "succeeded")
        after = scrape(site)
    assert [during["gpus", state] for state in ("running", "held", "idle")] == [1, 2, 0]
    assert (during["jobs", "pending"], during["jobs", "running"], during["connected",]) == (1, 1, 1)
    assert after["gpu_seconds_total", "held"] > during["gpu_seconds_total", "held"] > 0
    assert (after["gpus", "idle"], after["jobs_ended_total", "succeeded"]) == (3, 2)
    assert after["wait_seconds_count",] == after["launch_latency_seconds_count",] == 2
    assert not [key for key in after if key[0].startswith("device")]
