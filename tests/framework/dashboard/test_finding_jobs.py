"""The lists of jobs, over a history of two users."""

from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support import stores
from support.browser import column, sign_in, visit
from support.installation import Site, shell
from support.snooping import client

pytestmark = pytest.mark.dashboard

NOON = datetime(2026, 3, 10, 12, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp()
NEVER_FITS = {"command": ["true"], "directory": "/", "gpus": 99}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """Job N was submitted N hours after NOON. The odd ones are daemon's, and every 50th failed."""
    folder = tmp_path_factory.mktemp("history")
    site = Site(folder).set_limits()
    with stores.opened(site.home / "jobs.db") as store:
        for n in range(1, 301):
            user, at = ("bin", "daemon")[n % 2], NOON + n * 3600
            added = stores.add(store, user=user, at=at, name=f"Run-{n}x")
            stores.finish(store, added, "succeeded" if n % 50 else "failed", at=at + 90)
    with LocalCluster(folder / "mesos", cpu_agents([2])) as cluster, site.serve_on(cluster):
        yield site


def ids(page, within="#found"):
    return column(page.locator(within), "Job")


def numbers(*values):
    return [str(value) for value in values]


def test_an_early_job_is_found_by_name_id_user_state_or_date(site, page):
    sign_in(page, site, token=client(site, "bin")[0])
    page.get_by_role("link", name="Jobs").click()
    page.get_by_label("Name or id").fill("run-7X")
    expect(ids(page)).to_have_text(["7"])
    expect(page.locator("#found td")).to_contain_text(
        ["7", "Run-7x", "daemon", "1", "succeeded", "2026-03-10 19:00", "1m30s"]
    )
    page.get_by_label("Name or id").fill("29")
    expect(ids(page)).to_have_text(numbers(29, *range(299, 289, -1), 229, 129))
    page.get_by_role("link", name="Mine").click()
    expect(page).to_have_title("Jobs of bin · Gangline")
    page.get_by_label("Submitted from").fill("2026-03-12")
    page.get_by_label("Submitted to").fill("2026-03-12")
    expect(ids(page)).to_have_text(numbers(*range(58, 35, -2)))
    page.get_by_label("State").select_option("failed")
    expect(ids(page)).to_have_text(["50"])
    page.reload()
    expect(ids(page)).to_have_text(["50"])
    expect(page.get_by_label("User")).to_have_value("bin")


def test_going_back_keeps_the_filter_the_page_and_the_place(site, page):
    sign_in(page, site, "jobs")
    page.get_by_label("Name or id").fill("run")
    expect(ids(page).first).to_have_text("300")
    page.get_by_role("link", name="Next").click()
    expect(ids(page)).to_have_text(numbers(*range(250, 200, -1)))
    link = page.get_by_role("link", name="Run-201x")
    link.click()
    expect(page).to_have_title("201 Run-201x (succeeded) · Gangline")
    page.go_back()
    expect(link).to_be_in_viewport()
    expect(page.get_by_label("Name or id")).to_have_value("run")
    visit(page, site, "jobs&text=run&page=6&state=nonsense&from=soon")
    expect(ids(page).last).to_have_text("1")
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_a_long_job_that_fails_last_tops_the_ended(site, page, tmp_path):
    long = site.submit(shell(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; exit 3"))
    site.reach(long, "running")
    site.api.cancel(later := site.api.submit(NEVER_FITS).id)
    (tmp_path / "go").touch()
    site.reach(long, "failed")
    sign_in(page, site)
    expect(ids(page, "#ended")).to_contain_text(numbers(long, later))
    expect(ids(page, "#ended").first).to_have_text(str(long))


def test_a_sweep_is_one_row_that_opens_and_the_focus_stays_in_the_queue(site, page):
    _, other = client(site, "daemon")
    sweep = other.submit(
        NEVER_FITS | {"command": ["{n}"], "name": "s", "sweep": {"n": numbers(*range(120))}}
    ).id
    mine = site.api.submit(NEVER_FITS).id
    sign_in(page, site)
    expect(ids(page, "#queue")).to_have_text(numbers(mine, sweep))
    opener = page.get_by_role("button", name=f"Members of sweep {sweep}")
    opener.press("Enter")
    expect(ids(page, "#queue")).to_have_text(numbers(mine, *range(sweep, sweep + 21)))
    site.api.cancel(mine)
    newest = site.api.submit(NEVER_FITS).id
    expect(ids(page, "#queue").first).to_have_text(str(newest))
    expect(opener).to_be_focused()

    page.get_by_role("link", name="All its members").click()
    expect(ids(page)).to_have_count(50)
    page.get_by_label("Name or id").fill("n=119")
    expect(ids(page)).to_have_text(numbers(sweep + 120))
    visit(page, site, "jobs&text=n%3D119")
    expect(ids(page)).to_have_text(numbers(sweep + 120))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_page_fits_a_phone(site, page, scheme):
    job = site.api.submit(NEVER_FITS | {"name": "a_very_long_name_" * 8}).id
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme=scheme)
    sign_in(page, site)
    assert column(page.locator("#queue"), "Reason").bounding_box()["width"] > 280
    pages = {"jobs": "Next", f"job={job}": "Timeline", "host=gpu-1": "setup", "usage": "By user"}
    for place, words in (pages | {"cluster": "Ended"}).items():
        visit(page, site, place)
        expect(page.locator("main")).to_contain_text(words)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, place
    ink = {"light": "rgb(28, 35, 48)", "dark": "rgb(227, 231, 238)"}[scheme]
    expect(page.locator("body")).to_have_css("color", ink)
