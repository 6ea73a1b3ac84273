"""The fuzz targets still run, and what they have found stays mended."""

import pytest

from fuzz.api import harmless_site
from fuzz.targets import TARGETS
from support.caps import outcome

FINDINGS = {
    "gitignore": [
        b"*/\rdb*/.",
        b"b\x0cA",
        b"[a]\n[",
        b"\\[a]\nd//b",
        b"***/b",
        b"b\\\\ ",
        b"[b-a]",
        b"[[:nothing:]b]",
        b"[]b]",
        b"**\\/b",
        b"d[/]b\nd\\/a.py",
    ],
    "job-files": [
        b'command: ["\\U99999999"]',
        b'command: ["\\U00110000"]',
        b'command: [a]\ndirectory: "~\\0"',
        b'command: [a]\n"\\ud800": 1',
        b'command: [a]\nenv: {"\\udcff": "\\0"}',
        b"%YAML 1." + b"1" * 5000 + b"\n---\ncommand: a",
    ],
    "messages": [b"[" * 5000, b'{"kind":"time_limit","task_id":"","time_limit_s":1%0400d}' % 0],
}


@pytest.mark.parametrize(
    ("name", "data"),
    [(name, data) for name in TARGETS for data in [*TARGETS[name][1], *FINDINGS.get(name, [])]],
    ids=lambda value: ascii(value)[:40],
)
def test_a_seed_or_finding(tmp_path, name, data):
    TARGETS[name][0](data, tmp_path)


def test_a_pattern_with_many_stars_is_matched_without_backtracking(tmp_path):
    stars = b"*a" * 25 + b"*b"
    assert outcome(lambda: TARGETS["gitignore"][0](stars + b"\n\xff", tmp_path)) == "accepted"


@pytest.mark.production
def test_the_fuzzed_server_starts_no_job_and_keeps_its_token(tmp_path):
    with harmless_site(tmp_path) as site:
        own = site.ask("GET", "/v1/whoami")[1]["id"]
        assert site.ask("DELETE", f"/v1/tokens/{own}")[0] == 404
        assert not any(site.api.status(job.id).attempts for job in site.api.jobs().jobs)
