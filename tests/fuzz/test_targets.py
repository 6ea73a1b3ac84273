"""The fuzz targets still run, and what they have found stays mended."""

import pytest

from fuzz.api import harmless_site
from fuzz.targets import TARGETS

FINDINGS = {}


@pytest.mark.parametrize(
    ("name", "data"),
    [(name, data) for name in TARGETS for data in [*TARGETS[name][1], *FINDINGS.get(name, [])]],
    ids=lambda value: ascii(value)[:40],
)
def test_a_seed_or_finding(tmp_path, name, data):
    TARGETS[name][0](data, tmp_path)


@pytest.mark.production
def test_the_fuzzed_server_starts_no_job_and_keeps_its_token(tmp_path):
    with harmless_site(tmp_path) as site:
        own = site.ask("GET", "/v1/whoami")[1]["id"]
        assert site.ask("DELETE", f"/v1/tokens/{own}")[0] == 404
        assert not any(site.api.status(job.id).attempts for job in site.api.jobs().jobs)
