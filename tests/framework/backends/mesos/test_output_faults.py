"""Jobs' output, when agents freeze, reboot or delete their sandboxes."""

import contextlib
import http.client
import http.server
import shutil
import threading

import psutil
import pytest

from gangline.framework.backends.mesos.sandboxes import Sandboxes
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import NOTHING
from gangline.protocol import codec
from gangline.protocol.api_types import LogChunk
from support.faults import QUICK_PINGS, agent_of, frozen, two_agents
from support.installation import shell, until_exists
from support.output import copied, problems
from support.waiting import until

pytestmark = pytest.mark.production

GONE = "may be missing: its agent no longer has the sandbox"
SILENT = "may be missing: its agent does not answer"


def follow(site, job, cleanup):
    """The chunks of a new follower, with None for a keep-alive."""
    connection = http.client.HTTPConnection("127.0.0.1", site.port, timeout=20)
    cleanup.callback(connection.close)
    headers = {"Authorization": f"Bearer {site.token}"}
    connection.request("GET", f"/v1/jobs/{job}/logs?follow=true", headers=headers)
    lines = connection.getresponse()
    return (codec.decode(line, LogChunk) if line.strip() else None for line in lines)


def read_until(chunks, *phrases):
    """What the follower is sent, until it has had all of these."""
    seen = ""
    while not all(phrase in seen for phrase in phrases):
        if chunk := next(chunks):
            seen += chunk.data.decode() + (chunk.problem or "")
    return seen


def test_a_frozen_agent_delays_only_its_own_output(site, tmp_path):
    script = (
        "echo before $RANK; until [ -e go ]; do sleep 0.05; done; echo after $RANK; "
        "until [ -e end ]; do sleep 0.05; done"
    )
    with two_agents(tmp_path) as cluster, contextlib.ExitStack() as cleanup:
        job = site.serve_on(cluster).submit(shell(script), gpus=2)
        until(lambda: len(site.output(job)) == 2)
        server = psutil.Process(site.server.pid)
        threads = server.num_threads()
        followers = [follow(site, job, cleanup) for _ in range(60)]
        with frozen((agent := agent_of(cluster, site, job)).process.pid):
            followers.append(follow(site, job, cleanup))
            (tmp_path / "go").touch()
            for follower in followers:
                read_until(follower, "before 0", "after 1", f"from {agent.folder.name} {SILENT}")
            assert [next(followers[0]) for _ in range(3)] == [None] * 3
            port = int(agent.flags["port"])
            assert sum(c.raddr[1:] == (port,) for c in server.net_connections()) <= 1
            assert server.num_threads() < threads + 15
            assert site.api.jobs().jobs[0].state == "running"
            assert site.output(job) == {0: "before 0\n", 1: "before 1\nafter 1\n"}
        for follower in followers:
            assert read_until(follower, "after 0") == "after 0\n"
        (tmp_path / "end").touch()
        assert [chunk for chunk in followers[0] if chunk] == [LogChunk(end=True)]


def test_an_attempt_is_copied_even_if_the_next_is_launched_in_the_same_pass(site, tmp_path):
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(shell("echo hello; touch ran; sleep 999"))
        until((tmp_path / "ran").exists)
        site.reason(site.submit(["true"], gpus=2), "holding")  # So an offer is at hand.
        site.api.requeue(job)
        assert until(lambda: copied(site, job, attempt=1), 15) == "hello\n"


def test_output_that_an_agent_lost_in_a_reboot_is_marked_for_good(site, tmp_path):
    with two_agents(tmp_path, master_flags=QUICK_PINGS) as cluster:
        site.serve_on(cluster, "--unreachable-grace", "1s")
        job = site.submit(until_exists(tmp_path / "go"))
        site.pids(job, 1)
        (agent := agent_of(cluster, site, job)).kill_with_descendants()
        (tmp_path / "go").touch()
        shutil.rmtree(agent.folder / "meta")  # It comes back with a new id.
        agent.start()
        site.reach(job, "succeeded")
        until(lambda: GONE in site.run("logs", job).stderr, 10)
    site.stop()
    shown = site.serve().run("logs", job)
    assert shown.stdout.count("started") == 2
    assert f"attempt 1's output from {agent.folder.name} {GONE}" in shown.stderr


def test_a_lost_host_is_not_waited_for_and_is_copied_from_when_it_returns(site, tmp_path):
    script = "echo attempt $GANGLINE_ATTEMPT; [ $GANGLINE_ATTEMPT = 2 ] || { touch ran; sleep 99; }"
    with two_agents(tmp_path, master_flags=QUICK_PINGS) as cluster:
        job = site.serve_on(cluster, "--unreachable-grace", "1s").submit(shell(script))
        site.reach(job, "running")
        until((tmp_path / "ran").exists)
        agent = agent_of(cluster, site, job)
        with frozen(agent.process.pid):
            site.reach(job, "succeeded")
            said = [f"attempt 1's output from {agent.folder.name} {SILENT}"]
            assert problems(site, job) == said

            def calls():
                found = psutil.Process(site.server.pid).net_connections()
                return {c.laddr for c in found if c.raddr[1:] == (int(agent.flags["port"]),)}

            def answered_within_one_call():
                before = calls()
                assert problems(site, job) == said
                return before & calls()

            until(answered_within_one_call, 20)
            site.stop(kill=True)
            site.serve()
        assert until(lambda: copied(site, job, attempt=1), 30) == "attempt 1\n"
        until(lambda: not problems(site, job))


def test_output_is_fetched_from_the_sandbox_of_a_framework_that_was_torn_down(site, tmp_path):
    script = "echo attempt $GANGLINE_ATTEMPT; [ $GANGLINE_ATTEMPT = 2 ] || { touch ran; sleep 99; }"
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(shell(script))
        site.reach(job, "running")
        until((tmp_path / "ran").exists)
        (framework,) = cluster.call("GET_FRAMEWORKS")["frameworks"]
        cluster.call("TEARDOWN", framework_id=framework["framework_info"]["id"])
        site.reach(job, "succeeded")
        assert (site.output(job), problems(site, job)) == ({0: "attempt 1\nattempt 2\n"}, [])


def test_a_deleted_sandbox_does_not_pass_for_a_job_that_printed_nothing(site, tmp_path):
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(until_exists(tmp_path / "go"))
        site.reach(job, "running")
        site.stop()
        (tmp_path / "go").touch()
        (result,) = until(lambda: list(cluster.folder.glob("gpu-*/slaves/**/logs/1.*/result.json")))
        until(result.read_bytes)
        shutil.rmtree(result.parents[2])  # as the agent's garbage collector does
        site.serve().reach(job, "succeeded")
        assert GONE in site.run("logs", job).stderr
        quiet = site.submit(["true"])
        site.reach(quiet, "succeeded")
        assert problems(site, quiet) == []


def test_a_port_that_serves_no_api_does_not_prove_a_sandbox_gone():
    class NoRoutes(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), NoRoutes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        task = TaskHandle("t", "e", "h", "gpu-1", f"127.0.0.1:{server.server_port}", NOTHING)
        with pytest.raises(OSError, match="not being served") as raised:
            Sandboxes(None, lambda: "framework").list_files(task, "logs")
        server.shutdown()
    assert not isinstance(raised.value, FileNotFoundError)
