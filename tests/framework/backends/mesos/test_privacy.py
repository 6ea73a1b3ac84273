"""Other users see nothing of a job's command, paths or environment, and nobody sees a secret."""

import sys

import psutil
import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.faults import SharedFolder
from support.installation import shell, until_exists
from support.snooping import client, every_answer, file_contents, found, mesos_state
from support.waiting import until

pytestmark = pytest.mark.production

MARKER = r"(?i)private_[a-z]+"
STALLS = (
    "import time\ndef private_frame(): print('private_print'); time.sleep(600)\nprivate_frame()"
)


@pytest.fixture
def cluster(tmp_path):
    with LocalCluster(tmp_path / "mesos", cpu_agents([1, 1, 1])) as cluster:
        yield cluster


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def fail_in_every_way(site, folder):
    """Returns the jobs, once they have ended."""
    upload = folder / "private_upload"
    script(upload / "private_file.sh", "touch private_written; echo private_print; exit 3")
    interpreted = script(folder / "private_script.sh", "#!/private_interpreter\n")
    stalls = script(folder / "private_stall.py", STALLS)
    common = {"env": {"PRIVATE_NAME": "private_value"}, "secret": ["PRIVATE_KEY"]}
    jobs = [
        site.submit(command, **common, **fields)
        for command, fields in (
            ([sys.executable, stalls], {"stall_timeout": "2s"}),
            (["API_KEY=private_assigned", "python", "train.py"], {}),
            (["python train.py --key private_quoted"], {}),
            (["private_program", "private_argument"], {"name": "chosen"}),
            (["private_{model}"], {"sweep": {"model": ["small", "large"]}}),
            ([interpreted], {}),
            (["true"], {"directory": "/private_directory"}),
            (["true"], {"output": f"{interpreted}/private_output"}),
            (["./private_file.sh"], {"upload": str(upload), "directory": None, "gpus": 2}),
        )
    ]
    jobs.append(site.submit(["private_dependent"], after=[jobs[0]], **common))
    assert [site.api.wait(job, 90).state for job in jobs] == ["failed"] * 9 + ["cancelled"]
    return jobs


def quarantine_a_host(site, cluster, folder):
    """Returns a job that waits for that host."""
    folder.mkdir()
    shared = SharedFolder(cluster, folder)
    shared.unmount(cluster.agents[1])
    site.reach(site.submit(until_exists("/private_never"), require=["host=gpu-1"]), "running")

    def cordons():
        site.api.wait(site.submit(["true"], prefer=["host=gpu-2"], directory=shared.path), 60)
        return site.api.cluster().cordons

    until(cordons)
    return site.submit(["private_waiter"], require=["host=gpu-2"])


def test_no_route_or_log_tells_another_user_of_a_job(cluster, site, tmp_path, monkeypatch):
    monkeypatch.setenv("PRIVATE_INHERITED", "private_inherited")
    site.set_limits(quarantine_time="0s").serve_on(cluster).finish(["true"], gpus=3)
    token, other = client(site, "daemon")
    monkeypatch.setenv("PRIVATE_KEY", "private_secret")
    failed = fail_in_every_way(site, tmp_path)
    monkeypatch.delenv("PRIVATE_KEY")  # The later jobs would inherit it as an ordinary variable.
    site.stop()
    site.set_limits().serve_on(cluster, "--log-format", "json")
    waiter = quarantine_a_host(site, cluster, tmp_path / "private_mount")
    backing_off = site.submit([str(tmp_path / "private_script.sh")], retries=1000)
    site.reason(backing_off, "private_interpreter")
    jobs = [job.id for job in site.api.jobs().jobs]

    seen = every_answer(site, token, jobs) | mesos_state(cluster, cluster.master)
    seen |= {log.name: log.read_text() for log in (site.server_log, *cluster.folder.glob("*.log"))}
    assert found(MARKER, seen) == {("GET /v1/openapi.json", "private_key")}  # a field's name
    assert other.jobs(name="private").jobs == ()
    assert [job.name for job in other.jobs(name="chosen").jobs] == ["chosen"]

    # They still learn what happened,
    members = other.status(failed[4]).members
    assert [other.status(job).name for job in members] == [
        "unnamed[model=small]",
        "unnamed[model=large]",
    ]
    assert other.why(failed[0]).reason == "stalled: no rank printed for 2s"
    assert other.why(failed[3]).reason.endswith(": its program was not found")
    assert other.why(failed[8]).reason.endswith(" exited with code 3")
    assert "went well elsewhere (could not start)" in other.why(waiter).reason
    # and the job's user sees all that was planted.
    own = every_answer(site, site.token, jobs, methods=["GET"])
    planted = """
        frame print stall assigned quoted program argument small script interpreter directory output
        upload file written dependent mount never waiter name value inherited key
    """
    assert {match.lower() for _, match in found(MARKER, own)} >= {
        f"private_{word}" for word in planted.split()
    }
    assert found("private_secret", own) == set()
    site.clear()


def test_a_secret_reaches_ranks_and_exec_and_nothing_else(cluster, site, monkeypatch):
    monkeypatch.setenv("KEY", "private_secret")
    job = site.serve_on(cluster).submit(until_exists("/never"), gpus=3, secret=["KEY"])
    ranks = [psutil.Process(pid) for pid in site.pids(job, 3)]
    assert [rank.environ()["KEY"] for rank in ranks] == ["private_secret"] * 3
    measure = site.run("exec", job, "--rank", 2, "--", *shell("echo ${#KEY}"), env={"KEY": ""})
    assert measure.stdout == "14\n"

    seen = every_answer(site, site.token, [job], methods=["GET"])
    for rank in ranks:
        executor = rank.parent()
        seen[rank.pid] = str([rank.cmdline(), executor.cmdline(), executor.environ()])
    site.clear()
    for daemon in (cluster.master, *cluster.agents):
        seen |= mesos_state(cluster, daemon)
    site.stop()
    seen |= file_contents(*(daemon.folder for daemon in (cluster.master, *cluster.agents)))
    seen |= {log.name: log.read_text() for log in (site.server_log, *cluster.folder.glob("*.log"))}
    assert any(str(name).endswith("task.info") for name in seen)
    assert found("private_secret", seen | file_contents(site.home)) == set()
