"""The dashboard in real Chromium, over a server on real Mesos."""

import re
import sys

import pytest
from playwright.sync_api import expect

from gangline.client.api import Api
from gangline.errors import ForbiddenError
from gangline.framework.services import gpu_map
from gangline.localcluster.cluster import Agent, LocalCluster
from gangline.protocol import codec
from support.browser import chromium
from support.core_harness import CoreHarness
from support.gpus import Machine, nvidia
from support.installation import Site, shell, until_exists

pytestmark = pytest.mark.chromium

HTML = "<img src=x onerror=alert(1)><b>&amp;</b>"


@pytest.fixture(scope="module")
def shared(tmp_path_factory, drivers):
    folder = tmp_path_factory.mktemp("dashboard")
    machine = Machine(drivers, folder / "gpus", [nvidia(n + 1, busy_percent=80) for n in range(4)])
    with (
        LocalCluster(folder / "mesos", [Agent(gpus=4, executor_env=machine.env)]) as cluster,
        Site(folder).serve_on(cluster) as site,
    ):
        site.finish(["true"])
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.clear()


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, site):
    """Fails the test on a script's error, or on a request to anywhere else."""
    faults, requests = [], []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield page
    assert faults == []
    assert all(url.startswith(f"{site.api.connection.url}/") for url in requests)


def link(site, **options):
    return site.run("ui", "--no-browser", **options).stdout.strip()


def test_the_map_and_the_queue_update_live(site, page):
    page.goto(link(site))
    cells = page.locator(".map .gpu")
    expect(cells).to_have_class(["gpu free"] * 4)
    site.api.cordon("gpu-1", "3", None)
    running = site.submit(until_exists("/never"), name=HTML)
    site.reach(running, "running")
    gang = site.submit(["true"], gpus=3, name=HTML)
    expect(cells).to_have_class(["gpu running", "gpu held", "gpu held", "gpu cordoned"])
    expect(cells).to_have_text([str(running), str(gang), str(gang), ""])
    expect(page.locator("#queue")).to_contain_text(f"holding 2 on gpu-1, waiting for job {running}")
    expect(page.get_by_role("link", name=HTML)).to_have_count(2)
    expect(page.locator("main img, main b")).to_have_count(0)
    site.api.uncordon("gpu-1", None)
    page.get_by_role("link", name="gpu-1").click()
    expect(page.get_by_role("heading", name="NVIDIA A100")).to_have_count(4)
    expect(page.locator("tr", has_text="compute capability").first).to_contain_text("8.0")


def test_a_jobs_page_follows_it_and_cancels_it(site, page, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    script = f'echo "$0"; {wait}; printf "1%%\\r9%% é"; sleep 999'
    job = site.submit([*shell(script), HTML], gpus=2, name=HTML)
    page.goto(link(site))
    page.locator(".map .gpu.running").first.click()
    expect(page.locator("h1")).to_have_text(f"Job {job}: {HTML} running")
    expect(page.locator("#timeline")).to_contain_text("launched on gpu-1")
    expect(page.locator("pre")).to_contain_text(f"[1] {HTML}")
    (tmp_path / "go").touch()
    expect(page.locator("pre")).to_contain_text("[0] 9% é")
    page.get_by_label("Rank").fill("1")
    expect(page.locator("pre")).to_have_text(f"[1] {HTML}\n[1] 9% é")
    expect(page.get_by_role("img", name="Busy").locator("polyline")).to_have_count(2)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1 .badge")).to_have_text("cancelled")


@pytest.mark.production
def test_a_jobs_page_shows_its_ranks_and_the_stacks_of_a_stall(site, page):
    code = "import os, time; os.environ['RANK'] == '0' or time.sleep(999)"
    hang = [sys.executable, "-c", f"exec(compile({code!r}, {HTML!r}, 'exec'))"]
    job = site.submit(hang, gpus=2, stall_timeout="5s")
    site.reach(job, "failed")
    page.goto(link(site))
    page.get_by_role("link", name=str(job), exact=True).click()
    expect(page.locator("#stacks pre")).to_contain_text("onerror=alert(1)")
    expect(page.locator("#ranks")).to_contain_text("exited with code 0")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_a_hosts_page_shows_its_cordons(site, page):
    page.goto(link(site))
    page.get_by_role("link", name="gpu-1").click()
    site.api.drain("gpu-1", "1h", HTML)
    cells = ["all", "admin", re.compile("requeues its jobs"), HTML]
    expect(page.locator("#cordons td")).to_have_text(cells)
    site.api.uncordon("gpu-1", None)
    expect(page.locator("#cordons")).to_be_empty()


@pytest.mark.production
def test_a_jobs_page_says_why_output_is_missing(site, page):
    job = site.submit(["echo", "hello"])
    site.reach(job, "succeeded")
    site.run("clean", job)
    page.goto(link(site))
    page.get_by_role("link", name=str(job), exact=True).click()
    expect(page.locator("main")).to_contain_text("attempt 1's output was deleted by")


def test_a_sweeps_page_lists_its_members(site, page):
    sweep = site.submit(["echo", "{n}"], sweep={"n": ["<i>", "b"]})
    page.goto(link(site))
    page.get_by_role("link", name=str(sweep), exact=True).click()
    expect(page.locator("#members .badge")).to_have_text(["succeeded"] * 2)
    page.get_by_role("link", name="echo[n=<i>]").click()
    expect(page.locator("pre")).to_have_text("[0] <i>")


def test_it_is_behind_the_same_tokens(site, page, browser):
    job = site.submit(shell("echo private; sleep 999"))
    token = site.run("token", "create", "daemon").stdout.strip()
    used = link(site, env={"GANGLINE_TOKEN": token})
    assert token not in used
    page.goto(used)
    page.locator(".map .gpu.running").click()
    expect(page.locator("main")).to_contain_text(f"job {job} belongs to")
    expect(page.locator("main")).not_to_contain_text("private")
    with pytest.raises(ForbiddenError, match="only read and cancel"):
        Api(site.api.connection.url, page.evaluate("sessionStorage.secret")).submit(
            {"command": ["a"]}
        )
    site.run("token", "revoke", site.json("token", "list")["tokens"][-1]["id"])
    expect(page.get_by_role("alert")).to_contain_text("revoked")

    with browser.new_context() as context:
        stranger = context.new_page()
        stranger.goto(used)
        expect(stranger.get_by_role("alert")).to_contain_text("has been used")
        stranger.get_by_label("Token").fill(site.token)
        stranger.get_by_role("button", name="Sign in").click()
        expect(stranger.locator(".map .host")).to_have_count(1)


def test_with_a_thousand_hosts_only_what_changed_is_redrawn(site, page):
    harness = CoreHarness({f"gpu-{n}": 8 for n in range(1000)})
    page.route(
        "**/ui/map", lambda route: route.fulfill(body=codec.encode([*gpu_map.draw(harness.core)]))
    )
    page.goto(link(site))
    expect(page.locator(".map .gpu.free")).to_have_count(8000)
    page.evaluate(
        "document.querySelectorAll('.map .gpu').forEach((cell) => (cell.dataset.old = 1))"
    )
    job = harness.run(16)
    expect(page.locator(".map .gpu.running")).to_have_count(16)
    expect(page.locator(".map .gpu[data-old]")).to_have_count(8000 - 16)
    page.get_by_label("Filter hosts").fill("running")
    expect(page.locator(".map .label a")).to_have_text(
        sorted(t.hostname for t in job.attempt.tasks)
    )
