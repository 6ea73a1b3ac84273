"""A store that does not answer holds up changes, and nothing else."""

import contextlib
import http.client
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from gangline.errors import UnavailableError
from support.installation import Site, until_exists
from support.waiting import until

pytestmark = pytest.mark.production


@contextlib.contextmanager
def stalled_writes(site):
    with contextlib.closing(sqlite3.connect(site.home / "jobs.db")) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


def get(site, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", site.port)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {site.token}"})
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_requests_are_answered_while_a_commit_waits_and_health_says_so(tmp_path):
    with Site(tmp_path).serve("--cpu-devices", 1) as site, ThreadPoolExecutor() as pool:
        ended = site.reach(site.submit(["true"]), "succeeded").id
        running = site.reach(site.submit(until_exists(tmp_path / "end")), "running").id
        waiting = site.submit(["true"])
        with stalled_writes(site):
            cancel = pool.submit(site.api.cancel, waiting)
            site.reach(waiting, "cancelled")
            states = {job.id: job.state for job in site.api.jobs().jobs}
            assert states == {ended: "succeeded", running: "running", waiting: "cancelled"}
            assert site.api.status(ended).state == "succeeded"
            assert not cancel.done()

            with pytest.raises(UnavailableError, match="will be saved when the store works again"):
                cancel.result()
            status, health = get(site, "/health")
            assert (status, json.loads(health)["ok"]) == (503, False)
            assert "store" in health
            assert str(tmp_path) not in health
            assert "\ngangline_healthy 0.0" in get(site, "/metrics")[1]
        until(lambda: get(site, "/health")[0] == 200)
        assert "\ngangline_healthy 1.0" in get(site, "/metrics")[1]
        (tmp_path / "end").touch()
        site.reach(running, "succeeded")
        site.stop(kill=True)
        assert site.serve().api.status(waiting).state == "cancelled"
