"""The Chromium on PATH, kept from reaching anything but loopback."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@contextlib.contextmanager
def chromium():
    path = shutil.which("chromium")
    assert path, "the dashboard's tests need Chromium on PATH"
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=[rules]) as browser,
    ):
        yield browser


HTML = "<img src=x onerror=alert(1)><b>&amp;</b>"


def sign_in(page, site, place=None, token=None):
    """Open the link of `gangline ui`, and then the page whose address ends in #`place`."""
    link = site.run("ui", "--no-browser", env={"GANGLINE_TOKEN": token or site.token})
    page.goto(link.stdout.strip())
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    if place:
        visit(page, site, place)


def visit(page, site, place):
    page.goto(f"{site.api.connection.url}/#{place}")


def column(within, head):
    return within.locator(f'td[data-label="{head}"]')
