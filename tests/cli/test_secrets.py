"""`--secret`, from the command line, a job file and Python."""

import json

import pytest

import gangline
from gangline.errors import ForbiddenError, InvalidRequestError
from gangline.spec.model import parse_spec
from support.installation import GANGLINE, Site, shell
from support.snooping import client

PRINT_KEY = shell('echo "$KEY"; exit 1')


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 1) as site:
        yield site


def stored(site, job):
    return json.loads(site.api.connection.send("GET", f"/v1/jobs/{job}/spec"))


def submit(site, *arguments, **env):
    job = int(site.run("submit", *arguments, env=env).stdout)
    site.api.wait(job, 60)
    return job


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--secret", "UNSET"], "UNSET is not set here"),
        (["--secret", "KEY=s3cr3t"], "only a variable's name"),
        (["--secret", "sk-s3cr3t"], "only a variable's name"),
        (["--secret", "RANK"], "RANK is set by Gangline"),
        (["--secret", "KEY", "--env", "KEY=s3cr3t"], "KEY is also in env"),
    ],
)
def test_a_mistake_is_refused_without_quoting_a_value(site, flags, words):
    said = site.run("submit", *flags, "--", "true", env={"KEY": "s3cr3t"}, code=2).stderr
    assert (words in said, "s3cr3t" in said) == (True, False)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"secret": ["KEY"]}, "no value came for KEY"),
        ({"secret": ["KEY=s3cr3t"]}, "only a variable's name"),
        ({"secret": {"KEY": "s3cr3t"}}, "must be a valid list"),
        ({"secret": ["KEY"], "env": {"KEY": "s3cr3t"}}, "also in env"),
        ({"secret": ["KEY"], "secret_values": {"KEY": "s3cr3t\0"}}, "NUL"),
        ({"secret_values": {"RANK": "s3cr3t"}}, "does not list"),
    ],
)
def test_the_server_checks_too(site, fields, words):
    with pytest.raises(InvalidRequestError, match=words) as refusal:
        site.api.connection.send("POST", "/v1/jobs", {"command": ["true"], **fields})
    assert "s3cr3t" not in str(refusal.value)


def test_a_spec_never_gives_a_value_back():
    values = {"KEY": "s3cr3t"}
    spec = parse_spec(
        {"command": ["true"], "secret": "KEY", "secret_values": values, "inherited_env": values}
    )
    assert spec.secret_values == values
    assert "s3cr3t" not in repr(spec) + str(spec) + spec.model_dump_json()


def test_a_job_file_names_secrets_and_a_sweep_leaves_them_unfilled(site):
    fields = {"command": shell("echo {n} $KEY $MORE"), "secret": ["KEY"], "sweep": {"n": [1]}}
    (site.folder / "job.yaml").write_text(json.dumps(fields))
    sweep = submit(site, "job.yaml", "--clean-env", "--secret", "MORE", KEY="a{n}", MORE="b")
    assert site.output(sweep + 1) == {0: "1 a{n} b\n"}


@pytest.mark.production
def test_retry_and_like_take_the_value_anew(site):
    job = submit(site, "--secret", "KEY", "--", *PRINT_KEY, KEY="first")
    assert "KEY" not in stored(site, job)["inherited_env"]
    for again in (["retry", job], ["submit", "--like", job]):
        assert "KEY is not set here" in site.run(*again, code=2).stderr
    with pytest.raises(InvalidRequestError, match="no value came for KEY"):
        site.api.connection.send("POST", f"/v1/jobs/{job}/retry")
    site.run("retry", job, env={"KEY": "second"})
    site.api.wait(job, 60)
    assert site.output(job) == {0: "first\nsecond\n"}
    assert site.output(submit(site, "--like", job, KEY="third")) == {0: "third\n"}


@pytest.mark.production
def test_like_moves_a_name_between_env_and_secret(site):
    plain = submit(site, "--env", "KEY=old", "--", *PRINT_KEY, KEY="inherited")
    hidden = submit(site, "--like", plain, "--secret", "KEY", KEY="new")
    spec = stored(site, hidden)
    assert (site.output(hidden), spec["env"], "KEY" in spec["inherited_env"]) == (
        {0: "new\n"},
        {},
        False,
    )
    assert stored(site, submit(site, "--like", hidden, "--env", "KEY=open"))["secret"] == []


def test_python_retries_a_sweeps_member_with_a_new_value(site, monkeypatch):
    monkeypatch.setenv("KEY", "first")
    sweep = gangline.Client(site.api.connection.url, site.token).submit(
        [*PRINT_KEY, "{n}"], secret=["KEY"], sweep={"n": [1]}
    )
    assert sweep.wait(60) == "failed"
    monkeypatch.setenv("KEY", "second")
    sweep.members[0].retry()
    assert (sweep.wait(60), sweep.logs()) == ("failed", "first\nsecond\n")


def test_a_job_without_secrets_is_retried_without_a_body(site):
    job = site.api.cancel(site.submit(["true"], gpus=64)).id
    answer = site.api.connection.send("POST", f"/v1/jobs/{job}/retry")
    assert json.loads(answer)["state"] == "pending"
    site.clear()


@pytest.mark.production
def test_an_admins_variables_never_go_to_another_users_job(site, monkeypatch):
    monkeypatch.setenv("KEY", "the user's")
    _, user = client(site, "daemon")
    job = user.cancel(user.submit({"command": ["true"], "secret": ["KEY"], "gpus": 64}).id).id
    monkeypatch.delenv("KEY")  # If the admin's client looked for it, it would say that it is unset.
    with pytest.raises(ForbiddenError, match="only that user can retry it"):
        site.api.retry(job)
    with pytest.raises(ForbiddenError):
        site.api.connection.send("POST", f"/v1/jobs/{job}/retry", {"secret_values": {"KEY": "x"}})
    like, env = ("submit", "--like", job), {"KEY": "the admin's"}
    assert "would get your own KEY" in site.run(*like, env=env, code=2).stderr
    site.run(*like, "--secret", "KEY", env=env)
    site.clear()


def test_a_job_that_a_rank_submits_does_not_inherit_its_secrets(site):
    job = submit(site, "--secret", "KEY", "--", GANGLINE, "submit", "--", "true", KEY="s3cr3t")
    assert "s3cr3t" not in str(stored(site, int(site.output(job)[0])))
    site.clear()


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["API_KEY=s3cr3t", "python", "train.py"], "--secret API_KEY"),
        (["API_KEY='a s3cr3t' python train.py"], "--env API_KEY=VALUE"),
        (["python train.py --key s3cr3t"], "leave the quotes out"),
    ],
)
def test_a_command_for_a_shell_gets_advice_and_a_harmless_name(site, command, advice):
    submitted = site.run("submit", "--", *command)
    job = site.api.wait(int(submitted.stdout), 60)
    assert (advice in submitted.stderr, advice in job.reason, job.name) == (True, True, "train.py")
    assert "s3cr3t" not in submitted.stderr + str(job)
