import json
import subprocess

import psutil
import pytest

from gangline.client.api import Api
from gangline.errors import AuthenticationError, ForbiddenError, NotFoundError
from support.faults import two_agents
from support.installation import GANGLINE, Site, shell, until_exists
from support.waiting import until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_agents(tmp_path_factory.mktemp("access")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def site(cluster, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve_on(cluster) as site:
        yield site


def client(site, user, *flags):
    return Api(site.api.connection.url, site.run("token", "create", user, *flags).stdout)


@pytest.mark.root
def test_a_job_runs_as_its_tokens_user_with_that_users_rights(site, tmp_path):
    nobody = client(site, "nobody")
    job = nobody.wait(nobody.submit({"command": shell("id -un; id -G"), "directory": "/"}).id)
    assert (job.user, site.output(job.id)) == ("nobody", {0: "nobody\n65534\n"})
    job = nobody.submit({"command": ["true"], "directory": "/", "output": f"{tmp_path}/planted"})
    assert "Permission denied" in nobody.wait(job.id).reason


def test_a_user_that_the_host_lacks_never_runs_as_someone_else(site, tmp_path):
    ghost = client(site, "no_such_user")
    job = ghost.wait(ghost.submit({"command": ["touch", f"{tmp_path}/ran"]}).id)
    assert ("there is no user" in job.reason, (tmp_path / "ran").exists()) == (True, False)


def test_users_touch_only_their_own_jobs_and_admins_all(site):
    job = site.submit(shell("echo private; exit 1"))
    assert site.reach(job, "failed").attempts[0].failure.last_lines == ("private",)
    user, admin = client(site, "daemon"), client(site, "bin", "--admin")
    for api_call in (
        lambda api: api.cancel(job),
        lambda api: list(api.logs(job)),
        lambda api: api.connection.request("GET", f"/v1/jobs/{job}/spec", dict),
        lambda api: api.uncordon("gpu-1", None),
        lambda api: api.connection.request("POST", "/v1/tokens", dict, {"user": "games"}),
    ):
        with pytest.raises(ForbiddenError):
            api_call(user)
        assert api_call(admin) is not None
    assert "private" not in str(user.status(job)) + str(user.jobs())


def test_an_admin_cannot_become_root_or_the_owner(site):
    admin = client(site, "bin", "--admin").connection
    for user in ("root", site.json("token", "list")["tokens"][0]["user"]):
        with pytest.raises(ForbiddenError, match="only the server's owner"):
            admin.request("POST", "/v1/tokens", dict, {"user": user})
    with pytest.raises(ForbiddenError):
        admin.request("DELETE", "/v1/tokens/1", dict)


def test_login_and_revoke(site, tmp_path):
    token, laptop = site.run("token", "create", "daemon").stdout, Site(tmp_path)
    assert not any(
        token.strip().encode() in path.read_bytes() for path in site.home.glob("jobs.db*")
    )
    laptop.run("login", site.api.connection.url, env={"GANGLINE_TOKEN": "wrong"}, code=1)
    assert not laptop.home.exists()
    with laptop.start("login", site.api.connection.url, stdin=subprocess.PIPE) as login:
        assert "as daemon" in login.communicate(token)[1]
    mine = laptop.json("token", "list")["tokens"]
    assert {each["user"] for each in mine} == {"daemon"}
    site.run("token", "revoke", mine[-1]["id"])
    with pytest.raises(AuthenticationError, match="revoked"):
        Api(site.api.connection.url, token).jobs()


def test_secrets_stay_out_of_logs_arguments_and_the_masters_state(cluster, site):
    job = site.submit(until_exists("/never"), env={"KEY": "hunter2"})
    executor = psutil.Process(*site.pids(job, 1)).parent()
    logs = [site.server_log, *cluster.folder.glob("*.log"), *cluster.folder.rglob("stderr")]
    exposed = [path.read_text() for path in logs]
    exposed += [
        json.dumps(cluster.call("GET_STATE")),
        str([executor.cmdline(), executor.environ()]),
    ]
    secrets = ("hunter2", site.token, json.loads(cluster.credential_file.read_text())["secret"])
    assert not [secret for secret in secrets for text in exposed if secret in text]
    site.clear()


def test_tls(tmp_path):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key -out cert -addext"
    subprocess.run([*make.split(), "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    with Site(tmp_path).serve("--cpu-devices", 1, "--tls-cert", "cert", "--tls-key", "key") as site:
        assert site.run("run", "--", "echo", "safe").stdout == "[0] safe\n"
        laptop, url = Site(tmp_path / "laptop", GANGLINE_TOKEN=site.token), site.api.connection.url
        assert url.startswith("https://")
        assert "certificate verify failed" in laptop.run("login", url, code=1).stderr
        laptop.run("login", url, "--ca-file", tmp_path / "cert")
        assert "succeeded" in laptop.run("list").stdout


@pytest.mark.root
def test_listening_beyond_loopback_without_tls_is_warned_of(tmp_path):
    site = Site(tmp_path)
    serve = [GANGLINE, "serve", "--cpu-devices", "1", "--listen", "0.0.0.0"]
    with subprocess.Popen(
        ["unshare", "--net", *serve], env=site.env, stderr=subprocess.PIPE
    ) as server:
        first_line = server.stderr.readline()
        server.terminate()
    assert b"without TLS" in first_line


def test_output_expires(tmp_path):
    with Site(tmp_path).serve("--cpu-devices", 1, "--keep-logs", "2s") as site:
        site.reach(site.submit(["echo"]), "succeeded")
        until(lambda: list((site.home / "logs").iterdir()))

        def expired():
            try:
                site.output(1)
            except NotFoundError as error:
                return "output is kept for 2s" in str(error)

        until(expired)
        site.stop()
        site.serve()
        until(lambda: not list((site.home / "logs").iterdir()))


@pytest.mark.root
def test_another_users_rank_can_open_its_own_output_and_hostfile(site):
    nobody = client(site, "nobody")
    script = "echo out > /dev/stdout; echo err > /dev/stderr; cat $GANGLINE_HOSTFILE"
    job = nobody.wait(nobody.submit({"command": shell(script), "directory": "/"}).id)
    assert site.output(job.id) == {0: f"out\nerr\n{job.attempts[-1].hosts[0].host} slots=1\n"}
