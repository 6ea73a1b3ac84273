"""Pinning and logins, against the reference registry and with skopeo as a second opinion."""

import subprocess

import pytest

from gangline import Client
from gangline.errors import InvalidRequestError, UnavailableError
from support.image_clusters import image_env
from support.images import ARCHITECTURE, cached_images
from support.installation import Site, shell
from support.registries import PASSWORD, Registry
from support.snooping import client, every_answer
from support.waiting import until

pytestmark = pytest.mark.images


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    env = image_env(folder / "cache") | {"DOCKER_CONFIG": str(folder / "no-docker")}
    with Site(folder, **env).serve("--cpu-devices", 2) as site:
        yield site


def version(layout, text, **options):
    return layout.image(text, [layout.shell, layout.layer({"version": text.encode()})], **options)


def test_a_tag_is_pinned_once_for_members_retries_and_copies(site, layout, registry, tmp_path):
    name = registry.push(layout, version(layout, "first"), "team/moving:1")
    inspect = ["skopeo", "inspect", "--tls-verify=false", "--format={{.Digest}}"]
    digest = subprocess.check_output([*inspect, f"docker://{name}"], text=True).strip()
    gate = site.submit(shell(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"))
    command = shell(f"cat /version; test -e {tmp_path}/{{n}}")
    (tmp_path / "1").touch()
    sweep = site.submit(command, image=name, sweep={"n": [1, 2]}, after=[gate])
    registry.push(layout, version(layout, "second"), "team/moving:1")
    (tmp_path / "go").touch()
    site.reach(sweep, "failed")
    (tmp_path / "2").touch()
    site.run("retry", sweep)
    site.reach(sweep, "succeeded")
    assert [site.output(sweep + n)[0] for n in (1, 2)] == ["first", "firstfirst"]
    assert f"image_digest: {digest}" in site.run("status", sweep + 1).stdout
    assert site.run("run", "--raw", "--like", sweep + 1).stdout.strip() == "first"
    anew = site.run("run", "--raw", "--like", sweep + 1, "--image", name)
    assert anew.stdout.strip() == "second"
    assert site.finish(["cat", "/version"], image=f"{name}@{digest}") == ["first"]


def test_an_index_gives_this_hosts_architecture_or_says_what_it_has(site, layout, registry):
    foreign = version(layout, "foreign", architecture="s390x")
    both = registry.push(layout, layout.index("both", foreign, version(layout, "native")))
    assert site.finish(["cat", "/version"], image=both) == ["native"]
    for tag in (foreign, layout.index("only-foreign", foreign)):
        job = site.reach(site.submit(["true"], image=registry.push(layout, tag)), "failed")
        (attempt,) = job.attempts
        assert f"built for linux/s390x, but this host is linux/{ARCHITECTURE}" in job.reason
        assert attempt.failure.fault == "job"


def test_a_missing_image_or_registry_is_refused_at_submission(site, registry, image, silent_port):
    with pytest.raises(InvalidRequestError, match=f"team/plain:2 is not in {registry.address}"):
        site.submit(["true"], image=image.replace("plain:1", "plain:2"))
    with pytest.raises(UnavailableError, match="cannot be reached: Connection refused"):
        site.submit(["true"], image=f"127.0.0.1:{silent_port}/a")
    with pytest.raises(InvalidRequestError, match="is not in"):
        site.submit(["true"], image=f"127.0.0.1:{site.port}/no-registry")


def test_by_digest_a_missing_image_is_the_jobs_fault_and_a_dead_registry_is_not(
    site, registry, silent_port
):
    digest = f"sha256:{'0' * 64}"
    job = site.reach(site.submit(["true"], image=f"{registry.address}/a@{digest}"), "failed")
    assert [each.failure.fault for each in job.attempts] == ["job"]
    assert f"a@{digest} is not in {registry.address}" in job.reason
    job = site.submit(["true"], image=f"127.0.0.1:{silent_port}/a@{digest}")
    failure = until(lambda: (tried := site.api.status(job).attempts) and tried[0].failure)
    assert (failure.fault, "cannot be reached" in failure.message) == ("cluster", True)
    site.clear()


@pytest.mark.parametrize("login", ["password", "token"])
def test_a_private_image_needs_the_users_own_login(site, layout, tmp_path, login):
    with Registry(tmp_path / "registry", login) as registry:
        name = registry.push(layout, version(layout, f"behind-a-{login}"))
        run = ("run", "--raw", "--image", name, "--", "cat", "/version")
        said = site.run(*run, code=2).stderr
        assert "needs a login" in said
        assert f"docker login {registry.address}" in said
        wrong = registry.docker_config(tmp_path / "wrong", password="wrong")
        assert "refused the login of tester" in site.run(*run, env=wrong, code=2).stderr
        # With a digest, only the host asks the registry.
        pinned = f"{name}@{layout.digest(f'behind-a-{login}')}"
        job = site.reach(site.submit(["cat", "/version"], image=pinned), "failed")
        assert "needs a login" in job.reason
        assert [each.failure.fault for each in job.attempts] == ["job"]
        right = registry.docker_config(tmp_path / "right")
        site.run("retry", job.id, env=right)
        site.reach(job.id, "succeeded")
        assert site.run(*run, env=right).stdout.strip() == f"behind-a-{login}"


def test_a_public_image_needs_only_an_anonymous_token(site, layout, tmp_path):
    with Registry(tmp_path / "registry", "token") as registry:
        name = registry.push(layout, version(layout, "for-all"), "public/image")
        assert site.finish(["cat", "/version"], image=name) == ["for-all"]


@pytest.mark.root
def test_a_login_is_shown_nowhere_and_erased(site, layout, private_registry, tmp_path, monkeypatch):
    name = private_registry.push(layout, version(layout, "secret"), "marked-team/marked-image")
    for variable, value in private_registry.docker_config(tmp_path).items():
        monkeypatch.setenv(variable, value)
    job = Client(site.api.connection.url, site.token).submit(shell("env; exit 1"), image=name)
    assert job.wait() == "failed"
    assert layout.digest("secret") in cached_images(site.folder / "cache")
    own = str(every_answer(site, site.token, [job.id], methods=["GET"])) + job.logs()
    assert (name in own, PASSWORD in own) == (True, False)
    others = str(every_answer(site, client(site, "daemon")[0], [job.id]))
    assert "marked-" not in others + site.server_log.read_text()

    def files_with_it():
        files = [*site.home.rglob("*"), *site.folder.glob("cache/*/*/*")]
        return [path for path in files if path.is_file() and PASSWORD.encode() in path.read_bytes()]

    until(lambda: not files_with_it())
