"""Nothing that happens to the scheduler or its store disturbs a gang."""

import contextlib
import shutil
import sqlite3

import pytest

from gangline.errors import UnavailableError
from gangline.framework.store import migrations
from support import master
from support.disks import fill_disk, small_disk
from support.faults import frozen, recorded, starts, two_agents
from support.stores import select
from support.waiting import alive, until

pytestmark = pytest.mark.production


@pytest.fixture
def cluster(tmp_path):
    with two_agents(tmp_path) as cluster:
        yield cluster


def framework_id(cluster):
    return master.framework(cluster)["framework_info"]["id"]["value"]


@pytest.mark.parametrize("kill", [True, False])
def test_a_restarted_scheduler_adopts_its_gang_and_keeps_its_queue(cluster, site, tmp_path, kill):
    running = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
    pids, before = site.pids(running, 2), framework_id(cluster)
    queued = site.submit(["echo", "next"])
    site.stop(kill)
    site.serve().reason(queued, f"job {running}")
    assert (all(map(alive, pids)), framework_id(cluster)) == (True, before)
    (tmp_path / "go").touch()
    site.reach(queued, "succeeded")
    assert (site.reach(running, "succeeded").exit_code, starts(tmp_path)) == (0, ["1.0", "1.1"])


def test_a_job_that_ended_meanwhile_has_its_true_result(cluster, site, tmp_path):
    job = site.serve_on(cluster).submit(recorded(tmp_path, code=9), gpus=2)
    pids = site.pids(job, 2)
    with site.start("logs", "--follow", job) as following:
        first_line = following.stdout.readline()
        site.stop(kill=True)
        (tmp_path / "go").touch()
        until(lambda: not any(map(alive, pids)))
        assert site.serve().reach(job, "failed").exit_code == 9
        assert (first_line + following.stdout.read()).count("started") == 2
        assert following.wait(60) == 0
    assert starts(tmp_path) == ["1.0", "1.1"]


def test_a_scheduler_killed_at_the_barrier(cluster, site, tmp_path):
    site.serve_on(cluster).finish(["true"], gpus=2)
    blocker = site.submit(["sleep", "600"])
    busy = site.reach(blocker, "running").attempts[0].hosts[0].host
    job = site.submit(recorded(tmp_path), gpus=2)
    site.reason(job, "holding")
    with frozen(next(a for a in cluster.agents if a.folder.name != busy).process.pid):
        site.api.cancel(blocker)
        until(lambda: "TASK_STARTING" in [task["state"] for task in master.live_tasks(cluster)])
        site.stop(kill=True)
    assert starts(tmp_path) == []
    (tmp_path / "go").touch()
    assert len(site.serve().reach(job, "succeeded").attempts) == 1
    assert starts(tmp_path) == [f"{job}.0", f"{job}.1"]


DIE_AFTER_ONE_ACCEPT = """
import os, sys
if "serve" in sys.argv:
    from gangline.framework.backends.mesos.calls import Calls
    accept = Calls._accept
    def accept_and_die(self, offer_ids, requests):
        accept(self, offer_ids, requests)
        if not requests[0].task.id.startswith("probe."):
            os._exit(9)
    Calls._accept = accept_and_die
"""


def test_a_scheduler_killed_between_two_accepts(cluster, site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DIE_AFTER_ONE_ACCEPT)
    site.env["PYTHONPATH"] = str(tmp_path)
    job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
    assert site.server.wait(60) == 9
    del site.env["PYTHONPATH"]
    (tmp_path / "go").touch()
    assert len(site.serve().reach(job, "succeeded").attempts) == 2
    assert starts(tmp_path) == ["1.0", "1.1"]


def test_after_a_restored_backup_unknown_tasks_are_reported_and_left(cluster, site, tmp_path):
    """toil#2027 too: the unknown task's updates arrive while jobs are being submitted."""
    site.serve_on(cluster).finish(["true"], gpus=2)
    site.run("cordon", "gpu-1")
    job = site.submit(recorded(tmp_path), gpus=2)
    site.stop()
    shutil.copy(site.home / "jobs.db", tmp_path / "backup")
    site.serve().run("uncordon", "gpu-1")
    pids = site.pids(job, 2)
    site.stop()
    shutil.copy(tmp_path / "backup", site.home / "jobs.db")

    later = [site.serve().submit(["true"]), site.submit(["true"])]
    assert "not started again" in site.reach(job, "failed").reason
    strays = [line.split()[0] for line in site.run("strays").stdout.splitlines()[1:]]
    assert (len(strays), all(map(alive, pids))) == (2, True)
    for task in strays:
        site.run("strays", "--kill", task)
    assert [site.reach(each, "succeeded").exit_code for each in later] == [0, 0]
    assert len(starts(tmp_path)) == 2


@pytest.mark.parametrize("how", ["away too long", "torn down"])
def test_a_removed_framework_registers_afresh_and_requeues(cluster, site, tmp_path, how):
    job = site.serve_on(cluster, "--failover-timeout", "1s").submit(recorded(tmp_path), gpus=2)
    pids, before = site.pids(job, 2), framework_id(cluster)
    if how == "torn down":
        cluster.call("TEARDOWN", framework_id={"value": before})
    else:
        site.stop(kill=True)
    until(lambda: not any(map(alive, pids)))
    (tmp_path / "go").touch()
    (site if site.server else site.serve()).reach(job, "succeeded")
    assert framework_id(cluster) != before
    assert site.server_log.read_text().count("registering afresh") == 1


def test_a_second_scheduler_on_one_state_folder_refuses_to_start(cluster, site):
    site.serve_on(cluster)
    second = site.run("serve", "--port", 0, "--master", cluster.address, code=1)
    assert "already using" in second.stderr
    assert site.finish(["echo"]) == ["\n"]


def test_an_upgrade_backs_the_store_up_and_lets_running_gangs_finish(cluster, site, tmp_path):
    job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
    site.pids(job, 2)
    site.stop()
    (tmp_path / "sitecustomize.py").write_text(
        "from gangline.framework.store import migrations\n"
        "migrations.MIGRATIONS += ('ALTER TABLE jobs ADD COLUMN new;',)"
    )
    site.env["PYTHONPATH"] = str(tmp_path)
    site.serve()
    (tmp_path / "go").touch()
    assert len(site.reach(job, "succeeded").attempts) == 1
    backup = site.home / f"jobs.db.v{len(migrations.MIGRATIONS)}.backup"
    with contextlib.closing(sqlite3.connect(backup)) as db:
        assert db.execute("SELECT id FROM jobs").fetchall() == [(job,)]


def test_a_damaged_store_is_refused_untouched_while_gangs_go_on(cluster, site, tmp_path):
    job = site.serve_on(cluster).submit(recorded(tmp_path), gpus=2)
    pids = site.pids(job, 2)
    site.stop()
    store = site.home / "jobs.db"
    good = store.read_bytes()
    for damaged in (b"", b"junk" * 999, good[:8192] + b"\xff" * (len(good) - 8192)):
        store.write_bytes(damaged)
        refusal = site.run("serve", "--port", 0, "--master", cluster.address, code=1)
        assert ("is damaged" in refusal.stderr, store.read_bytes()) == (True, damaged)
    assert all(map(alive, pids))
    store.write_bytes(good)
    (tmp_path / "go").touch()
    assert len(site.serve().reach(job, "succeeded").attempts) == 1


@pytest.mark.root
def test_a_full_disk_refuses_submits_and_saves_results_and_cancels(cluster, site, tmp_path):
    with small_disk(site.home, mib=8):
        job = site.serve_on(cluster).submit(recorded(tmp_path, code=5), gpus=2)
        waiting = site.submit(["true"], gpus=64)
        site.pids(job, 2)
        site.reach(job, "running")
        filler = fill_disk(site.home)
        with pytest.raises(UnavailableError, match="disk is full"):
            site.submit(["true"])
        site.api.cancel(waiting)
        (tmp_path / "go").touch()
        saved = "SELECT state FROM jobs ORDER BY id"
        until(lambda: select(site.home / "jobs.db", saved) == [("failed",), ("cancelled",)])
        assert site.api.status(job).exit_code == 5
        filler.unlink()
        assert site.finish(["echo"]) == ["\n"]
        assert [each.id for each in site.api.jobs().jobs] == [1, 2, 3]


def test_a_store_that_cannot_be_written_loses_no_result(cluster, site, tmp_path):
    job = site.serve_on(cluster).submit(recorded(tmp_path, code=5), gpus=2)
    site.pids(job, 2)
    site.reach(job, "running")
    with contextlib.closing(sqlite3.connect(site.home / "jobs.db")) as other_writer:
        other_writer.execute("BEGIN IMMEDIATE")
        (tmp_path / "go").touch()
        until(lambda: "none starts until this is mended" in site.server_log.read_text())
    assert site.reach(job, "failed").exit_code == 5
    assert site.finish(["echo"]) == ["\n"]
