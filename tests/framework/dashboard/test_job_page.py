"""A job's page, and its output."""

import sys

import pytest
from playwright.sync_api import expect

from gangline.protocol.sandbox_paths import SEGMENT_BYTES
from support.browser import HTML, column, sign_in, visit
from support.faults import frozen
from support.installation import shell
from support.snooping import client
from support.waiting import until

pytestmark = pytest.mark.dashboard

SKIPPED = "[gangline: earlier lines are not shown]"
RANK_1_RAISES = """\
import os, pathlib, time
print(*(f"step {n}" for n in range(1500)), sep="\\n", flush=True)
pathlib.Path(f"printed-{os.environ['RANK']}").touch()
while os.environ["RANK"] != "1" or len(list(pathlib.Path().glob("printed-*"))) < 4:
    time.sleep(0.05)
raise ValueError("shard 7 is corrupt")
"""


def after(path):
    return f"until [ -e {path} ]; do sleep 0.05; done"


def lines(page):
    return page.locator(".output div")


def download(page):
    with page.expect_download() as started:
        page.get_by_role("button", name="Download").click()
    return started.value.path().read_text().splitlines()


def test_it_follows_a_job_cancels_it_and_retries_it(site, page, tmp_path):
    script = f'echo "$0"; {after(tmp_path / "go")}; printf "1%%\\r9%% é"; sleep 999'
    job = site.submit([*shell(script), HTML], gpus=2, name=HTML, env={"A": HTML})
    sign_in(page, site)
    page.locator(".map .gpu.running").first.click()
    expect(page.locator("h1")).to_have_text(f"Job {job}: {HTML} running")
    expect(page.get_by_role("region", name="Timeline")).to_contain_text("launched on gpu-1")
    expect(page.locator("#command")).to_have_text(f"sh -c '{script}' '{HTML}'")
    expect(page.locator("dt:text-is('env') + dd")).to_have_text(f"A={HTML}")
    expect(page.locator(".output")).to_contain_text(f"[1] {HTML}")
    (tmp_path / "go").touch()
    expect(page.locator(".output")).to_contain_text("[0] 9% é")
    rank = page.get_by_label("Rank", exact=True)
    rank.fill("9")
    expect(page.locator("#remarks")).to_have_text("There is no rank 9; this job has ranks 0 to 1.")
    rank.fill("1")
    expect(lines(page)).to_have_text([f"[1] {HTML}", "[1] 9% é"])
    expect(page.get_by_label("Legend of Busy").locator("li")).to_have_text(
        ["rank 0 80%", "rank 1 80%"]
    )
    expect(column(page, "State")).to_have_text(["running"] * 2)
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("h1 .badge")).to_have_text("running")
    expect(lines(page)).to_have_text(
        [f"[1] {HTML}", "[1] 9% é", "── attempt 2 ──", f"[1] {HTML}", "[1] 9% é"]
    )


def test_it_leads_with_the_traceback_and_marks_searches_and_downloads_the_rest(site, page):
    job = site.submit([sys.executable, "-c", RANK_1_RAISES], gpus=4)
    site.reach(job, "failed")
    sign_in(page, site, f"job={job}")
    expect(page.locator("h2").first).to_have_text("Attempt 1 failed: rank 1 on gpu-1")
    expect(page.locator("#failure pre")).to_contain_text("ValueError: shard 7 is corrupt")
    expect(column(page, "State").first).to_have_text("exited with code 1")
    expect(page.locator(".output .mark")).to_have_text([f"[{n}] {SKIPPED}" for n in range(4)])
    expect(page.locator(".output")).to_contain_text("[1] ValueError")
    expect(page.locator("#remarks")).to_contain_text("Each rank's last 500 lines are shown")

    page.get_by_label("Search output").fill("STEP 99")
    expect(page.locator("#remarks")).to_have_text("44 matching lines.")
    expect(lines(page).first).to_have_text("[0] step 99")
    printed = site.run("logs", job).stdout.splitlines()
    assert sorted(download(page)) == sorted(printed)
    page.get_by_label("Search output").clear()
    page.get_by_role("button", name="Show more").click()
    expect(lines(page)).to_have_count(len(printed))


def test_output_stays_put_while_it_is_selected_or_scrolled_back(site, page, tmp_path):
    first, second, third = (tmp_path / name for name in "abc")
    parts = ["seq 1990", after(first), "seq 2001 2100", after(second), "seq 3001 3100"]
    job = site.submit(shell("; ".join([*parts, after(third), "echo last; sleep 999"])))
    sign_in(page, site, f"job={job}")
    box = page.locator(".output")
    expect(lines(page)).to_have_count(1990)
    lines(page).last.select_text()
    first.touch()
    expect(lines(page)).to_have_count(2090)
    assert page.evaluate("getSelection().toString().trim()") == "[0] 1990"

    page.evaluate("getSelection().empty()")
    box.evaluate("(box) => (box.scrollTop = 0)")
    second.touch()
    expect(lines(page)).to_have_count(2190)
    expect(lines(page).first).to_have_text("[0] 1")
    assert box.evaluate("(box) => box.scrollTop") == 0

    box.evaluate("(box) => (box.scrollTop = box.scrollHeight)")
    third.touch()
    expect(lines(page).last).to_have_text("[0] last")
    expect(lines(page)).to_have_count(2001)
    expect(lines(page).first).to_have_text(f"[0] {SKIPPED}")


def test_a_flood_of_output_is_paused_while_the_user_reads(site, page, tmp_path):
    flood, more = tmp_path / "flood", tmp_path / "more"
    parts = ["seq 100", after(flood), "seq 101 65000", after(more), "echo last; sleep 999"]
    job = site.submit(shell("; ".join(parts)))
    sign_in(page, site, f"job={job}")
    expect(lines(page)).to_have_count(100)
    box = page.locator(".output")
    box.evaluate("(box) => (box.scrollTop = 0)")
    with page.expect_event("requestfailed", lambda request: "/logs" in request.url, timeout=60_000):
        flood.touch()
    expect(page.locator("#remarks")).to_contain_text("Paused while you read")
    expect(lines(page).first).to_have_text("[0] 1")

    more.touch()
    box.evaluate("(box) => (box.scrollTop = box.scrollHeight)")
    expect(lines(page).last).to_have_text("[0] last")
    expect(lines(page)).to_have_count(2001)


def test_a_stream_that_falls_silent_is_opened_anew(site, page, tmp_path):
    job = site.submit(shell(f"echo a; {after(tmp_path / 'go')}; echo b; sleep 999"))
    page.clock.install()
    sign_in(page, site, f"job={job}")
    expect(lines(page)).to_have_text(["[0] a"])

    def has_given_up():
        page.clock.fast_forward("02:00")
        return "does not answer" in page.locator("#remarks").inner_text()

    with frozen(site.server.pid):
        until(has_given_up)
    (tmp_path / "go").touch()
    expect(lines(page)).to_have_text(["[0] a", "[0] b"])


def test_a_stream_that_stops_goes_on_with_no_line_lost_or_repeated(site, page, tmp_path):
    """It stops when its tab is hidden. Headless Chromium hides none, so the page is just told."""
    job = site.submit(shell(f"printf 'a\\nb'; {after(tmp_path / 'go')}; echo c; echo d; sleep 999"))
    sign_in(page, site, f"job={job}")
    expect(lines(page)).to_have_text(["[0] a", "[0] b"])
    tell = """(value) => {
        Object.defineProperty(document, "hidden", { value, configurable: true });
        document.dispatchEvent(new Event("visibilitychange", { bubbles: true }));
    }"""
    with page.expect_event("requestfailed", lambda request: "/logs" in request.url):
        page.evaluate(tell, True)
    (tmp_path / "go").touch()
    until(lambda: "d" in site.output(job)[0])
    page.evaluate(tell, False)
    expect(lines(page)).to_have_text(["[0] a", "[0] bc", "[0] d"])


def test_a_retry_from_elsewhere_is_followed_and_a_progress_bar_is_searched(site, page):
    script = r"""[ $GANGLINE_ATTEMPT = 2 ] && echo second || ! printf 'loss=nan\rloss=0.1'"""
    job = site.submit(shell(script))
    site.reach(job, "failed")
    sign_in(page, site, f"job={job}")
    expect(lines(page)).to_have_text(["[0] loss=0.1"])
    site.api.retry(job)
    expect(lines(page)).to_have_text(["[0] loss=0.1", "── attempt 2 ──", "[0] second"])
    assert download(page)[-3:] == ["loss=0.1", "── attempt 2 ──", "[0] second"]
    page.get_by_label("Search output").fill("nan")
    expect(lines(page)).to_have_text(["[0] loss=nan"])
    page.reload()
    expect(lines(page)).to_have_text(["[0] loss=nan"])


def test_a_tab_that_opens_out_of_sight_takes_no_connection_for_output(site, page):
    job, requests = site.submit(shell("echo hello; sleep 999")), []
    page.add_init_script('Object.defineProperty(document, "hidden", { value: true })')
    page.on("request", lambda request: requests.append(request.url))
    sign_in(page, site, f"job={job}")
    expect(page.get_by_label("Search output")).to_be_visible()
    with page.expect_request("**/health"):  # Requests are reported in order.
        page.evaluate("fetch('/health')")
    assert not [url for url in requests if "/logs" in url]


def test_a_running_sweep_is_in_the_queue_and_leads_with_a_failed_member(site, page):
    command = shell("echo broke {n}; [ {n} -gt 2 ] && sleep 999")
    sweep = site.submit(command, gpus=4, name="s", sweep={"n": [1, 2, 3, 4]})
    site.reach(sweep + 3, "running")
    sign_in(page, site)
    page.locator("#queue").get_by_role("link", name=str(sweep), exact=True).click()
    expect(page.locator("#failure h2")).to_contain_text(f"Member {sweep + 1}, s[n=1], failed")
    expect(page.locator("#failure pre")).to_have_text("broke 1")
    page.get_by_role("link", name="Show all failed members").click()
    expect(column(page, "State")).to_have_text(["failed"] * 2)


def test_the_stacks_of_a_stall(site, page):
    code = "import os, time; os.environ['RANK'] == '0' or time.sleep(999)"
    hang = [sys.executable, "-c", f"exec(compile({code!r}, {HTML!r}, 'exec'))"]
    job = site.submit(hang, gpus=2, stall_timeout="5s")
    sign_in(page, site, f"job={job}")
    expect(page.locator("#failure h2")).to_contain_text("Attempt 1 stalled")
    expect(page.get_by_label("Stacks")).to_contain_text("onerror=alert(1)")
    expect(page.get_by_role("region", name="Ranks")).to_contain_text("exited with code 0")


def test_what_cannot_be_shown_is_said_in_plain_words(site, page):
    cleaned = site.submit(["echo", "hello"])
    site.reach(cleaned, "succeeded")
    site.run("clean", cleaned)
    sign_in(page, site, f"job={cleaned}")
    expect(page.locator("#remarks")).to_contain_text("Attempt 1's output was deleted by")
    for place, words in {
        "job=abc": "“abc” is not a job's id.",
        "job=9999": "There is no job 9999.",
        "host=nowhere": "No agent of this name is active.",
    }.items():
        visit(page, site, place)
        expect(page.locator("main")).to_contain_text(words)

    job = site.submit(shell("echo private; sleep 999"))
    sign_in(page, site, token=client(site, "daemon")[0])
    expect(page.locator("#user")).to_have_text("daemon")
    visit(page, site, f"job={job}")
    expect(page.locator("main")).to_contain_text("and admins can see its command and output")
    expect(page.locator("main")).not_to_contain_text("private")
    expect(page.locator("main").get_by_role("button")).to_have_count(0)


def test_a_gap_in_the_output_is_marked_and_a_split_character_is_whole(site, page):
    sign_in(page, site)
    read = """async (chunks) => {
        const reader = new (await import("/ui/output_lines.js")).LineReader();
        const all = chunks.flatMap(([offset, bytes]) => [
            ...reader.read({ attempt: 1, rank: 0, offset, data: btoa(bytes) }),
        ]);
        return [...new Set(all)].map((line) => line.text);
    }"""
    chunks = [(0, "caf\xc3"), (4, "\xa9\nha"), (SEGMENT_BYTES, "lf\n")]
    cut = "[gangline: output cut here: only its start and end are kept]"
    assert page.evaluate(read, chunks) == ["café", "ha", cut, "lf"]


def test_sixteen_lines_of_a_plot_all_differ(site, page):
    sign_in(page, site)
    looks = """async () => {
        const { plot } = await import("/ui/plot.js");
        const series = [...Array(16).keys()].map((n) => ({ label: n, points: [[0, n]] }));
        const figure = plot({ title: "", series, format: String });
        const lines = figure.querySelectorAll(".lines polyline");
        return [...lines].map((line) => line.getAttribute("stroke"));
    }"""
    assert len(set(page.evaluate(looks))) == 16
