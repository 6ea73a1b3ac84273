"""Which of a rank's processes get a signal, behind the wrappers that people use."""

import shlex
import sys
from pathlib import Path

import pytest

from gangline.protocol.executor_messages import SetTimeLimit
from support.executor import LAUNCH, Executor
from support.installation import SAVER, shell
from support.waiting import alive

UV = str(Path(sys.executable).with_name("uv"))
CALLER = "import subprocess, sys; subprocess.run(sys.argv[1:])"
WARNED = {"time_limit_s": 3600, "warning_signal": "SIGUSR1", "warning_lead_s": 60}
WRAPPERS = {
    "none": "exec SCRIPT",
    "sh": "SCRIPT; touch went-on",
    "nested shells": "bash -c 'SCRIPT; touch went-on'; touch went-on",
    "background": "SCRIPT & wait",
    "a trap that waits for the script": "trap 'touch trapped' TERM USR1; SCRIPT",
    "a trap that passes it on": "trap 'kill -$NAME $!; wait; exit 0' TERM USR1; SCRIPT & wait",
    "a trap on exit": "exec bash -c 'trap : EXIT; SCRIPT'",
    "a trap that passes it on and exits": "trap 'kill -$NAME $!' TERM; SCRIPT & wait",
    "tee": "SCRIPT | tee log",
    "tee of all output": "exec bash -c 'exec > >(tee log); SCRIPT; :'",
    "a pipe in": "yes | SCRIPT",
    "a here document": "SCRIPT <<END\nyes\nEND\n:",
    "timeout": "exec timeout 600 SCRIPT",
    "python": f"exec {sys.executable} -c '{CALLER}' SCRIPT",
    "uv": f"exec {UV} run --offline --no-project --no-cache SCRIPT",
}


def wrapped(wrapper, name):
    script = shlex.join([*SAVER, f"SIG{name}"])
    return shell(f"NAME={name}; " + WRAPPERS[wrapper].replace("SCRIPT", script))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_stopped_script_saves_with_the_help_of_its_children(tmp_path, wrapper):
    with Executor(tmp_path, wrapped(wrapper, "TERM"), grace_s=600) as executor:
        executor.output()
        executor.kill_task()
        assert executor.result().phase == "killed"
    assert (tmp_path / "saved-0").read_text() == "after 1 signal"
    assert not (tmp_path / "went-on").exists()


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_warning_reaches_the_script_and_spares_its_wrappers(tmp_path, wrapper):
    with Executor(tmp_path, wrapped(wrapper, "USR1"), **WARNED) as executor:
        executor.output()
        executor.tell(SetTimeLimit(task_id=LAUNCH.task_id, time_limit_s=60))
        assert executor.result().phase == "finished"
    assert (tmp_path / "saved-0").read_text() == "after 1 signal"


@pytest.mark.parametrize(
    "script", ["SCRIPT", "SCRIPT & wait", "printed=$(SCRIPT | tee /dev/stderr)"]
)
def test_a_wrappers_exit_trap_waits_until_the_script_has_saved(tmp_path, script):
    script = script.replace("SCRIPT", shlex.join([*SAVER, "SIGTERM"]))
    command = ["bash", "-c", f"trap 'cp saved-0 copied' EXIT; {script}; touch went-on"]
    with Executor(tmp_path, command, grace_s=600) as executor:
        executor.output()
        executor.kill_task()
        executor.result()
    assert [(tmp_path / name).exists() for name in ("copied", "went-on")] == [True, False]


def test_a_trap_may_turn_sigterm_into_the_signal_that_its_script_handles(tmp_path):
    with Executor(tmp_path, wrapped("a trap that passes it on", "USR1"), grace_s=600) as executor:
        executor.output()
        executor.kill_task()
        executor.result()
    assert (tmp_path / "saved-0").read_text() == "after 1 signal"


@pytest.mark.parametrize(("trap", "told"), [("", False), ("trap 'exit 0' USR1", True)])
def test_bash_with_an_exit_trap_is_warned_only_if_it_traps_that_signal_too(tmp_path, trap, told):
    (tmp_path / "job.sh").write_text(f"trap : EXIT\n{trap}\nsleep 999 &\necho started\nwait\n")
    with Executor(tmp_path, ["bash", "job.sh"], **WARNED) as executor:
        executor.output()
        executor.tell(SetTimeLimit(task_id=LAUNCH.task_id, time_limit_s=60))
        report = executor.report_where(lambda each: each.notes or each.phase != "running")
    assert (report.phase, bool(report.notes)) == (
        ("finished", False) if told else ("running", True)
    )


def test_what_a_stopped_script_leaves_gets_sigterm_in_turn(tmp_path):
    child = "trap 'touch tidied; exit' TERM; echo started; while :; do sleep 0.02; done"
    with Executor(tmp_path, [sys.executable, "-c", CALLER, *shell(child)], grace_s=600) as executor:
        executor.output()
        executor.kill_task()
        assert executor.result().phase == "killed"
    assert (tmp_path / "tidied").exists()


def test_the_children_of_a_script_that_will_not_stop_end_with_the_grace(tmp_path):
    program = """
import signal, subprocess
child = subprocess.Popen(["sleep", "600"])
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print(child.pid)
child.wait()"""
    with Executor(tmp_path, [sys.executable, "-c", program], grace_s=0.2) as executor:
        child = int(executor.output())
        executor.kill_task()
        assert executor.result().phase == "killed"
        assert not alive(child)


def test_a_rank_ignores_no_signal_that_its_agent_did(tmp_path):
    deaf = shell("trap '' QUIT USR1 TSTP; exec $0 $@")
    with Executor(tmp_path, ["grep", "SigIgn", "/proc/self/status"], wrapper=deaf) as executor:
        # Signals from 32 on are the C library's own.
        assert int(executor.output().split()[1], 16) % 2**31 == 0
