import sys

import pytest

import gangline
from gangline.client.handles import JobOptions
from gangline.spec.fields import FIELDS, FILLED_BY_CLIENTS
from gangline.spec.model import JobSpec
from support.faults import two_agents
from support.installation import Site, shell


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    with two_agents(folder) as cluster, Site(folder).serve_on(cluster) as site:
        yield site


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setenv("GANGLINE_HOME", str(site.home))
    return gangline.Client()


def test_a_job_from_submit_to_logs(client, site, tmp_path):
    job = client.submit(shell("echo $RANK $A $PWD"), gpus=2, env={"A": "a"}, directory=tmp_path)
    assert (job.wait(), job.state, job.exit_code) == ("succeeded", "succeeded", 0)
    assert client.job(job.id).logs() == f"0 a {tmp_path}\n1 a {tmp_path}\n"
    assert (job.logs(rank=1), job.logs(attempt=2)) == (f"1 a {tmp_path}\n", "")
    assert site.run("logs", job.id, "--rank", 1, "--attempt", 1).stdout == f"[1] 1 a {tmp_path}\n"


def test_a_wait_can_time_out_and_a_job_be_cancelled(client):
    job = client.submit([sys.executable], gpus=64)
    with pytest.raises(gangline.WaitTimeoutError, match="cannot fit"):
        job.wait(timeout_s=0)
    job.cancel()
    assert (job.wait(), job.why()) == ("cancelled", "cancelled")


def test_errors_are_raised_as_gangline_exceptions(client, site, monkeypatch, tmp_path):
    with pytest.raises(gangline.InvalidRequestError, match="must be a list"):
        client.submit("python train.py")
    with pytest.raises(gangline.InvalidRequestError, match="did you mean gpus"):
        client.submit(["true"], gpu=2)
    with pytest.raises(gangline.InvalidRequestError, match="only text and numbers"):
        client.submit(["true"], name=object())
    with pytest.raises(gangline.NotFoundError):
        client.job(999)
    with pytest.raises(gangline.AuthenticationError):
        gangline.Client(token="wrong").job(1)
    monkeypatch.setenv("GANGLINE_HOME", str(tmp_path))
    with pytest.raises(gangline.NotConfiguredError):
        gangline.Client()


def test_flags_options_and_job_files_have_the_same_fields():
    fields = JobSpec.model_fields.keys() - {"command", *FILLED_BY_CLIENTS}
    assert {field.name for field in FIELDS} == fields
    assert JobOptions.__annotations__.keys() == fields


def test_the_api_describes_itself(site):
    description = site.api.connection.request("GET", "/v1/openapi.json", dict)
    body = description["paths"]["/v1/jobs"]["post"]["requestBody"]["content"]["application/json"]
    assert "gpus" in body["schema"]["properties"]
