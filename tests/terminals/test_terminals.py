"""`run -it`, `exec -it` and `-i`, through a real pty, on real Mesos."""

import hashlib
import select
import signal
import socket
import socketserver
import subprocess
import sys
import threading
from random import Random

import psutil
import pytest

from gangline.errors import InvalidRequestError
from support.installation import Site, shell, until_exists
from support.terminals import BASH, PROMPT, Keyboard, started
from support.waiting import alive, until

SLEEP = "sh -c 'echo sleep''ing; exec sleep 600'"


def last_job(site):
    return site.api.jobs().jobs[-1]


def pid_printed(keyboard, name):
    keyboard.expect(rf"{name}=(\d+)\s")
    return int(keyboard.match[1])


@pytest.mark.parametrize("how", ["run", "exec"])
def test_a_terminal_has_its_size_ctrl_c_job_control_and_an_exit_code(site, how):
    job = [site.reach(site.submit(until_exists("/never")), "running").id] if how == "exec" else []
    with Keyboard(site, how, "-it", *job, "--", *BASH) as keyboard:
        keyboard.enter("echo $TERM $RANK $GANGLINE_DEVICE_IDS $(stty size)")
        keyboard.expect(r"vt220 0 cpu-\d 24 80")
        keyboard.setwinsize(50, 132)
        keyboard.enter("until [ \"$(stty size)\" = '50 132' ]; do sleep 0.05; done")
        keyboard.enter(SLEEP)
        keyboard.expect_exact("sleeping")
        keyboard.sendcontrol("z")
        keyboard.expect_exact("Stopped")
        keyboard.enter("kill -9 %1; " + SLEEP)
        keyboard.expect_exact("sleeping")
        keyboard.sendintr()
        keyboard.enter("echo code=$?")
        keyboard.expect_exact("code=130")
        keyboard.enter("sleep 600 & exit 7")
        assert keyboard.exit_code() == 7
    if how == "run":
        assert last_job(site).exit_code == 7
        assert "code=130" in site.output(last_job(site).id)[0]


def test_breakpoint_works_on_rank_0_of_a_gang_whose_other_ranks_are_shown(site):
    script = (
        "import os; answer = 6 * 7; rank = os.environ['RANK']\n"
        "print('rank', rank, 'tty', os.isatty(0))\n"
        "if rank == '0': breakpoint()"
    )
    with Keyboard(site, "run", "-it", "--gpus", 3, "--", sys.executable, "-c", script) as keyboard:
        keyboard.logfile_read = seen = Recorder()
        keyboard.expect_exact("(Pdb)")
        keyboard.sendline("p answer")
        keyboard.expect_exact("42")
        (group, _) = site.api.stacks(last_job(site).id).groups
        keyboard.sendline("continue")
        assert keyboard.exit_code() == 0
    assert group.ranks == (0,)
    for line in ("rank 0 tty True", "[1] rank 1 tty False", "[2] rank 2 tty False"):
        assert f"{line}\r" in "".join(seen)


class Recorder(list):
    write = list.append

    def flush(self):
        pass


@pytest.mark.parametrize("how", ["run", "exec"])
def test_100_mib_pass_through_a_pipe_unchanged(site, tmp_path, how):
    data = Random(0).randbytes(1 << 20) * 100
    (tmp_path / "in").write_bytes(data)
    job = [site.reach(site.submit(until_exists("/never")), "running").id] if how == "exec" else []
    command = shell("cat; echo done >&2")
    with (tmp_path / "in").open("rb") as source:
        done = site.run(how, "-i", *job, "--", *command, stdin=source, text=False)
    assert hashlib.sha256(done.stdout).digest() == hashlib.sha256(data).digest()
    assert done.stderr.endswith(b"done\n")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_input_that_is_cut_short_never_looks_complete(site, tmp_path, number):
    command = shell(f"echo reading; cat && touch {tmp_path}/complete")
    with started(site, "run", "-i", "--", *command, stdin=subprocess.PIPE) as client:
        assert client.stdout.readline() == "reading\n"
        client.send_signal(number)
        client.wait()
    job = site.api.wait(last_job(site).id)
    assert job.state == "cancelled" or "its client left" in job.reason
    assert not (tmp_path / "complete").exists()


def test_a_shell_that_reads_its_script_from_a_pipe_is_not_hung_up(site):
    script = "trap 'echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done\n"
    with started(site, "run", "-i", "--", "bash", stdin=subprocess.PIPE) as client:
        print(script, file=client.stdin, flush=True)
        assert client.stdout.readline() == "ready\n"
        site.api.cancel(last_job(site).id)
        assert client.stdout.readline() == "saved\n"


def test_a_terminal_outlasts_a_restart_of_the_server(site):
    with Keyboard(site, "run", "-it", "--", *BASH) as keyboard:
        keyboard.enter("kept=yes")
        keyboard.expect_exact(PROMPT)
        site.stop()
        keyboard.expect_exact("trying again")
        site.serve()
        keyboard.sendline("echo kept=$kept; exit")
        keyboard.expect_exact("kept=yes")
        assert keyboard.exit_code() == 0


def test_a_cancel_lets_the_foreground_save_and_hangs_the_shell_up(site):
    saver = 'sh -c \'trap "echo sav""ed; exit" TERM; echo wait""ing; while :; do :; done\''
    with Keyboard(site, "run", "-it", "--grace", "1h", "--", *BASH) as keyboard:
        keyboard.enter(saver)
        keyboard.expect_exact("waiting")
        site.api.cancel(last_job(site).id)
        keyboard.expect_exact("saved")
        assert keyboard.exit_code() == 1
    assert last_job(site).state == "cancelled"


def test_what_a_terminal_starts_holds_the_locks_and_dies_with_the_executor(site):
    job = site.submit(until_exists("/never"), no_requeue=True)
    rank = psutil.Process(*site.pids(job, 1))
    site.reach(job, "running")
    assert rank.parent().children() == [rank]  # No SSH server runs until it is called.
    with Keyboard(site, "exec", "-it", job, "--", *BASH) as keyboard:
        keyboard.enter("setsid nohup sh -c 'echo daemon=$$; exec sleep 600' | cat &")
        daemon = pid_printed(keyboard, "daemon")
        assert any(".devices/" in file.path for file in psutil.Process(daemon).open_files())
        rank.parent().kill()
        until(lambda: not alive(daemon))
        assert keyboard.exit_code() == 1


def test_a_job_whose_client_has_gone_ends_after_the_stated_time(tmp_path):
    with Site(tmp_path).serve("--cpu-devices", 2, "--detach-timeout", "3s") as site:
        with Keyboard(site, "run", "-it", "--", *BASH) as keyboard:
            keyboard.enter("echo shell=$$")
            pid = pid_printed(keyboard, "shell")
            keyboard.kill(signal.SIGKILL)
        never_attached = site.submit(["true"], interactive="terminal")
        for job in (1, never_attached):
            assert "its client has been gone for 3s" in site.reach(job, "failed").reason
        assert not alive(pid)
        with pytest.raises(InvalidRequestError, match="needs a client"):
            site.api.retry(1)
        only_rank_0_ends = shell("[ $RANK = 0 ] || sleep 600")
        done = site.run("run", "-it", "--gpus", 2, "--", *only_rank_0_ends, code=124)
        assert "outlasted rank 0 by 3s" in done.stderr


def test_closing_the_terminal_cancels_the_job(site):
    with Keyboard(site, "run", "-it", "--", *BASH) as keyboard:
        keyboard.expect_exact(PROMPT)
        keyboard.kill(signal.SIGHUP)
        site.reach(last_job(site).id, "cancelled")


def test_closing_the_terminal_cancels_a_job_that_is_still_queued(site):
    with Keyboard(site, "run", "-it", "--gpus", 64, "--", *BASH) as keyboard:
        keyboard.expect_exact("submitted job")
        keyboard.kill(signal.SIGHUP)
        site.reach(last_job(site).id, "cancelled")


def test_a_proxy_that_drops_the_upgrade_is_named_and_the_job_is_cancelled(site):
    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", site.port)) as server:
                peers = {self.request: server, server: self.request}
                while data := (source := select.select(list(peers), [], [])[0][0]).recv(1 << 16):
                    peers[source].sendall(data.replace(b"Upgrade:", b"Dropped:"))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        url = f"http://127.0.0.1:{proxy.server_address[1]}"
        env = {"GANGLINE_URL": url, "GANGLINE_TOKEN": site.token}
        try:
            assert "a proxy" in site.run("run", "-it", "--", *BASH, env=env, code=2).stderr
        finally:
            proxy.shutdown()
    site.reach(last_job(site).id, "cancelled")


def test_mistakes_are_named(site):
    assert (
        "nonesuch: command not found" in site.run("run", "-it", "--", "nonesuch", code=127).stderr
    )
    assert "goes with `gangline run`" in site.run("submit", "-it", "--", "sh", code=2).stderr
    assert "excludes retries" in site.run("run", "-i", "--retries", 1, "--", "sh", code=2).stderr
    job = site.reach(site.submit(until_exists("/never")), "running").id
    assert "cannot run nonesuch" in site.run("exec", "-i", job, "--", "nonesuch", code=127).stderr
