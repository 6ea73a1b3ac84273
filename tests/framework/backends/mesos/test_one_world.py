"""A gang's ranks make one world, or their user is told."""

import sys
import time

import pytest

from gangline.localcluster.cluster import cpu_agents
from support.installation import shell, site_on_mesos, until_exists
from support.waiting import until

ALONE = "each may be training alone"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with site_on_mesos(tmp_path_factory.mktemp("world"), cpu_agents([4, 4])) as site:
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.clear()


def test_hosts_waits_for_an_even_split(site):
    other = site.submit(until_exists("/never"), gpus=3)
    site.reach(other, "running")
    gang = site.submit(["true"], gpus=4, hosts=2)
    site.reason(gang, f"waiting for job {other}")
    site.api.cancel(other)
    assert [share.gpus for share in site.reach(gang, "succeeded").attempts[0].hosts] == [2, 2]


def test_ranks_learn_their_hosts_and_what_they_were_granted(site):
    script = "echo $GANGLINE_HOSTS $GANGLINE_CPUS $GANGLINE_MEMORY_MIB; cat $GANGLINE_HOSTFILE"
    job = site.submit(
        shell(script), hosts=2, gpus_per_host=3, cpus_per_rank=2, memory_per_rank="3G"
    )
    first, second = (share.host for share in site.reach(job, "succeeded").attempts[0].hosts)
    expected = f"{first},{second} 2 3072\n{first} slots=3\n{second} slots=3\n"
    assert list(site.output(job).values()) == [expected] * 6


def test_ranks_that_never_meet_are_noted_once_and_those_that_meet_are_not(site, tmp_path):
    serves = """
import os, socket, time
if os.environ["RANK"] == "0":
    listener = socket.create_server(("", int(os.environ["MASTER_PORT"])))
time.sleep(999)"""
    met = site.submit([sys.executable, "-c", serves], gpus=2, hosts=2)
    lone_rank = site.submit(["sleep", "999"])
    brief = site.submit(until_exists(tmp_path / "end"), gpus=2)
    site.reach(met, "running")
    with site.start("run", "--gpus", 2, "--hosts", 2, "--", *until_exists(tmp_path / "go")) as run:
        job = int(run.stderr.readline().split()[-1])
        started_at = site.reach(brief, "running").started_at
        until(lambda: time.time() > started_at + 5)  # A shorter job is taken for a trivial one.
        (tmp_path / "end").touch()
        assert ALONE in site.reach(brief, "succeeded").notes[0]
        until(lambda: ALONE in run.stderr.readline())
        assert site.run("status", job).stdout.count(ALONE) == 1
        (tmp_path / "go").touch()
        assert (ALONE in run.stderr.read(), run.wait()) == (False, 0)
    assert site.api.status(met).notes == site.api.status(lone_rank).notes == ()


def test_a_launcher_that_no_reading_of_the_command_could_find_is_noted(site, tmp_path):
    (tmp_path / "torchrun").write_text("import time; time.sleep(999)")
    program = f"import subprocess, sys; subprocess.run([sys.executable, '{tmp_path}/torchrun'])"
    job = site.submit([sys.executable, "-c", program], gpus=2)
    assert "leave torchrun out" in until(lambda: site.api.status(job).notes)[0]


@pytest.mark.parametrize(("condition", "host"), [("host=gpu-1", "gpu-1"), ("host!=gpu-1", "gpu-2")])
def test_a_host_is_required_by_name(site, condition, host):
    submitted = site.run("submit", "--require", condition, "--", "true")
    job = site.reach(int(submitted.stdout), "succeeded")
    assert (job.attempts[0].hosts[0].host, submitted.stderr) == (host, "")


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        ("attr.host!=gpu-1", "no agent has the attribute host; for an agent's name, write host"),
        ("host!=gpu-9", "no active agent is named gpu-9"),
    ],
)
@pytest.mark.parametrize("command", ["submit", "run"])
def test_a_name_that_no_agent_has_is_warned_of(site, command, condition, words):
    assert words in site.run(command, "--require", condition, "--", "true").stderr
