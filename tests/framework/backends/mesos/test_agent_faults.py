"""Agents and executors that die, hang or come back."""

import sys
from dataclasses import replace

import psutil
import pytest
from addict import Dict

from gangline.framework.backends.mesos.translate import parse_update
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support import master
from support.faults import QUICK_PINGS, agent_of, frozen, recorded, starts, two_agents
from support.installation import shell
from support.waiting import alive, until

pytestmark = pytest.mark.production


@pytest.mark.parametrize("executor_dies_too", [False, True])
def test_an_exit_while_the_agent_is_down_is_not_lost(site, tmp_path, executor_dies_too):
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(recorded(tmp_path, code=4))
        (pid,) = site.pids(job, 1)
        (agent := agent_of(cluster, site, job)).kill()
        executor = psutil.Process(pid).parent()
        (tmp_path / "go").touch()
        until(lambda: any(path.stat().st_size for path in agent.folder.rglob("result.json")))
        if executor_dies_too:
            executor.kill()
        agent.start()
        assert (site.reach(job, "failed").exit_code, starts(tmp_path)) == (4, ["1.0"])


def test_a_lost_agents_gang_requeues_whole_and_keeps_its_place(site, tmp_path):
    """volcano#5805"""
    with LocalCluster(
        tmp_path / "mesos", cpu_agents([1, 1, 1]), master_flags=QUICK_PINGS
    ) as cluster:
        site.serve_on(cluster, "--unreachable-grace", "1s")
        first = site.submit(recorded(tmp_path), gpus=2)
        stale = site.pids(first, 2)
        second = site.submit(["true"], gpus=2)
        with frozen(agent_of(cluster, site, first).process.pid):
            until(lambda: len(starts(tmp_path)) == 4)
            assert (alive(stale[0]), alive(stale[1])) == (True, False)
            assert site.api.status(second).state == "pending"
        until(lambda: not alive(stale[0]))
        (tmp_path / "go").touch()
        assert "unreachable" in site.reach(first, "succeeded").attempts[0].failure.message
        site.reach(second, "succeeded")


@pytest.mark.parametrize("no_requeue", [False, True])
def test_no_rank_outlives_a_killed_executor(site, tmp_path, no_requeue):
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2, no_requeue=no_requeue)
        pids = site.pids(job, 2)
        psutil.Process(pids[0]).parent().kill()
        until(lambda: site.api.status(job).attempts[0].ended_at)
        assert not any(map(alive, pids))
        (tmp_path / "go").touch()
        site.reach(job, "failed" if no_requeue else "succeeded")
        assert len(starts(tmp_path)) == (2 if no_requeue else 4)


def test_an_executor_that_never_registers_does_not_keep_its_gpus(site, tmp_path):
    """mesos/elasticsearch#575. A second Gangline is the other framework."""
    agents = cpu_agents([1, 1])
    agents[1] = replace(agents[1], executor_env={**agents[1].executor_env, "STUCK": "1"})
    script = f'[ "$STUCK" ] && exec sleep 600; exec {sys.executable} -P -m gangline.executor'
    (tmp_path / "executor.sh").write_text(script)
    with LocalCluster(tmp_path / "mesos", agents) as cluster, type(site)(tmp_path / "b") as other:
        flags = ("--executor-command", f"sh {tmp_path}/executor.sh", "--start-timeout", "8s")
        job = site.serve_on(cluster, *flags).submit(recorded(tmp_path), gpus=2)
        until(lambda: site.api.status(job).attempts)
        other.serve_on(cluster)
        assert other.finish(["echo"], gpus=2) == ["\n", "\n"]
        assert "did not start" in site.api.status(job).attempts[0].failure.message
        assert starts(tmp_path) == []


def test_a_time_limit_lets_a_job_checkpoint_and_a_retry_resume(site, tmp_path):
    script = """
        [ $GANGLINE_ATTEMPT = 2 ] && exec cat checkpoint
        trap 'echo saved > checkpoint; exit' TERM; while :; do sleep 0.05; done"""
    with two_agents(tmp_path) as cluster:
        site.serve_on(cluster)
        flags = ("--time-limit", "2s", "--retries", 1, "--output", "out/{job}.{rank}.log")
        assert "[0] saved" in site.run("run", *flags, "--", *shell(script)).stdout
        assert "reached its --time-limit of 2s" in site.run("status", 1).stdout
        assert (tmp_path / "out" / "1.0.log").read_text().endswith("saved\n")
        until(lambda: not master.live_tasks(cluster))
    assert "[0] saved" in site.run("logs", 1).stdout  # with the agents gone


def test_running_out_of_memory_is_the_jobs_own_failure():
    """Mesos's memory isolator ends a container with this reason, in a state like any failure's."""
    update = Dict(
        state="TASK_FAILED", reason="REASON_CONTAINER_LIMITATION_MEMORY", task_id={"value": "t"}
    )
    failure = parse_update(update).failure
    assert (failure.fault, "raise --memory-per-rank" in failure.message) == ("job", True)


def test_a_flood_of_binary_output_is_cut_in_the_middle(site, tmp_path):
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(
            shell("echo head; head -c 100M /dev/urandom; echo tail")
        )
        site.reach(job, "succeeded")
        printed = site.run("logs", job, text=False).stdout
    assert (printed[:9], printed[-5:]) == (b"[0] head\n", b"tail\n")
    assert b"of output cut here" in printed
    assert sum(path.stat().st_size for path in site.home.rglob("*.log")) <= 24 << 20
