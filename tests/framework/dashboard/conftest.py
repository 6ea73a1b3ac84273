"""The dashboard in real Chromium, over a server on real Mesos."""

import pytest

from gangline.localcluster.cluster import Agent
from support.browser import chromium
from support.gpus import Machine, nvidia
from support.installation import site_on_mesos


@pytest.fixture(scope="module")
def shared(tmp_path_factory, drivers):
    folder = tmp_path_factory.mktemp("dashboard")
    machine = Machine(drivers, folder / "gpus", [nvidia(n + 1, busy_percent=80) for n in range(4)])
    with site_on_mesos(folder, [Agent(gpus=4, executor_env=machine.env)]) as site:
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
    """Fails the test on a script's error, on markup from a user, or on a request to elsewhere."""
    faults, requests = [], []
    with browser.new_context(timezone_id="Asia/Tokyo") as context:
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("request", lambda request: requests.append(request.url))
        context.on("console", lambda line: "Security Policy" in line.text and faults.append(line))
        page = context.new_page()
        yield page
        assert page.locator("main img, main :not(li) > b").count() == 0
    assert faults == []
    assert all(url.startswith(f"{site.api.connection.url}/") for url in requests)
