"""A rank behaves as it would in its submitter's shell on that host."""

import json
import resource
import shlex
import socket
import sys
import time
from dataclasses import replace

import pytest

from gangline.localcluster.cluster import cpu_agents
from support.installation import SAVER, shell, site_on_mesos, until_exists
from support.waiting import until

LIMITED = ["prlimit", "--nofile=1024:8192", "--memlock=65536:1048576"]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    agents = [replace(agent, wrapper=LIMITED) for agent in cpu_agents([2, 2])]
    with site_on_mesos(tmp_path_factory.mktemp("shell"), agents) as site:
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.clear()


def read_until(stream, ending):
    text = b""
    while not text.endswith(ending):
        more = stream.buffer.read1()
        assert more, text
        text += more
    return text


@pytest.mark.parametrize("wrapper", ["exec {}", "{}; true"])
def test_cancelled_ranks_save_with_the_help_of_their_children(site, tmp_path, wrapper):
    """KempnerForge#177"""
    command = shell(wrapper.format(shlex.join([*SAVER, "SIGTERM"])))
    job = site.submit(command, gpus=4, grace="10m", directory=str(tmp_path))
    site.pids(job, 4)
    site.api.cancel(job)
    site.reach(job, "cancelled")
    assert len(list(tmp_path.glob("saved-*"))) == 4


def test_the_warning_signal_follows_a_changed_time_limit(site, tmp_path):
    fields = {"time_limit": "2h", "signal": "usr1@30m", "directory": str(tmp_path)}
    job = site.submit([*SAVER, "SIGUSR1"], gpus=4, **fields)
    site.pids(job, 4)
    site.run("update", job, "--time-limit", "30m")
    site.reach(job, "succeeded")
    assert len(list(tmp_path.glob("saved-*"))) == 4


def test_the_warning_signal_comes_while_the_scheduler_is_away(site, tmp_path):
    script = "trap 'touch warned; exit 0' USR2; echo $GANGLINE_DEADLINE; sleep 999 & wait"
    before = time.time()
    job = site.submit(shell(script), time_limit="1h", signal="USR2@3597s", directory=str(tmp_path))
    started_at = site.reach(job, "running").started_at
    site.stop(kill=True)
    until((tmp_path / "warned").exists)
    site.serve().reach(job, "succeeded")
    assert int(before) + 3600 <= int(site.output(job)[0]) <= started_at + 3600


def test_a_warning_that_nothing_handles_kills_nothing(site):
    job = site.submit(["sleep", "999"], time_limit="1h", signal="USR1@3599s")
    assert "SIGUSR1 was not sent" in until(lambda: site.api.status(job).notes)[0]
    assert site.api.status(job).state == "running"


@pytest.mark.parametrize(("umask", "mode"), [(0o077, 0o600), (0o002, 0o664)])
def test_the_umask_comes_along(site, tmp_path, umask, mode):
    """deadline-cloud-worker-agent#380"""
    site.run("run", "--output", tmp_path / "log", "--", "touch", tmp_path / "made", umask=umask)
    assert [(tmp_path / name).stat().st_mode & 0o777 for name in ("log", "made")] == [mode] * 2


@pytest.mark.parametrize(("submitters", "ranks"), [(4096, 4096), (10000, 8192)])
def test_limits_are_the_submitters_as_far_as_the_agent_allows(site, submitters, ranks):
    """skypilot#3004"""

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (submitters, submitters))
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (600, 600))  # as a login host's admin might

    program = """
from resource import *
files = [open("/dev/null") for _ in range(2000)]
print([getrlimit(each)[0] for each in (RLIMIT_NOFILE, RLIMIT_MEMLOCK, RLIMIT_CPU)])"""
    printed = site.run("run", "--raw", "--", sys.executable, "-c", program, preexec_fn=limit).stdout
    assert json.loads(printed) == [ranks, 1048576, resource.getrlimit(resource.RLIMIT_CPU)[0]]


def test_no_variable_is_true_of_the_login_host_only(site):
    """flux-core#3326 and #5258"""
    env = {"TMPDIR": "/only/on/login", "HOSTNAME": "front-end"}
    script = 'rm "$(mktemp)" && test -w "$TMPDIR" && echo $HOSTNAME'
    printed = site.run("run", "--raw", "--", "bash", "-c", script, env=env).stdout
    assert printed == f"{socket.gethostname()}\n"


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (b"#!/bin/sh\r\necho\r\n", "Windows line ends"),
        (b"#!/usr/bin/env bash\r\necho\r\n", "Windows line ends"),
        (b"#!/old/env/bin/python\n", "the interpreter /old/env/bin/python"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
    ],
)
def test_a_script_that_cannot_start_says_why(site, script, words):
    """openpbs#2106"""
    (site.folder / "job").write_bytes(script)
    (site.folder / "job").chmod(0o755)
    assert words in site.run("run", "--", "./job", code=126).stderr


def test_a_script_with_no_interpreter_line_is_run_by_sh(site):
    (site.folder / "plain").write_text('echo "$1"\n')
    (site.folder / "plain").chmod(0o755)
    assert site.finish(["./plain", "a b"]) == ["a b\n"]


def test_ranks_never_tear_each_others_lines_in_one_file(site, tmp_path):
    """Megatron-DeepSpeed#217"""
    program = "import os\nfor n in range(3000): print('rank', os.environ['RANK'], 'line', n)"
    site.finish([sys.executable, "-c", program], gpus=4, output=str(tmp_path / "log"))
    expected = [f"rank {rank} line {n}" for rank in range(4) for n in range(3000)]
    assert sorted((tmp_path / "log").read_text().splitlines()) == sorted(expected)


@pytest.mark.parametrize("gpus", [1, 2])
def test_progress_bars_and_unfinished_lines_arrive_as_written(site, tmp_path, gpus):
    """apolo-cli#1199"""
    script = f"""
        [ $RANK = 0 ] || exit 0
        printf loading; until [ -e {tmp_path}/go ]; do sleep 0.02; done
        printf '\\n\\repoch 1/9'; printf '\\repoch 2/9'; sleep 999"""
    job = site.submit(shell(script), gpus=gpus, output=str(tmp_path / "log"))
    with site.start("logs", "-f", job) as logs:
        assert read_until(logs.stdout, b"loading") == b"[0] loading"
        (tmp_path / "go").touch()
        assert read_until(logs.stdout, b"epoch 2/9").endswith(b"\r[0] epoch 2/9")
        until(lambda: "epoch 2/9" in (tmp_path / "log").read_text())
        site.api.cancel(job)


def test_raw_output_feeds_a_program_and_run_names_its_job(site):
    sweep = ["--sweep", "n=1,2", "--gpus", 2]
    done = site.run("run", "--raw", *sweep, "--", *shell('echo "{\\"n\\": {n}}"'))
    assert [json.loads(line)["n"] for line in done.stdout.splitlines()] == [1, 1, 2, 2]
    assert f"submitted job {site.api.jobs().jobs[-3].id}\n" in done.stderr


def test_tail_gives_each_ranks_last_lines_over_attempts(site):
    job = site.submit(shell("seq ${GANGLINE_ATTEMPT}0 ${GANGLINE_ATTEMPT}2; false"), retries=1)
    site.reach(job, "failed")
    for flags, lines in [
        ("--tail 0", ""),
        ("--tail 2", "21 22"),
        ("--tail 3", "20 21 22"),
        ("--tail 4", "12 20 21 22"),
        ("--tail 99", "10 11 12 20 21 22"),
        ("--tail 1 --attempt 1", "12"),
    ]:
        assert site.run("logs", job, "--raw", *flags.split()).stdout.split() == lines.split()


def test_following_a_tail_goes_on_across_a_restart(site, tmp_path):
    waits = until_exists(tmp_path / "go")[-1]
    job = site.submit(shell(f"seq 100; {waits}; echo end"), gpus=2)
    site.pids(job, 2)
    with site.start("logs", "-f", "--tail", 1, job) as logs:
        assert [logs.stdout.readline().split()[1] for _ in range(2)] == ["started"] * 2
        site.stop(kill=True)
        (tmp_path / "go").touch()
        site.serve()
        assert logs.stdout.read() == "[0] end\n[1] end\n"


def test_a_sweeps_members_share_a_file_in_whole_lines(site, tmp_path):
    script = "printf {n}; touch {n}; until [ -e a -a -e b -a -e go ]; do sleep 0.02; done; echo {n}"
    fields = {"directory": str(tmp_path), "output": "~/log", "env": {"HOME": str(tmp_path)}}
    sweep = site.submit(shell(script), sweep={"n": "a,b"}, **fields)
    until(lambda: site.output(sweep + 1) and site.output(sweep + 2))
    (tmp_path / "go").touch()
    site.reach(sweep, "succeeded")
    assert sorted((tmp_path / "log").read_text().split()) == ["aa", "bb"]
