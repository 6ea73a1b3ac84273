"""What another user does to the lock files neither blocks a launch nor frees a job's device."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from gangline.executor.host_lock import try_lock
from support.executor import Executor
from support.installation import shell, until_exists
from support.waiting import alive, until

# Root without its powers over other users' files, who can still reach this checkout.
ORDINARY = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner"]
NOBODY = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
FILES = "claiming.lock cpu-0.lock inventory-0.json"
# What the last release's executor does, under a command line like its own.
HOLD_AS_BEFORE = """
import fcntl, os, sys
fcntl.flock(os.open(sys.argv[1], os.O_RDONLY | os.O_CREAT), fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def folder(monkeypatch):
    """A runtime folder that does not exist yet, in a place like /run/lock."""
    with tempfile.TemporaryDirectory(dir="/tmp") as parent:
        os.chmod(parent, 0o1777)
        monkeypatch.setenv("GANGLINE_RUNTIME_DIR", f"{parent}/gangline")
        monkeypatch.setenv("GANGLINE_CPU_DEVICES", "1")
        yield Path(parent, "gangline")


@contextlib.contextmanager
def running(*command, **options):
    """Enter once the command has printed a line. It is to run until its input closes."""
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **options) as it:
        assert it.stdout.readline()
        yield


def as_nobody(folder, script):
    script = f"set -e; mkdir -p -m 1777 gangline; cd gangline; {script}"
    return running(*NOBODY, *shell(script), cwd=folder.parent)


def is_free(name="cpu-0"):
    with contextlib.ExitStack() as held:
        return try_lock(name, held) is not None


@pytest.mark.root
@pytest.mark.production
@pytest.mark.parametrize(
    "script",
    [
        f"touch {FILES}; chmod go-rwx {FILES}; echo",
        "flock claiming.lock sh -c 'echo; cat'",
        "flock cpu-0.lock sh -c 'echo; cat'",
        "flock --shared cpu-0.lock sh -c 'echo; cat'",
        f"mkdir -m 700 {FILES}; echo",
        f"for name in {FILES}; do ln -s /no/where $name; done; echo",
        "chmod 700 .; echo",
        "cd ..; rmdir gangline; touch gangline; echo",
    ],
)
def test_another_user_cannot_block_a_launch(tmp_path, folder, script):
    with (
        as_nobody(folder, script),
        Executor(tmp_path, until_exists("/never"), wrapper=ORDINARY, gpus=1) as executor,
    ):
        assert executor.report().phase == "running"
        assert not is_free()


@pytest.mark.root
def test_a_shell_that_keeps_a_lock_file_open_is_no_job(folder):
    """`flock` has exited. Outside the host's pid namespace, /proc/locks then hides its lock."""
    visible = os.readlink("/proc/self/ns/pid") == "pid:[4026531836]"
    with as_nobody(folder, "exec 9> cpu-0.lock; flock 9; echo; cat"):
        assert is_free() == visible


@pytest.mark.root
def test_deleting_the_files_frees_no_device_even_after_the_executor_has_died(tmp_path, folder):
    with (
        as_nobody(folder, "echo"),
        Executor(tmp_path, shell("sleep 600 & echo $!; wait"), gpus=1) as executor,
    ):
        pid = int(executor.output())
        executor.kill()
    try:
        with (
            as_nobody(folder, "rm -f cpu-0.lock; echo"),
            Executor(tmp_path, ["true"], gpus=1) as it,
        ):
            assert it.result().phase == "failed"
    finally:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not alive(pid) and is_free())


def test_the_last_releases_executors_and_ours_respect_each_other(folder):
    folder.mkdir()
    path = folder / "cpu-0.lock"
    with running(sys.executable, "-c", HOLD_AS_BEFORE, path, "-m", "gangline.executor"):
        assert not is_free()
    with contextlib.ExitStack() as held:
        assert try_lock("cpu-0", held)
        assert subprocess.run(["flock", "--nonblock", path, "true"], check=False).returncode == 1


@pytest.mark.root
def test_the_last_releases_lock_is_respected_on_a_file_that_we_may_not_open(tmp_path, folder):
    holder = [sys.executable, "-c", HOLD_AS_BEFORE, folder / "cpu-0.lock", "gangline.executor"]
    with (
        as_nobody(folder, "touch cpu-0.lock; chmod 600 cpu-0.lock; echo"),
        running(*holder),
        Executor(tmp_path, ["true"], wrapper=ORDINARY, gpus=1) as executor,
    ):
        assert "another job has locked cpu-0" in executor.result().failure.message


@pytest.mark.production
def test_an_executor_that_froze_while_claiming_delays_others_only_briefly(tmp_path, folder):
    with contextlib.ExitStack() as held:
        assert try_lock("claiming", held)
        with Executor(tmp_path, ["true"], gpus=1) as executor:
            assert executor.result().phase == "finished"
