import http.client
import json
import re
import select
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from gangline.client.api import Api
from gangline.framework.api import create_app
from support.installation import Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 1) as site:
        yield site


def request(site, method, path, body=None, token=None):
    connection = http.client.HTTPConnection("127.0.0.1", site.port)
    connection.request(method, path, body, {"Authorization": f"Bearer {token}"} if token else {})
    response = connection.getresponse()
    answer = response.status, json.load(response)
    connection.close()
    return answer


@pytest.mark.parametrize("token", [None, "wrong", "é"])
def test_every_route_but_health_needs_a_token(site, token):
    paths = create_app(None).openapi()["paths"]
    assert len(paths) > 10
    paths |= {
        f"/ui/{name}": ["get"] for name in ("status", "map", "host", "jobs", "usage", "use/1")
    }
    paths |= {f"/ui/{name}": ["post"] for name in ("tickets", "sessions", "sign-out")}
    for path in paths.keys() - {"/health"}:
        for method in paths[path]:
            assert request(site, method.upper(), re.sub("{.*}", "1", path), token=token)[0] == 401


def test_a_submit_that_is_retried_after_a_lost_reply_makes_one_job(site):
    def relay(listener):
        for deliver in (False, True):
            client, _ = listener.accept()
            with client, socket.create_connection(("127.0.0.1", site.port)) as server:
                while True:
                    source = select.select([client, server], [], [])[0][0]
                    data = source.recv(1 << 16)
                    if not data or (source is server and not deliver):
                        break
                    (client if source is server else server).sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(relay, listener)
        api = Api(f"127.0.0.1:{listener.getsockname()[1]}", site.token)
        job = api.submit({"command": ["true"], "name": "once"})
    assert [each.id for each in site.api.jobs().jobs if each.name == "once"] == [job.id]


def test_exec_works_with_no_mesos(site):
    job = site.submit(["sleep", "999"])
    site.reach(job, "running")
    assert site.run("exec", job, "--", "printenv", "RANK").stdout == "0\n"
    site.clear()


def test_health_needs_none(site):
    assert request(site, "GET", "/health") == (200, {"ok": True})


def test_a_job_can_be_submitted_with_nothing_but_a_command(site):
    status, job = request(site, "POST", "/v1/jobs", '{"command": ["true"]}', site.token)
    assert (status, job["gpus"]) == (201, 1)
    assert site.reach(job["id"], "succeeded").exit_code == 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("", "not JSON"),
        ("[]", "must be a mapping"),
        ("[" * 100_000, "nested too deeply"),
        ('"' + "x" * (4 << 20) + '"', "limit of 4 MiB"),
        ('{"command": ["a"], "cpus_per_rank": NaN}', "cpus_per_rank"),
        ('{"command": ["\\ud800"]}', "command"),
    ],
    ids=["empty", "list", "deep", "huge", "nan", "surrogate"],
)
def test_a_bad_request_is_refused_with_its_cause(site, body, words):
    status, answer = request(site, "POST", "/v1/jobs", body, site.token)
    assert status == 400
    assert words in answer["error"]


@pytest.mark.parametrize("path", ["999", "999/logs", "999/why", str(10**30)])
def test_an_unknown_job_is_404(site, path):
    assert request(site, "GET", f"/v1/jobs/{path}", token=site.token)[0] == 404


def test_state_is_private(site):
    assert not [path for path in [site.home, *site.home.iterdir()] if path.stat().st_mode & 0o077]
