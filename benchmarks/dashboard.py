"""Time the dashboard in Chromium, with load.py's year of jobs and with a map of 1,000 hosts.

The jobs come from a real server. The map's answer is made here, since one machine cannot run 1,000
agents; scale.py times the server's side of it.
"""

import argparse
import statistics
from datetime import date, timedelta
from random import Random

from history import FORMER_USER
from load import serving

from gangline.framework.services.gpu_map import Cell, GpuMap, MappedHost
from gangline.protocol import codec
from support.browser import chromium

HOSTS, GPUS_PER_HOST = 1000, 8
SAMPLES, REFRESHES = 5, 5
ROWS = "#found tbody"
# Milliseconds from a change of address until the frame after the selector has matched.
TIME_TO_SHOW = """async ([place, selector]) => {
    const frame = () => new Promise(requestAnimationFrame);
    location.hash = "job=none";
    while (document.querySelector("h1")?.textContent !== "No such job") await frame();
    const began = performance.now();
    location.hash = place;
    while (!document.querySelector(selector)) await frame();
    await frame();
    return performance.now() - began;
}"""


def time_to_show(page, name, place, selector):
    times_ms = [page.evaluate(TIME_TO_SHOW, [place, selector]) for _ in range(SAMPLES)]
    print(f"  {name:44}{statistics.median(times_ms):7.0f} ms{max(times_ms):7.0f} ms", flush=True)


def time_pages(page, history):
    long_ago = date.today() - timedelta(days=300)
    for row in (
        ("The cluster", "cluster", "main:has(#queue tbody):has(#ended tbody):has(.gpu)"),
        ("Jobs", "jobs", ROWS),
        ("Jobs, ended, page 1,000", "jobs&state=ended&page=1000", "#found .pager"),
        ("Jobs by a common name", "jobs&text=llama", ROWS),
        ("Jobs by a name that none has", "jobs&text=absent", "#found p"),
        ("Jobs by id", f"jobs&text={history.finished[0][0]}", ROWS),
        ("Jobs of a user who is long gone", f"jobs&user={FORMER_USER}", ROWS),
        ("Jobs of one day, 300 days ago", f"jobs&from={long_ago}&to={long_ago}", "#found > *"),
        ("A sweep", f"job={history.finished_sweep}", ROWS),
        ("A running job's output", f"job={history.printers[0]}", ".output div"),
        ("Usage, a day", "usage", "figure"),
        ("Usage, a month", "usage&period=month", "figure"),
    ):
        time_to_show(page, *row)


def time_map(page, name, busy_percent):
    def answer(route):
        hosts = [
            MappedHost(
                f"gpu-{n}",
                "NVIDIA A100",
                [Cell("running", n + 1, busy_percent()) for _ in range(GPUS_PER_HOST)],
            )
            for n in range(HOSTS)
        ]
        route.fulfill(body=codec.encode_answer(GpuMap(hosts=hosts, cordons=[], reservations=[])))

    def busy_s():
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration")

    def await_refreshes(count):
        for _ in range(count):
            page.wait_for_event("request", lambda request: request.url.endswith("/ui/map"))

    page.route("**/ui/map", answer)
    time_to_show(page, f"The map of {HOSTS:,} hosts, {name}", "cluster", ".gpu")
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable")
    await_refreshes(1)
    before_s = busy_s()
    await_refreshes(REFRESHES)
    each_ms = 1000 * (busy_s() - before_s) / REFRESHES
    print(f"{'    the browser is busy for each refresh':46}{each_ms:7.0f} ms", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--finished", type=int, default=200_000)
    parser.add_argument("--pending", type=int, default=20_000)
    options, random = parser.parse_args(), Random(0)
    with serving(options.finished, options.pending) as server, chromium() as browser:
        page, connection = browser.new_page(), server.owner.connection
        page.goto(f"{connection.url}/#ticket={connection.request('POST', '/ui/tickets', str)}")
        page.wait_for_selector(".gpu")
        print(f"{options.finished:,} finished and {options.pending:,} pending jobs")
        print(f"  {'until it is shown':44}{'median':>10}{'slowest':>10}")
        time_pages(page, server.history)
        time_map(page, "steady", lambda: 100)
        time_map(page, "all use changing", lambda: random.randrange(101))


if __name__ == "__main__":
    main()
