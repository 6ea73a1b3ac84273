"""Pulls, archives and the cache, on the standalone server."""

import subprocess
from random import Random

import psutil
import pytest

from gangline.errors import InvalidRequestError
from support.disks import fill_disk, small_disk
from support.image_clusters import image_env
from support.images import cached_images
from support.installation import GANGLINE, Site, shell, until_exists
from support.registries import gate_before
from support.waiting import alive, until

pytestmark = pytest.mark.images


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def site(tmp_path, cache):
    with Site(tmp_path, **image_env(cache), GANGLINE_CPU_DEVICES="3") as site:
        yield site


def sized(layout, tag, mib):
    """A small image, whose random part keeps its size when it is compressed."""
    layer = layout.layer({"random": Random(tag).randbytes(mib << 20)})
    return layout.image(tag, [layout.shell, layer]), layer


def pullers(site):
    children = psutil.Process(site.server.pid).children(recursive=True)
    return [each for each in children if each.name() == "apptainer"]


def test_a_slow_pull_is_shown_shared_and_counted_against_no_limit(site, layout, registry):
    tag, layer = sized(layout, "slow", 8)
    site.serve("--start-timeout", "3s")
    with gate_before(registry, after_bytes=5 << 20) as (address, gate):
        name = registry.push(layout, tag).replace(registry.address, address)
        with site.start("run", "--image", name, "--time-limit", "3s", "--", "true") as run:
            line = next(line for line in run.stderr if "downloaded" in line)
            assert "job 1 is pulling its image on" in line
            second = site.submit(["true"], image=name)
            site.reason(second, "MiB of")
            assert "downloaded" in site.run("why", second).stdout
            # This job outlasts both limits, and so shows that they have passed.
            site.finish(["sleep", "4"], gpus=0)
            assert len(pullers(site)) == 1
            gate.set()
            assert run.wait() == 0
    assert [len(site.reach(job, "succeeded").attempts) for job in (1, second)] == [1, 1]
    assert registry.downloads(layer) == 1


def test_a_cancelled_pull_leaves_nothing_and_another_task_takes_it_over(
    site, cache, layout, registry
):
    tag, _ = sized(layout, "cancelled", 8)
    site.serve()
    with gate_before(registry, after_bytes=5 << 20) as (address, gate):
        name = registry.push(layout, tag).replace(registry.address, address)
        site.reason(first := site.submit(["true"], image=name), "downloaded")
        (apptainer,) = pullers(site)
        site.api.cancel(first)
        site.reach(first, "cancelled")
        assert (alive(apptainer.pid), list(cache.glob("*/*"))) == (False, [])

        site.reason(first := site.submit(["true"], image=name, no_requeue=True), "downloaded")
        (apptainer,) = pullers(site)
        site.reason(second := site.submit(["true"], image=name), "downloaded")
        puller = apptainer.parent()
        puller.parent().kill()  # the executor
        until(lambda: not alive(apptainer.pid) and not alive(puller.pid))
        gate.set()
        site.reach(second, "succeeded")
        site.reach(first, "succeeded")
    assert not list(cache.glob("*/*/scratch"))


def test_the_cache_evicts_what_was_used_longest_ago_but_nothing_in_use(
    site, cache, layout, registry, tmp_path
):
    names = {tag: registry.push(layout, sized(layout, tag, 10)[0]) for tag in "abcd"}
    site.env["GANGLINE_IMAGE_CACHE_SIZE"] = "55M"
    site.serve()

    def cached():
        return "".join(tag for tag in names if layout.digest(tag) in cached_images(cache))

    in_use = site.submit(until_exists(tmp_path / "go"), image=names["a"])
    site.pids(in_use, 1)
    for tag in "bcb":
        site.finish(["true"], image=names[tag])
    assert cached() == "abc"
    site.finish(["true"], image=names["d"])
    assert cached() == "abd"
    assert [path.stat().st_mode & 0o777 for path in cache.iterdir()] == [0o700]

    huge = registry.push(layout, sized(layout, "huge", 60)[0])
    job = site.reach(site.submit(["true"], image=huge), "failed")
    assert "but a user's cache here holds 55 MiB" in job.reason
    assert cached() == "abd"
    (tmp_path / "go").touch()
    site.reach(in_use, "succeeded")


def test_an_image_that_a_cleaner_has_begun_to_delete_is_pulled_again(site, cache, layout, registry):
    tag, layer = sized(layout, "aged", 1)
    name = registry.push(layout, tag)
    site.serve()
    for _ in range(2):
        site.finish(["ls", "/random"], image=name)
    assert registry.downloads(layer) == 1
    (entry,) = cache.glob("*/*")
    cleaned_at = (entry / "root/random").stat().st_ctime_ns
    for path in entry.rglob("*"):
        if path.is_file() and not path.is_symlink() and path.stat().st_ctime_ns <= cleaned_at:
            path.unlink()
    site.finish(["ls", "/random"], image=name)
    assert registry.downloads(layer) == 2


@pytest.mark.root
@pytest.mark.parametrize("free_mib", [2, 16])
def test_a_full_disk_is_the_hosts_fault(site, cache, layout, registry, free_mib):
    """With 16 MiB the layers fit, and it is the unpacking that fails."""
    name = registry.push(layout, sized(layout, "large", 10)[0])
    with small_disk(cache, 64):
        cache.chmod(0o1777)
        filler = fill_disk(cache, leaving=free_mib << 20)
        job = site.serve().submit(["true"], image=name)
        failure = until(lambda: (tried := site.api.status(job).attempts) and tried[0].failure)
        assert (failure.fault, "image cache is full" in failure.message) == ("cluster", True)
        filler.unlink()
        site.reach(job, "succeeded")


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
def test_an_archive_runs_and_is_pinned(site, layout, tmp_path, kind):
    path = tmp_path / "an image: 1.tar"

    def save(tag):
        layout.copy(sized(layout, tag, 1)[0], f"{kind}:{tmp_path}/saved.tar")
        (tmp_path / "saved.tar").rename(path)

    save("saved")
    site.serve()
    run = site.run("run", "--raw", "--image", f"{kind}:{path.name}", "--", "ls", "/random")
    assert run.stdout == "/random\n"
    assert "image_digest: sha256:" in site.run("status", 1).stdout

    save("replaced")
    gate = site.submit(until_exists(tmp_path / "go"))
    job = site.submit(["true"], image=f"{kind}:{path}", after=[gate])
    save("again")
    (tmp_path / "go").touch()
    assert "has been replaced since the job was submitted" in site.reach(job, "failed").reason

    # A client that cannot read the file leaves it to the hosts.
    path.rename(tmp_path / "away")
    assert (
        "No such file" in site.reach(site.submit(["true"], image=f"{kind}:{path}"), "failed").reason
    )
    gate = site.submit(until_exists(f"'{path}'"))
    job = site.submit(["true"], image=f"{kind}:{path}", after=[gate])
    (tmp_path / "away").rename(path)
    site.reach(job, "succeeded")

    subprocess.run(["gzip", path], check=True)
    with pytest.raises(InvalidRequestError, match=f"not a whole, uncompressed {kind}"):
        site.submit(["true"], image=f"{kind}:{path}.gz")


def test_what_an_image_lacks_is_named_and_is_the_jobs_fault(site, layout, registry):
    small = registry.push(layout, sized(layout, "small", 1)[0])
    empty = registry.push(layout, layout.image("empty", [layout.layer({"file": b""})]))
    merged = layout.layer({"usr/bin/app": b"", "bin": "usr/bin"})
    distroless = registry.push(layout, layout.image("distroless", [merged]))
    broken = layout.layer({"etc/resolv.conf": "/run/absent/resolv.conf"})
    dangling = registry.push(layout, layout.image("dangling", [layout.shell, broken]))
    site.serve()
    for command, name, words, code in (
        (["true"], distroless, "the image has no /bin/sh", 126),
        (["true"], dangling, "the image cannot be unpacked", 1),
        (["python"], small, "in the image, python: command not found", 127),
        ([], small, "the image has no command of its own", 1),
        (["true"], empty, "the image has no /bin/sh", 126),
    ):
        job = site.reach(site.submit(command, image=name), "failed")
        assert words in job.reason
        assert (job.exit_code, [each.failure.fault for each in job.attempts]) == (code, ["job"])


def test_a_missing_workdir_is_made_and_a_given_directory_wins(site, layout, registry):
    config = {"Entrypoint": [""], "Cmd": ["sh", "-c", "pwd"], "WorkingDir": "/absent"}
    name = registry.push(layout, layout.image("workdir", [layout.shell], **config))
    run = ("run", "--raw", "--image", name)
    assert site.serve().run(*run).stdout == "/absent\n"
    assert site.run(*run, "--directory", ".").stdout == f"{site.folder}\n"
    assert "the ranks start in the image's /etc" in site.run(*run, "--directory", "/etc").stderr
    site.run(*run, "--mount", f"{site.server_log}:/opt", code=1)
    (attempt,) = site.api.jobs().jobs[-1].attempts
    assert f"cannot --mount {site.server_log}:/opt" in attempt.failure.message


def test_run_needs_no_server_and_doctor_says_what_is_lacking(site, cache, image, tmp_path):
    arguments = ("run", "--raw", "--image", image)
    assert site.run(*arguments).stdout == "own command in /opt\n"
    assert "ok      jobs can run in container images" in site.run("doctor").stdout
    (tmp_path / "bin").mkdir()
    bare = {"PATH": str(tmp_path / "bin")}
    assert "Apptainer is not on" in site.run(*arguments, env=bare, code=1).stderr
    (own,) = cache.iterdir()
    own.chmod(0o777)
    assert "is not private to its user" in site.run("doctor").stdout


@pytest.mark.root
def test_doctor_says_when_user_namespaces_are_off(site):
    script = 'echo 0 >/proc/sys/user/max_user_namespaces; exec "$@"'
    command = ["unshare", "--user", "--map-root-user", *shell(script), "-", GANGLINE, "doctor"]
    said = subprocess.run(command, env=site.env, capture_output=True, text=True).stdout
    assert "cure: allow user namespaces" in said
