"""Teams, reservations and their accounts, as an admin and two users meet them."""

import csv
import io

import pytest

from support.faults import two_agents
from support.installation import Site, until_exists
from support.snooping import client
from support.waiting import until

TEAMS = {"vision": {"members": ["daemon"], "gpus": 1}, "=speech": {"members": ["bin"], "weight": 2}}
FOREVER = {"command": until_exists("/never"), "directory": "/"}


@pytest.fixture
def site(tmp_path):
    with two_agents(tmp_path) as cluster, Site(tmp_path) as site:
        yield site.set_limits(teams=TEAMS, min_run_time="0").serve_on(cluster)


def table(site, *flags):
    return list(csv.DictReader(io.StringIO(site.run("usage", *flags).stdout)))


def test_a_team_borrows_past_its_limit_gives_it_back_and_is_charged_exactly(site):
    (token, vision), (_, speech) = client(site, "daemon"), client(site, "bin")
    refused = site.run("submit", "--gpus=2", "--", "true", env={"GANGLINE_TOKEN": token}, code=2)
    assert "team vision may use 1" in refused.stderr
    own = site.reach(vision.submit(FOREVER).id, "running").id
    site.reason(over := vision.submit(FOREVER).id, "team vision may use only 1")
    site.api.cancel(over)
    borrower = site.reach(vision.submit(FOREVER | {"preemptible": True}).id, "running").id
    assert site.json("limits")["teams"]["vision"]["gpus_in_use"] == 2
    failing = speech.submit({"command": ["false"], "directory": "/", "preemptible": True}).id
    site.reach(failing, "failed")
    until(lambda: len(site.reach(borrower, "running").attempts) == 2)
    site.clear()

    def hours(job, number=0):
        attempt = site.api.status(job).attempts[number]
        return (attempt.ended_at - attempt.launched_at) / 3600

    rows = table(site, "--since=1h", "--by=team", "--format=csv")
    assert {row.pop("team"): list(map(float, row.values())) for row in rows} == {
        "'=speech": pytest.approx([1, hours(failing), hours(failing), 0], abs=1e-6),
        "vision": pytest.approx(
            [2, hours(own) + hours(borrower) + hours(borrower, 1), 0, hours(borrower)], abs=1e-6
        ),
    }
    start = site.api.status(own).attempts[0].launched_at
    (part,) = site.api.gpu_hours(start - 5, start + 0.036, "user")
    assert (part.name, part.gpu_hours) == ("daemon", pytest.approx(1e-5, rel=1e-3))
    (site.folder / "trace.csv").write_text(site.run("usage", "--format=trace").stdout)
    assert site.json("simulate", "trace.csv", "--nodes=1")["jobs"] == 3

    site.set_limits(teams={"a": ["x"], "b": ["x"]})
    shown = site.run("limits").stdout
    assert ("x is in both a and b" in shown, "vision" in shown) == (True, True)


def test_a_reservation_outlasts_a_restart_keeps_others_off_and_can_be_cancelled(site):
    (token, vision), (_, speech) = client(site, "daemon"), client(site, "bin")
    guest = site.reach(vision.submit(FOREVER | {"preemptible": True, "gpus": 2}).id, "running").id
    flags = ("reserve", "--gpus=2", "--for", "=speech", "--until=1h")
    assert "admin" in site.run(*flags, env={"GANGLINE_TOKEN": token}, code=1).stderr
    assert "has no team nobody" in site.run(*flags, "--for=nobody", code=2).stderr
    assert "not after its start" in site.run(*flags, "--from=2h", code=2).stderr
    key = int(site.run(*flags, "--reason=a deadline").stdout)
    assert "only 0 are in service and not reserved" in site.run(*flags, code=2).stderr
    site.stop()
    site.serve()
    until(lambda: "gpu-1 and gpu-2  a deadline" in site.run("reservations").stdout)
    outsider = vision.submit({"command": ["true"], "directory": "/"}).id
    site.reason(outsider, f"reservation {key} keeps 2 GPUs for team =speech")
    site.reach(speech.submit({"command": ["true"], "directory": "/", "gpus": 2}).id, "succeeded")
    assert site.api.status(guest).attempts[0].failure.fault == "preemption"
    assert site.api.status(outsider).attempts == ()
    site.run("reservations", "--cancel", key)
    site.reach(outsider, "succeeded")
    assert site.json("reservations") == {"reservations": []}
    site.clear()
