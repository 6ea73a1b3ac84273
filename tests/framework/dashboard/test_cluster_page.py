"""The map, hosts' pages and usage."""

import re

import pytest
from playwright.sync_api import expect

from gangline.framework.services import gpu_map
from gangline.protocol import codec
from support.browser import HTML, column, sign_in, visit
from support.core_harness import CoreHarness
from support.installation import until_exists

pytestmark = pytest.mark.dashboard


def test_the_map_and_the_queue_update_live(site, page):
    sign_in(page, site)
    cells = page.locator(".map .gpu")
    expect(cells).to_have_class(["gpu free"] * 4)
    site.api.cordon("gpu-1", "3", None)
    running = site.submit(until_exists("/never"), name=HTML)
    site.reach(running, "running")
    gang = site.submit(["true"], gpus=3, name=HTML)
    expect(cells).to_have_class(["gpu running busy-4", "gpu held", "gpu held", "gpu cordoned"])
    expect(cells).to_have_text([str(running), str(gang), str(gang), ""])
    expect(cells.first).to_have_attribute("title", f"running job {running}, 80% busy")
    expect(page.locator("#queue")).to_contain_text(f"holding 2 on gpu-1, waiting for job {running}")
    expect(page.get_by_role("link", name=HTML)).to_have_count(2)
    site.api.uncordon("gpu-1", None)
    page.locator(".map").get_by_role("link", name="gpu-1").click()
    expect(page).to_have_title("gpu-1 · Gangline")
    expect(page.get_by_role("heading", name="NVIDIA A100")).to_have_count(4)
    expect(page.locator("dt:text-is('busy') + dd")).to_have_text(["80%"])
    expect(page.locator("dt:text-is('compute capability') + dd").first).to_have_text("8.0")


def test_a_cordon_under_a_job_is_drawn_and_counted_with_its_reason(site, page):
    site.reach(site.submit(until_exists("/never")), "running")
    site.api.drain("gpu-1", "1h", HTML)
    sign_in(page, site)
    expect(page.locator(".legend")).to_contain_text("1 running0 held0 free4 cordoned")
    title = re.compile(f"running job .*, cordoned: {re.escape(HTML)}")
    expect(page.locator(".map .gpu.running.cordoned")).to_have_attribute("title", title)
    cordons = page.get_by_role("region", name="Cordons")
    for place in ("cluster", "host=gpu-1"):
        visit(page, site, place)
        expect(cordons.locator("td")).to_contain_text(["gpu-1", "all", "admin", HTML])
        expect(cordons).to_contain_text("requeues its jobs")
    site.api.uncordon("gpu-1", None)
    expect(cordons).to_have_count(0)


def test_reservations_and_usage_by_team_and_user(site, page):
    user = site.json("list")["jobs"][0]["user"]
    site.set_limits(teams={"vision": {"members": [user], "gpus": 4}, "speech": ["bin"]})
    key = site.run("reserve", "--gpus=2", "--for=vision", "--until=1h", "--reason", HTML).stdout
    site.reach(site.submit(until_exists("/never"), gpus=3), "running")
    sign_in(page, site)
    expect(page.locator(".map .reserved")).to_have_text("2 reserved for vision")
    reservations = page.get_by_role("region", name="Reservations")
    expect(reservations.locator("td")).to_contain_text(["vision", "2 GPUs on gpu-1", "to", HTML])
    site.api.cancel_reservation(int(key))

    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="Last hour").click()
    teams = page.get_by_role("region", name="By team")
    expect(column(teams, "Team")).to_have_text(["vision", "speech"])
    expect(column(teams, "GPUs now")).to_have_text(["3", "0"])
    expect(page.get_by_label("Legend of GPUs in use, by team")).to_have_text("vision 3")
    expect(column(page.get_by_role("region", name="By user"), "User")).to_have_text([user])
    site.set_limits()


def test_with_a_thousand_hosts_only_what_changed_is_redrawn(site, page):
    harness = CoreHarness({f"gpu-{n}": 8 for n in range(1000)})

    def answer(route):
        hosts = list(gpu_map.draw(harness.core, harness.now))
        route.fulfill(body=codec.encode(gpu_map.GpuMap(hosts=hosts, cordons=[], reservations=[])))

    page.route("**/ui/map", answer)
    sign_in(page, site)
    expect(page.locator(".map .gpu.free")).to_have_count(8000)
    page.evaluate("document.querySelectorAll('.map .gpu').forEach((cell) => cell.id = 'old')")
    job = harness.run(16)
    expect(page.locator(".map .gpu.running")).to_have_count(16)
    expect(page.locator(".map .gpu[id=old]")).to_have_count(8000 - 16)
    page.get_by_label("Filter hosts").fill("running")
    hosts = sorted(task.hostname for task in job.attempt.tasks)
    expect(page.locator(".map .label a")).to_have_text(hosts)
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # on "Skip the map"
    page.keyboard.press("Tab")
    expect(page.locator("#ended a").first).to_be_focused()
