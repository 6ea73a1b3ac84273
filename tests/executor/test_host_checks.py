"""The probes that check a host: whether a job could start there, and the admin's health script."""

import os
from contextlib import ExitStack
from dataclasses import replace

import pytest

from gangline.executor.errors import TaskError
from gangline.executor.output_file import open_output_files
from gangline.executor.preflight import runnable_command
from gangline.protocol import codec
from gangline.protocol.executor_messages import Piece, Report
from support.executor import LAUNCH, Executor
from support.probes import probe, probing
from support.waiting import alive, until


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def check(folder, **fields):
    report = probe(folder, start_check=replace(LAUNCH, **{"directory": str(folder)} | fields))
    assert report.inventory is None
    return report


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"directory": "/no/where"}, "the directory /no/where does not exist"),
        ({"inherited_env": {"PATH": "/no/where"}}, "true: command not found"),
        ({"inherited_env": {"PATH": "/bin"}, "env": {"PATH": "/no"}}, "true: command not found"),
        ({"command": ("./train",)}, "names the interpreter /no/python"),
        ({"user": "no-such-user"}, "there is no user no-such-user"),
        ({"output": "unmounted/logs/{rank}.txt"}, "cannot write --output"),
        ({"output": "train/out"}, "File exists"),
        ({"output": "train/logs/out"}, "Not a directory"),
        ({"output": "."}, "Is a directory"),
        pytest.param(
            {"user": "nobody", "directory": "/", "output": "/etc/logs/out"},
            "Permission denied",
            marks=pytest.mark.root,
        ),
    ],
)
def test_a_start_check_fails_as_the_launch_does(tmp_path, fields, words):
    script(tmp_path / "train", "#!/no/python\n")
    (tmp_path / "unmounted").symlink_to("/no/where")
    fields = {"command": ("true",), "directory": str(tmp_path)} | fields
    with Executor(tmp_path, **fields) as executor:
        failure = executor.result().failure
    assert words in failure.message
    assert failure.could_not_start
    checked = check(tmp_path, **fields)
    assert (checked.phase, checked.failure) == ("failed", failure)


def test_a_start_check_runs_and_writes_nothing_and_needs_no_device(tmp_path):
    (tmp_path / "0").mkdir()
    (tmp_path / "0" / "out").write_text("kept")
    fields = {"ranks_by_host": (2,), "gpus": 2, "output": "{rank}/out"}
    assert check(tmp_path, command=("touch", "ran"), **fields).phase == "finished"
    assert os.listdir(tmp_path) == ["0"]
    assert (tmp_path / "0" / "out").read_text() == "kept"


@pytest.mark.parametrize(
    ("fields", "phase"),
    [
        ({"command": ("./train",), "output": "out"}, "finished"),
        ({"command": ("train",), "env": {"PATH": "bin:/bin"}}, "finished"),
        ({"command": ("pyhton",), "env": {"PATH": "/bin"}}, "failed"),
        ({"output": "/dev/null/out"}, "failed"),
    ],
)
def test_a_start_check_leaves_out_what_an_upload_could_bring(tmp_path, fields, phase):
    assert check(tmp_path, upload_id="0" * 64, directory=None, **fields).phase == phase


@pytest.mark.parametrize(
    ("fields", "could_not_start"),
    [
        ({"command": ("./missing",)}, False),
        ({"command": ("./train",)}, False),
        ({"command": ("missing",), "env": {"PATH": ".:/bin"}}, False),
        ({"output": "train/out"}, False),
        ({"command": ("missing",), "env": {"PATH": "/bin"}}, True),
        ({"output": "/dev/null/out"}, True),
    ],
)
def test_other_hosts_are_asked_only_what_they_can_check(tmp_path, fields, could_not_start):
    script(tmp_path / "train", "#!/no/python\n")
    launch = replace(LAUNCH, upload_id="0" * 64, directory=str(tmp_path), **fields)

    def prepare():
        runnable_command(launch, launch.env.get("PATH", os.defpath))
        open_output_files(launch, "/", ExitStack())

    with pytest.raises(TaskError) as raised:
        prepare()
    assert raised.value.failure.could_not_start == could_not_start


def test_a_lost_upload_is_lost_on_every_host(tmp_path):
    with Executor(tmp_path, ["true"], upload_id="0" * 64) as executor:
        executor.tell(Piece(task_id=LAUNCH.task_id, offset=0, data=b""))
        executor.stdout.readline()
        failure = executor.result().failure
    assert ("has lost the job's upload" in failure.message, failure.could_not_start) == (
        True,
        False,
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("echo a warning", None),
        ("exit 3", "the health script exited with code 3"),
        ("kill -9 $$", "the health script was killed by signal 9"),
        (r"seq 99999; printf 'ib0\tis\a down\n\n' >&2; exit 1", "99998; 99999; ib0 is down"),
        ("yes | tr -d '\n' | head -c 99999; exit 1", "y" * 300),
    ],
    ids=["healthy", "silent", "killed", "message", "flood"],
)
def test_the_health_scripts_verdict(tmp_path, text, problem):
    report = probe(tmp_path, health_script=script(tmp_path / "health", f"#!/bin/sh\n{text}\n"))
    assert (report.phase, report.health_problem, report.inventory) == ("finished", problem, None)


@pytest.mark.parametrize(
    ("name", "words"),
    [("missing", "No such file"), ("plain", "Permission denied"), ("orphan", "its interpreter")],
)
def test_a_health_script_that_cannot_run_says_nothing_about_the_host(tmp_path, name, words):
    (tmp_path / "plain").touch()
    script(tmp_path / "orphan", "#!/no/python\n")
    report = probe(tmp_path, health_script=str(tmp_path / name))
    assert (report.phase, report.failure.fault, report.health_problem) == (
        "failed",
        "cluster",
        None,
    )
    assert f"{tmp_path / name}: {words}" in report.failure.message


@pytest.mark.parametrize("end", ["exit", "timeout", "kill"])
def test_nothing_that_a_health_script_started_outlives_it(tmp_path, end):
    text = "#!/bin/sh\necho checking /data\n(setsid sleep 600 & echo $! > pid)\n"
    path = script(tmp_path / "health", text + ("" if end == "exit" else "sleep 600\n"))
    if end == "timeout":
        shorten = "from gangline.executor import health_script\nhealth_script.TIMEOUT_S = 2"
        (tmp_path / "sitecustomize.py").write_text(shorten)
    with probing(tmp_path, {"PYTHONPATH": str(tmp_path)}, health_script=path) as executor:
        pid = int(until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text()))
        if end == "kill":
            executor.stdin.write(b"kill probe\n")
        report = codec.decode(executor.stdout.readline(), Report)
    assert not alive(pid)
    assert (report.phase, report.health_problem) == {
        "exit": ("finished", None),
        "timeout": ("finished", "the health script did not finish in 2 s: checking /data"),
        "kill": ("killed", None),
    }[end]
