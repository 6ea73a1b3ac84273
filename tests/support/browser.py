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
