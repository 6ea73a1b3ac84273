"""Upgrade from the latest release, on real Mesos, under its running gang and its queue."""

import json
import shlex
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from compatibility.promised import LIST
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.faults import recorded, starts
from support.installation import Site, shell, until_exists
from support.waiting import alive, until

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(1200)]

RELEASE = "fd31358"
ROOT = Path(__file__).parents[2]

PYTHON_CLIENT = """
import gangline

client = gangline.Client()
first = client.submit(["sh", "-c", "echo $WORD $RANK"], gpus=2, env={"WORD": "rank"})
sweep = client.submit(["echo", "{x}"], sweep={"x": [1, 2]}, after=first)
print(sweep.wait(120), len(sweep.members), sweep.logs().split())
print(client.job(first.id).state, first.exit_code, first.logs(rank=1).strip())
too_big = client.submit(["true"], gpus=64)
print(too_big.state, "cannot fit" in too_big.why())
too_big.cancel()
print(too_big.wait(120))
too_big.retry()
print(too_big.state)
too_big.cancel()
try:
    client.job(10**6)
except gangline.NotFoundError:
    print("not found")
"""


class Installation(Site):
    """A site whose `gangline` command is that of another virtualenv."""

    def __init__(self, folder, virtualenv):
        super().__init__(folder)
        self.bin = virtualenv / "bin"

    def start(self, *arguments, **options):
        return super().start(*arguments, executable=self.bin / "gangline", **options)

    def queue(self, *arguments, **options):
        return int(self.run("submit", *arguments, **options).stdout)


def local_mesos(folder, gpus):
    return LocalCluster(folder / "mesos", cpu_agents(gpus))


def pip(*arguments):
    subprocess.run([sys.executable, "-Pm", "pip", "--quiet", *arguments], check=True)


def build_wheel(commit, folder):
    source = folder / "source"
    subprocess.run(["git", "clone", "--quiet", ROOT, source], check=True)
    subprocess.run(["git", "-C", source, "checkout", "--quiet", commit], check=True)
    pip("wheel", "--no-deps", "--wheel-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def install(virtualenv, *arguments):
    pip("--python", virtualenv / "bin/python", "install", "--no-compile", *arguments)


def new_virtualenv(folder, wheel):
    venv.create(folder, symlinks=True)
    install(folder, f"{wheel}[demo]")
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Two virtualenvs with the release, of which `untouched` keeps it, and HEAD's wheel."""
    folder = tmp_path_factory.mktemp("built")
    with ThreadPoolExecutor() as pool:
        head_wheel = pool.submit(build_wheel, "HEAD", folder / "head")
        wheel = build_wheel(RELEASE, folder / "release")
        untouched = pool.submit(new_virtualenv, folder / "untouched", wheel)
        return SimpleNamespace(
            to_upgrade=new_virtualenv(folder / "to-upgrade", wheel),
            untouched=untouched.result(),
            head_wheel=head_wheel.result(),
        )


def test_all_that_the_release_offers_is_on_the_list(built):
    command = [built.untouched / "bin/python", "-P", LIST.with_suffix(".py")]
    released = set(subprocess.check_output(command, text=True).splitlines())
    listed = set(LIST.read_text().splitlines())
    assert released - listed == set()
    assert {entry.split()[0] for entry in released} == {entry.split()[0] for entry in listed}


def test_an_upgrade_under_a_running_gang_and_a_queue(built, tmp_path):
    with (
        local_mesos(tmp_path, [1, 1, 1]) as cluster,
        Installation(tmp_path, built.to_upgrade) as site,
    ):
        old_client = Installation(tmp_path, built.untouched)  # It shares the site's login.
        site.serve_on(cluster)
        site.run("cordon", "gpu-3", "--reason", "new fans")
        guest = {"GANGLINE_TOKEN": site.run("token", "create", "nobody").stdout.strip()}
        finished = finish_jobs(site)
        gang = site.queue("--gpus", 2, "--time-limit", "1h", "--", *recorded(tmp_path))
        pids = site.pids(gang, 2)
        site.reach(gang, "running")
        assert len(site.api.status(gang).attempts[0].hosts) == 2
        assert all(started_by(pid, built.to_upgrade) for pid in pids)
        queued = queue_jobs(site, gang)
        guests_job = site.queue("--gpus", 64, "--", "true", env=guest)
        before = stored_state(site)

        site.stop()
        # Between releases the version number stays the same, and pip would keep what it has.
        install(built.to_upgrade, "--force-reinstall", "--no-deps", built.head_wheel)
        install(built.to_upgrade, f"{built.head_wheel}[demo]")
        site.serve()

        assert_kept(before, stored_state(site))
        assert "about to fail" in old_client.run("logs", finished["failed"]).stdout
        assert old_client.run("logs", finished["succeeded"]).stdout.count("done") == 2
        assert "nobody" in old_client.run("list", "--user", "nobody", env=guest).stdout
        assert old_client.json("status", finished["failed"])["name"] == "sh"
        seen_by_guest = old_client.run("status", finished["failed"], "--json", env=guest).stdout
        assert json.loads(seen_by_guest)["name"] == "unnamed"
        old_client.run("cancel", gang, env=guest, code=1)
        old_client.run("cancel", guests_job, env=guest)
        site.reach(guests_job, "cancelled")
        until(lambda: sum(gang in host.jobs for host in site.api.cluster().hosts) == 2)
        assert {site.api.status(job).state for job in queued.values()} == {"pending"}

        assert all(map(alive, pids))
        for client in (old_client, site):
            assert client.run("exec", gang, "--rank", 1, "--", "printenv", "RANK").stdout == "1\n"
        with old_client.start("logs", "-f", gang) as following:
            try:
                first_line = following.stdout.readline()
            finally:
                (tmp_path / "go").touch()
            assert (first_line + following.stdout.read()).count("started") == 2
            assert following.wait(60) == 0
        old_client.run("wait", gang)
        assert len(site.api.status(gang).attempts) == 1
        assert starts(tmp_path) == [f"{gang}.0", f"{gang}.1"]

        check_queue_runs(site, queued, gang)
        check_command_line(old_client, site)
        check_python_client(old_client)


def started_by(pid, virtualenv):
    """Whether a rank's executor runs on that virtualenv's Python."""
    executor = [str(virtualenv / "bin/python"), "-P", "-m", "gangline.executor"]
    return executor in [parent.cmdline() for parent in psutil.Process(pid).parents()]


def finish_jobs(site):
    jobs = {
        "succeeded": site.queue("--gpus", 2, "--name", "earlier", "--", "echo", "done"),
        "failed": site.queue("--", *shell("echo about to fail; exit 3")),
        "cancelled": site.queue("--gpus", 64, "--", "true"),
    }
    site.run("cancel", jobs["cancelled"])
    for state, job in jobs.items():
        site.reach(job, state)
    return jobs


def queue_jobs(site, gang):
    project = site.folder / "project"
    project.mkdir()
    (project / "data").write_text("uploaded\n")
    plain = ["--env", "GIVEN=given", "--priority", -1, "--retries", 2, "--time-limit", "90m"]
    return {
        "plain": site.queue(
            *plain, "--", *shell("echo $GIVEN $INHERITED"), env={"INHERITED": "inherited"}
        ),
        "sweep": site.queue("--sweep", "x=a,b", "--max-parallel", 1, "--", "echo", "{x}"),
        "after": site.queue("--after", gang, "--gpus", 0, "--", "echo", "after"),
        "upload": site.queue("--upload", project, "--", "cat", "data"),
    }


def stored_state(site):
    """What the server says of its store, less what changes from one moment to the next."""

    def get(path):
        return json.loads(site.api.connection.send("GET", f"/v1/{path}"))

    jobs = {}
    for listed in get("jobs")["jobs"]:
        key = listed["id"]
        job = jobs[key] = get(f"jobs/{key}")
        job["spec"] = get(f"jobs/{key}/spec")
        job["output"] = None if job["members"] else site.output(key)
        if job["ended_at"] is None:
            del job["reason"]
            for host in (host for attempt in job["attempts"] for host in attempt["hosts"]):
                del host["use"]
    return {
        "jobs": jobs,
        "job ids": sorted(jobs),
        "tokens": get("tokens"),
        "cordons": get("cluster")["cordons"],
    }


def assert_kept(before, after, path="state"):
    """`after` has all that `before` has. Only its mappings may have gained keys."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key, value in before.items():
            assert key in after, f"{path}.{key} is gone"
            assert_kept(value, after[key], f"{path}.{key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, pair in enumerate(zip(before, after, strict=True)):
            assert_kept(*pair, f"{path}[{index}]")
    else:
        assert after == before, f"{path} has changed"


def check_queue_runs(site, queued, gang):
    ended = {name: site.reach(job, "succeeded") for name, job in queued.items()}
    assert site.output(queued["plain"]) == {0: "given inherited\n"}
    assert site.output(queued["upload"]) == {0: "uploaded\n"}
    assert site.output(queued["after"]) == {0: "after\n"}
    assert ended["after"].started_at >= site.api.status(gang).ended_at
    first, second = map(site.api.status, ended["sweep"].members)
    assert [site.output(first.id), site.output(second.id)] == [{0: "a\n"}, {0: "b\n"}]
    assert second.started_at >= first.ended_at
    jobs = [*ended.values(), first, second]
    assert "gpu-3" not in {h.host for job in jobs for each in job.attempts for h in each.hosts}


def check_command_line(old_client, site):
    printed = old_client.run("run", "--gpus", 2, "--", *shell("echo rank $RANK")).stdout
    assert sorted(printed.splitlines()) == ["[0] rank 0", "[1] rank 1"]
    old_client.run("run", "--", *shell("exit 7"), code=7)

    job = old_client.queue("--name", "later", "--", *until_exists(site.folder / "never"))
    (pid,) = site.pids(job, 1)
    site.reach(job, "running")
    assert "later" in old_client.run("list", "--state", "running").stdout
    assert "running" in old_client.run("status", job).stdout
    assert old_client.run("exec", job, "--", "printenv", "GANGLINE_JOB_ID").stdout == f"{job}\n"
    old_client.run("cancel", job)
    old_client.run("wait", job, code=1)
    assert (old_client.json("status", job)["state"], alive(pid)) == ("cancelled", False)


def check_python_client(old_client):
    command = [old_client.bin / "python", "-Pc", PYTHON_CLIENT]
    printed = subprocess.check_output(command, cwd=old_client.folder, env=old_client.env, text=True)
    assert printed.splitlines() == [
        "succeeded 2 ['1', '2']",
        "succeeded 0 rank 1",
        "pending True",
        "cancelled",
        "pending",
        "not found",
    ]


def test_the_releases_executor_runs_what_it_can_and_refuses_the_rest(built, tmp_path):
    executor = shlex.join([str(built.untouched / "bin/python"), "-P", "-m", "gangline.executor"])
    with local_mesos(tmp_path, [1, 1]) as cluster, Site(tmp_path) as site:
        site.serve_on(cluster, "--executor-command", executor)
        ordinary = site.submit(until_exists(tmp_path / "go"), gpus=2, time_limit="1h")
        assert all(started_by(pid, built.untouched) for pid in site.pids(ordinary, 2))
        (tmp_path / "go").touch()
        assert len(site.reach(ordinary, "succeeded").attempts) == 1

        refused = site.submit(["touch", "ran"], time_limit="1h", signal="USR1@5m")
        failures = until(
            lambda: [a.failure for a in site.api.status(refused).attempts if a.failure]
        )
        assert "older than the scheduler's" in failures[0].message
        site.clear()
        assert not (tmp_path / "ran").exists()
