"""The executor reads its ranks' stacks, with the real py-spy."""

import os
import signal
import sys

import psutil
import pytest

from gangline.executor import py_spy
from gangline.executor.identity import Identity
from support.executor import Executor
from support.installation import shell
from support.waiting import alive, until

# It prints and blocks in one line, and in C, so that its stack is settled once it has printed.
TRAIN = """\
import multiprocessing, os, signal, threading
def read_shard():
    os.write(1, b"%d\\n" % os.getpid()); signal.pause()
multiprocessing.get_context("fork").Process(target=signal.pause, daemon=True).start()
threading.Thread(target=threading.Event().wait, daemon=True).start()
read_shard()
"""
IN_READ_SHARD = [("read_shard", "train.py", 3), ("<module>", "train.py", 6)]


def executor_of(folder, script, **fields):
    (folder / "train.py").write_text(TRAIN)
    command = shell(script.replace("python", sys.executable))
    return Executor(folder, command, **{"directory": str(folder), "grace_s": 0, **fields})


def places(stack):
    return [(frame.function, frame.file, frame.line) for frame in stack.frames]


def has_yama():
    return py_spy._PTRACE_SCOPE.exists() and int(py_spy._PTRACE_SCOPE.read_text()) > 0


def assert_read_though_forked(stack):
    if has_yama() and os.getuid() != 0:
        assert "ptrace_scope" in stack.problem
    else:
        assert places(stack) == IN_READ_SHARD


def test_it_reads_the_main_thread_and_needs_nothing_of_the_jobs(tmp_path):
    (tmp_path / "py-spy").symlink_to("/bin/false")
    path = {"PATH": f"{tmp_path}:/bin"}
    with executor_of(tmp_path, "exec python train.py", environment=path) as executor:
        executor.output()
        (stack,) = executor.stacks()
    assert (stack.rank, places(stack), stack.problem) == (0, IN_READ_SHARD, None)


@pytest.mark.parametrize(
    "script",
    [
        "timeout 999 python train.py; true",
        "python train.py | python -uc 'import sys; sys.stdout.writelines(sys.stdin)'",
        "python -c 'import signal; signal.pause()' & python train.py",
        "python train.py & wait",
    ],
)
def test_it_finds_the_script_in_a_wrapper(tmp_path, script):
    with executor_of(tmp_path, script) as executor:
        executor.output()
        (stack,) = executor.stacks()
    assert_read_though_forked(stack)


def test_ranks_with_no_stack_say_why(tmp_path):
    script = "[ $RANK = 0 ] || exec sleep 999"
    with executor_of(tmp_path, script, ranks_by_host=(2,)) as executor:
        executor.report_where(lambda report: report.ranks[0].exit_code == 0)
        problems = [stack.problem for stack in executor.stacks()]
    assert problems == ["exited with code 0", "had no Python process"]


def test_a_repeated_request_gets_the_same_answer_and_a_stopped_rank_shows(tmp_path):
    with executor_of(tmp_path, "exec python train.py") as executor:
        rank = psutil.Process(int(executor.output()))
        first = executor.stacks("first")
        rank.send_signal(signal.SIGSTOP)
        until(lambda: rank.status() == psutil.STATUS_STOPPED)
        assert executor.stacks("first") == first
        (stack,) = executor.stacks("second")
    assert (places(stack), stack.problem) == (IN_READ_SHARD, "stopped on a signal")


def test_a_rank_that_is_stuck_in_the_kernel_is_read(tmp_path):
    """posix_spawn sleeps uninterruptibly until its child, which here waits for a FIFO, execs."""
    os.mkfifo(tmp_path / "fifo")
    spawn = "os.posix_spawn('/', ['/'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 9, 'fifo', 0, 0)])"
    (tmp_path / "stuck.py").write_text(f"import os; print(os.getpid()); {spawn}")
    with executor_of(tmp_path, "exec python stuck.py") as executor:
        rank = psutil.Process(int(executor.output()))
        until(lambda: rank.children() and rank.status() == psutil.STATUS_DISK_SLEEP)
        (stack,) = executor.stacks()
    assert (places(stack), stack.problem) == ([("<module>", "stuck.py", 1)], None)


def test_a_huge_stack_is_cut(tmp_path):
    name = "f" * 900
    source = f"def {name}(n):\n n and {name}(n - 1); print(flush=True); signal.pause()\n{name}(500)"
    (tmp_path / "deep.py").write_text(
        f"import signal\nexec(compile({source!r}, 'g' * 900, 'exec'))"
    )
    with executor_of(tmp_path, "exec python deep.py") as executor:
        executor.output()
        (stack,) = executor.stacks()
    assert places(stack) == [("f" * 200, "g" * 200, 2)] * 64


def test_stacks_can_be_read_in_the_grace_period(tmp_path):
    script = "trap '' TERM; exec python train.py"
    with executor_of(tmp_path, script, grace_s=999) as executor:
        executor.output()
        executor.kill_task()
        (stack,) = executor.stacks()
        executor.kill_task(grace_s=0)
    assert places(stack) == IN_READ_SHARD


def test_py_spy_is_killed_at_its_timeout(tmp_path, monkeypatch):
    program = tmp_path / "hangs"
    program.write_text("#!/bin/sh\nexec /bin/sleep 999\n")
    program.chmod(0o755)
    monkeypatch.setattr(py_spy, "_program", lambda: str(program))
    before = set(psutil.Process().children())
    with pytest.raises(py_spy.StackError, match="timed out"):
        py_spy.main_thread_frames(os.getpid(), None, timeout_s=0.1)
    until(lambda: not any(alive(each.pid) for each in set(psutil.Process().children()) - before))


def test_a_failure_of_py_spy_is_passed_on():
    with psutil.Popen(["sleep", "999"]) as not_python:
        try:
            with pytest.raises(py_spy.StackError, match=r"py-spy failed: \w|ptrace_scope"):
                py_spy.main_thread_frames(not_python.pid, None, timeout_s=60)
        finally:
            not_python.kill()


@pytest.mark.root
def test_py_spy_has_only_the_rights_of_the_jobs_user(tmp_path):
    with executor_of(tmp_path, "exec python train.py") as executor:
        roots_process = int(executor.output())
        assert py_spy.main_thread_frames(roots_process, None, timeout_s=60)
        with pytest.raises(py_spy.StackError, match=r"denies|ptrace_scope|Permission denied"):
            py_spy.main_thread_frames(roots_process, Identity(65534, 65534, []), timeout_s=60)
