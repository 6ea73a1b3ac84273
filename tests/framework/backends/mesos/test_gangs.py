"""Gangs on a real master and two agents of four CPU devices each."""

import os
import signal
import sys
import venv
from contextlib import ExitStack

import pytest

from gangline.executor.host_lock import try_lock
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support import master
from support.installation import PRINT_ENV, Site, shell, until_exists
from support.waiting import alive, until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LocalCluster(tmp_path_factory.mktemp("mesos"), cpu_agents([4, 4])) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def shared_site(cluster, tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve_on(cluster) as site:
        yield site


@pytest.fixture
def site(shared_site):
    yield shared_site
    shared_site.clear()


def test_registration(cluster, site):
    info = master.framework(cluster)["framework_info"]
    assert {"GPU_RESOURCES", "PARTITION_AWARE"} <= {c["type"] for c in info["capabilities"]}
    assert (info["principal"], info["roles"], info["checkpoint"]) == ("gangline", ["*"], True)


def test_an_idle_scheduler_holds_nothing_and_a_submit_revives(cluster, site):
    """mesos/storm#50"""
    until(lambda: master.metric(cluster, "/suppressed") == 1)
    until(lambda: not master.framework(cluster).get("offers"))
    assert site.finish(["echo", "hello"]) == ["hello\n"]
    until(lambda: master.metric(cluster, "/suppressed") == 1)
    until(lambda: not master.framework(cluster).get("offers"))


def test_two_gangs_of_six_run_whole_one_after_the_other(cluster, site, tmp_path):
    """kube-batch#158"""
    first = site.submit(until_exists(tmp_path / "go"), gpus=6)
    second = site.submit(["true"], gpus=6)
    site.pids(first, 6)
    site.reason(second, "holding")
    until(lambda: master.offered_gpus(cluster) == 2)
    assert site.api.status(second).attempts == ()
    (tmp_path / "go").touch()
    # The second may launch once the first's four ranks on one host end, before its other two do.
    for job in (first, second):
        assert sum(host.gpus for host in site.reach(job, "succeeded").attempts[-1].hosts) == 6


def test_ranks_learn_their_places(site):
    environments = site.environments(gpus=6)
    places = [[int(e[k]) for k in ("RANK", "LOCAL_RANK", "NODE_RANK")] for e in environments]
    assert places == [[0, 0, 0], [1, 1, 0], [2, 2, 0], [3, 3, 0], [4, 0, 1], [5, 1, 1]]
    assert len({e["GANGLINE_DEVICE_IDS"] for e in environments}) == 6
    assert len({e["PYOPENCL_CTX"] for e in environments}) == 6
    (port,) = {int(e["MASTER_PORT"]) for e in environments}
    assert 21000 <= port < 29000  # from the offer


def test_per_host_starts_one_process_on_each(site):
    environments = site.environments(gpus=4, hosts=2, per_host=True)
    assert [(e["NODE_RANK"], e["NNODES"]) for e in environments] == [("0", "2"), ("1", "2")]
    assert all(len(e["GANGLINE_DEVICE_IDS"].split(",")) == 2 for e in environments)


def test_a_failing_rank_is_named_and_stops_the_rest(site, tmp_path):
    """pytorch#17113"""
    script = f"""
        echo started $$
        until [ $RANK = 2 -a -e {tmp_path}/go ]; do sleep 0.02; done
        echo out of luck; exit 7"""
    job = site.submit(shell(script), gpus=4, hosts=2)
    pids = site.pids(job, 4)
    (tmp_path / "go").touch()
    assert "rank 2 exited with code 7" in site.run("wait", job, code=7).stderr
    assert not any(map(alive, pids))
    assert "| out of luck" in site.run("status", job).stdout


def test_cancel_ends_everything_that_a_rank_started(cluster, site):
    """toil#2655, with a descendant that has left its parent and its session."""
    job = site.submit(shell("(setsid sleep 600 & echo started $!); sleep 600"), gpus=2, hosts=2)
    pids = site.pids(job, 2)
    site.run("cancel", job)
    site.run("wait", job, code=1)
    assert site.json("status", job)["state"] == "cancelled"
    assert not any(map(alive, pids))
    until(lambda: not master.live_tasks(cluster))


def test_run_streams_output_by_rank_and_exits_with_the_jobs_code(site):
    result = site.run("run", "--gpus", 2, "--", *shell("echo rank $RANK; printf end"))
    assert sorted(result.stdout.splitlines()) == ["[0] end", "[0] rank 0", "[1] end", "[1] rank 1"]
    site.run("run", "--", *shell("exit 42"), code=42)
    site.run("run", "--", *shell("kill -9 $$"), code=137)


def test_ctrl_c_cancels_a_run(site):
    with site.start("run", "--", *until_exists("/never")) as run:
        pid = int(run.stdout.readline().split()[-1])
        run.send_signal(signal.SIGINT)
        assert run.wait(60) == 130
    assert not alive(pid)
    assert site.json("list")["jobs"][-1]["state"] == "cancelled"


def test_logs_follow_a_running_job_whose_python_is_unbuffered(site, tmp_path):
    program = f"import os\nprint('early')\nwhile not os.path.exists('{tmp_path}/go'): pass"
    job = site.submit([sys.executable, "-c", program + "\nprint('late')"])
    with site.start("logs", "-f", job) as logs:
        assert logs.stdout.readline() == "[0] early\n"
        (tmp_path / "go").touch()
        assert logs.stdout.read() == "[0] late\n"


def test_arguments_arrive_exactly_as_given(site):
    arguments = [b"", b"a b", b"$HOME", b"--", b"--gpus", b"'\"", b"\xff\xfe", b"x\ny", b"*"]
    program = "import os, sys; print([os.fsencode(a) for a in sys.argv[1:]])"
    result = site.run("run", "--", sys.executable, "-c", program, *arguments)
    assert result.stdout == f"[0] {arguments}\n"


def test_python_is_the_submitters_own(site, tmp_path):
    venv.create(tmp_path / "mine", symlinks=True)
    env = {"PATH": f"{tmp_path}/mine/bin:{os.environ['PATH']}"}
    program = "import os, sys; print(sys.prefix, os.getcwd())"
    result = site.run("run", "--", "python", "-c", program, env=env)
    assert result.stdout == f"[0] {tmp_path}/mine {site.folder}\n"


def test_the_environment_is_inherited_less_masks_rank_variables_and_the_token(site):
    env = {
        "MINE": "é\udcff",
        "GANGLINE_TOKEN": site.token,
        "CUDA_VISIBLE_DEVICES": "5",
        "HIP_VISIBLE_DEVICES": "5",
        "RANK": "9",
        "SLURM_PROCID": "9",
    }
    seen = site.run("run", "--env", "EXTRA=a=b", "--", *PRINT_ENV, env=env).stdout
    assert '"MINE": "\\u00e9\\udcff"' in seen
    assert all(text in seen for text in ('"EXTRA": "a=b"', '"RANK": "0"', '_DEVICES": ""'))
    assert not any(text in seen for text in (site.token, "HIP_VISIBLE", "SLURM", "MESOS_SANDBOX"))
    clean = site.run("run", "--clean-env", "--env", "EXTRA=1", "--", *PRINT_ENV, env=env).stdout
    assert "MINE" not in clean
    assert all(name in clean for name in ("EXTRA", "HOME", "PATH"))


def test_a_missing_directory_is_named_with_its_host(site):
    error = site.run("run", "--gpus", 8, "--directory", "/no/where", "--", "true", code=1).stderr
    assert "on gpu-" in error
    assert "the directory /no/where does not exist there" in error


def test_a_missing_command_is_named(site):
    assert "pyhton: command not found" in site.run("run", "--", "pyhton", code=127).stderr


def test_no_rank_starts_unless_every_host_is_ready(cluster, site, tmp_path, monkeypatch):
    """Someone else has locked one agent's device, so its executor fails at the barrier."""
    monkeypatch.setenv("GANGLINE_RUNTIME_DIR", str(cluster.folder / "gpu-2.devices"))
    with ExitStack() as held:
        assert try_lock("cpu-7", held)
        job = site.submit(shell(f"echo $GANGLINE_ATTEMPT >> {tmp_path}/ran"), gpus=8)
        first = until(lambda: [a for a in site.api.status(job).attempts if a.ended_at])[0]
        assert "another job has locked cpu-7" in first.failure.message
        assert not (tmp_path / "ran").exists()
    last = site.reach(job, "succeeded").attempts[-1]
    assert (tmp_path / "ran").read_text() == f"{last.number}\n" * 8
