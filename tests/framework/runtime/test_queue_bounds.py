"""One user cannot fill the queue."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gangline.client.api import Api
from gangline.errors import ForbiddenError
from support.installation import Site

WAITS = {"command": ["true", "{n}"], "gpus": 2}


def sweep(members):
    return WAITS | {"sweep": {"n": list(range(members))}}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.set_limits(queued_jobs_per_user=5, users={"nightly": {"queued_jobs": 9}})
        yield site.serve("--cpu-devices", 1)


def token_of(site, user):
    return site.api.connection.request("POST", "/v1/tokens", dict, {"user": user})["token"]


def api_of(site, user):
    return Api(f"127.0.0.1:{site.port}", token_of(site, user))


def test_past_the_bound_only_that_user_is_refused(site):
    greedy = api_of(site, "greedy")
    first = greedy.submit(sweep(3))
    with pytest.raises(ForbiddenError, match=r"greedy has 4 unfinished jobs.* 3 more.* limit of 5"):
        greedy.submit(sweep(2))
    assert api_of(site, "modest").submit(sweep(4)).state == "pending"
    assert api_of(site, "nightly").submit(sweep(8)).state == "pending"

    greedy.cancel(first.id)
    greedy.submit(sweep(2))
    with pytest.raises(ForbiddenError, match="queued_jobs_per_user"):
        greedy.retry(first.id)
    with pytest.raises(ForbiddenError, match="greedy has 3"):
        site.api.retry(first.id)


def test_submits_that_arrive_together_cannot_pass_the_bound(site):
    token = token_of(site, "hasty")
    with ThreadPoolExecutor(16) as pool:
        apis = [Api(f"127.0.0.1:{site.port}", token) for _ in range(16)]
        submits = [pool.submit(api.submit, WAITS) for api in apis]
    assert sum(not each.exception() for each in submits) == 5


def test_a_repeat_of_the_submit_that_reached_the_bound_returns_its_job(site):
    connection = api_of(site, "repeater").connection
    first, again = (
        connection.request("POST", "/v1/jobs", dict, sweep(4), key="k") for _ in range(2)
    )
    assert first["id"] == again["id"]
