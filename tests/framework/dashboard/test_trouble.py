"""A cluster or a server in trouble does not look healthy."""

import contextlib
import sqlite3

import pytest
from playwright.sync_api import expect

from support.browser import sign_in
from support.faults import frozen, two_agents
from support.installation import Site, until_exists

pytestmark = pytest.mark.dashboard


@pytest.fixture
def cluster(tmp_path):
    with two_agents(tmp_path) as cluster:
        yield cluster


@pytest.fixture
def site(tmp_path, cluster):
    with Site(tmp_path).serve_on(cluster) as site:
        yield site


def test_a_lost_agent_and_a_lost_master(site, cluster, page):
    sign_in(page, site)
    expect(page.locator(".map .gpu.free")).to_have_count(2)
    expect(page.locator("#banner")).to_be_empty()
    cluster.agents[1].kill_with_descendants()
    expect(page.locator("#lost")).to_contain_text("has lost 1 host")
    expect(page.locator(".map .gpu")).to_have_class(["gpu lost", "gpu free"])
    page.locator("#lost").get_by_role("link", name="gpu-2").click()
    expect(page.locator("main")).to_contain_text("This host was lost at")
    page.go_back()
    expect(page.locator("#lost")).not_to_be_empty()
    site.api.cordon("gpu-2", None, "gone for repair")
    expect(page.locator("#lost")).to_be_empty()
    cluster.masters[0].kill()
    expect(page.locator("#banner")).to_contain_text("not connected to the Mesos master")


def test_a_stuck_store_and_a_server_that_freezes_dies_and_restarts(site, page):
    job = site.submit(until_exists("/never"))
    sign_in(page, site, f"job={job}")
    banner, output = page.locator("#banner"), page.locator(".output")
    expect(output).to_contain_text("started")
    with contextlib.closing(sqlite3.connect(site.home / "jobs.db", timeout=60)) as db:
        db.execute("BEGIN EXCLUSIVE")
        with site.start("update", job, "--priority=-1") as update:
            expect(banner).to_contain_text("The store")
            update.kill()
    expect(banner).to_be_empty()
    with frozen(site.server.pid):
        expect(banner).to_contain_text("The server does not answer; this page shows how things")
    expect(banner).to_be_empty()
    site.stop(kill=True)
    expect(banner).to_contain_text("The server does not answer")
    expect(page.locator("#remarks")).to_contain_text("does not answer")
    expect(output).to_contain_text("started")

    site.serve()
    expect(banner).to_contain_text("or when the server restarts; sign in again")
    page.get_by_label("Token").fill(site.token)
    page.keyboard.press("Enter")
    expect(output).to_contain_text("started")
    site.clear()
