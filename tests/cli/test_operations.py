"""The config file, the server's log, the systemd units, completion and the job-file schema."""

import json
import os
import re
import shlex
import signal
import subprocess

import jsonschema
import psutil
import pytest
import typer
import yaml

from gangline.cli.app import app
from gangline.cli.examples import _EXAMPLES
from gangline.errors import InvalidRequestError
from gangline.spec.jobfile import read_job
from support.installation import GANGLINE, shell


def test_a_config_file_with_a_flag_over_it_and_a_log_in_json(site):
    (site.folder / "etc").mkdir()
    (site.folder / "etc/limits.yaml").write_text("gpus_per_user: 1")
    config = "port: 1\ncpu-devices: 2\nlog_format: json\nlimits: limits.yaml\nkeep_logs: 2d\n"
    (site.folder / "etc/serve.yaml").write_text(config)
    site.serve("--config", "etc/serve.yaml")
    assert "may use 1" in site.run("submit", "--gpus", 2, "--", "true", code=2).stderr
    site.reach(site.submit(shell("exit 3")), "failed")
    site.stop()
    records = [json.loads(line) for line in site.server_log.read_text().splitlines()]
    story = [record for record in records if record.get("job") == 1]
    assert [record["message"].split()[2] for record in story][:2] == ["submitted", "launched"]
    assert (story[-1]["state"], story[-1]["level"], story[-1]["attempt"]) == ("failed", "info", 1)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("prot: 1", "did you mean port"),
        ("port: many", "port"),
        ("port: [1]", "must be one value"),
        ("hold_timeout: 5", "not a duration"),
        ("log_format: xml", "log_format"),
        ("limits: nowhere.yaml", "nowhere.yaml"),
    ],
)
def test_a_mistake_in_the_config_file_is_located(site, line, words):
    (site.folder / "serve.yaml").write_text(f"role: ml\n{line}")
    error = site.run("serve", "--config", "serve.yaml", code=2).stderr
    assert "serve.yaml, line 2" in error
    assert words in error


def test_the_sample_config_has_only_known_keys(site, pytestconfig):
    sample = pytestconfig.rootpath / "systemd/serve.yaml"
    assert f"{sample.parent}/credential" in site.run("serve", "--config", sample, code=2).stderr


@pytest.mark.systemd
@pytest.mark.parametrize("unit", ["systemd/gangline.service", "vagrant/gangline-node@.service"])
def test_systemd_finds_no_fault_in_a_unit(tmp_path, pytestconfig, unit):
    text = (pytestconfig.rootpath / unit).read_text()
    text = text.replace("/opt/gangline/bin/gangline", GANGLINE)
    copy = tmp_path / unit.partition("/")[2]
    copy.write_text(text.replace("/opt/gangline-source", str(pytestconfig.rootpath)))
    done = subprocess.run(["systemd-analyze", "verify", "--man=no", copy], capture_output=True)
    assert (done.returncode, b"gangline" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ret", "retry"), ("submit --max", "--max-parallel"), ("logs 1 --at", "--attempt")],
)
def test_completion(site, typed, offered):
    env = {"COMP_WORDS": f"gangline {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert site.run(env=env | {"_GANGLINE_COMPLETE": "complete_bash"}).stdout.split() == [offered]


@pytest.mark.parametrize("command", _EXAMPLES)
def test_examples_in_help_use_flags_that_exist(site, command):
    described, _, shown = site.run(command, "--help").stdout.partition("Examples:")
    assert f"gangline {command}" in shown
    for line in shown.splitlines():
        flags = [word for word in shlex.split(line.partition(" -- ")[0]) if word.startswith("-")]
        flags = [each for flag in flags for each in (("-i", "-t") if flag == "-it" else (flag,))]
        assert set(flags) <= set(described.replace(",", " ").split())


def test_help_has_every_command_once_in_a_group_and_cuts_no_summary(site):
    groups = site.run("--help").stdout.partition("Getting started:")[2]
    listed = re.findall(r"(?m)^  ([a-z-]+) ", groups)
    commands = typer.main.get_command(app).commands
    assert sorted(listed) == sorted(name for name, each in commands.items() if not each.hidden)
    assert "..." not in groups
    assert "  cordon " in groups.partition("For admins:")[2]


def test_the_schema_agrees_with_the_reader_of_job_files(site, pytestconfig):
    schema = json.loads(site.run("schema").stdout)
    jsonschema.Draft202012Validator.check_schema(schema)
    good = [
        (pytestconfig.rootpath / "examples/job.yaml").read_text(),
        "command: [sleep, 1]\ngpus: 2-8\nper-host: true\nenv: {A: 1}\nrequire: memory>1G\nhosts:",
        "command: echo {a}\nsweep: {a: [0.1, x]}\nmax_parallel: 2\nafter: 3\ngrace: 0",
    ]
    bad = ["gpu: 2", "visible: some", "hosts: 0", "priority: 5000", "env: [A]", "launcher: mpi"]
    path = site.folder / "job.yaml"
    for text in good:
        path.write_text(text)
        read_job(path, {})
        jsonschema.validate(yaml.safe_load(text), schema)
    for text in (f"command: a\n{line}" for line in bad):
        path.write_text(text)
        with pytest.raises(InvalidRequestError):
            read_job(path, {})
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(yaml.safe_load(text), schema)


def test_serve_stops_whichever_of_its_threads_gets_sigterm(site):
    server = site.serve("--cpu-devices", 1).server
    os.kill(psutil.Process(server.pid).threads()[1].id, signal.SIGTERM)
    assert server.wait(10) == 0
