"""Behaviour of the commands that can be tested without a Mesos cluster."""

import pytest

from support.gpus import nvidia
from support.installation import Site, shell


@pytest.fixture
def bare_site(machine, tmp_path):
    """On a machine with no GPU, even if this one has some."""
    with Site(tmp_path, **machine([]).env) as site:
        yield site


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).serve("--cpu-devices", 2) as site:
        yield site


def one_line(result):
    (line,) = result.stderr.splitlines()
    assert result.stdout == ""
    return line


def test_submit_prints_only_the_id(served):
    (served.folder / "job.yaml").write_text("command: echo from the file\nname: filed\ngpus: 2")
    result = served.run("submit", "job.yaml", "--gpus", 1)
    job = int(result.stdout)
    assert result.stderr == served.run("wait", job).stdout == ""
    assert served.run("logs", job).stdout == "[0] from the file\n"
    assert served.run("list").stdout.splitlines()[-1].split()[:2] == [str(job), "filed"]
    assert served.json("why", job)["state"] == "succeeded"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["submit"], "nothing to run"),
        (["submit", "python", "train.py"], "put the command after --"),
        (["submit", "missing.yaml"], "cannot read missing.yaml"),
        (["submit", "--env", "A", "--", "true"], "NAME=VALUE"),
        (["submit", "--memory-per-rank", "lots", "--", "true"], "'lots' is not a size"),
        (["submit", "--gpus", "3", "--gpus-per-rank", "2", "--", "true"], "cannot be split"),
        (["submit", "--signal", "USR1@5m", "--", "true"], "needs a time_limit"),
        (["submit", "--signal", "USR1@5m", "--time-limit", "5m", "--", "true"], "before the start"),
        (["submit", "--signal", "KILL@5m", "--", "true"], "is not like USR1@5m"),
        (["submit", "--signal", "USR1@300", "--", "true"], "'300' is not a duration"),
        (["submit", "--gpus", "6", "--gpus-per-host", "4", "--", "true"], "into hosts of 4"),
        (["submit", "--hosts", "3", "--gpus", "4", "--gpus-per-host", "2", "--", "a"], "not 3"),
        (["submit", "--output", "{lr}.log", "--", "true"], "a sweep's names"),
        (["submit", "job.yaml", "--like", "1"], "either a job file or --like"),
        (["list", "--since", "yesterday"], "neither a duration"),
        (["serve", "--master", "a b"], "must be HOST:PORT"),
    ],
)
def test_bad_input_gets_one_message(served, arguments, words):
    assert words in one_line(served.run(*arguments, code=2))


def test_clients_take_the_server_from_variables(served, site):
    url = f"127.0.0.1:{served.port}"
    assert "no token" in one_line(site.run("list", env={"GANGLINE_URL": url}, code=1))
    env = {"GANGLINE_URL": url, "GANGLINE_TOKEN": served.token}
    assert site.run("list", env=env).stdout.startswith("ID")


def test_run_starts_its_own_server_when_no_server_is_configured(site):
    result = site.run("run", "--cpu-devices", 2, "--gpus", 2, "--", *shell("echo $LOCAL_RANK"))
    assert sorted(result.stdout.splitlines()) == ["[0] 0", "[1] 1"]
    assert "no server is configured" in result.stderr
    assert not site.home.exists()


def test_run_by_itself_refuses_a_gang_that_this_machine_cannot_hold(site):
    result = site.run("run", "--cpu-devices", 1, "--gpus", 2, "--", "true", code=2)
    assert "cannot fit" in result.stderr


def test_run_never_starts_its_own_server_after_a_failed_connection(site):
    site.serve("--cpu-devices", 1).stop()
    result = site.run("run", "--gpus", 0, "--", "touch", "ran", code=1)
    assert "cannot reach the server" in one_line(result)
    assert not (site.folder / "ran").exists()


def test_a_host_with_no_devices_is_told_how_to_try_cpu_devices(bare_site):
    assert "--cpu-devices" in one_line(bare_site.run("run", "--", "true", code=1))
    assert "--cpu-devices" in one_line(bare_site.run("devices"))
    assert "--cpu-devices" in bare_site.serve().server_log.read_text()
    assert bare_site.finish(["echo"], gpus=0) == ["\n"]


def test_an_unreachable_master_gets_one_message(site, silent_port):
    result = site.run("serve", "--port", 0, "--master", f"127.0.0.1:{silent_port}", code=1)
    assert "Connection refused" in one_line(result)


def test_a_port_in_use_gets_one_message(served, site):
    result = site.run("serve", "--port", served.port, "--cpu-devices", 1, code=1)
    assert "Address already in use" in one_line(result)


def test_devices(machine, site):
    gpus = machine([nvidia(1)])
    row = site.run("devices", env=gpus.env).stdout.splitlines()[1]
    assert (
        row.split()
        == f"{gpus.ids[0]} gpu NVIDIA A100-SXM4-40GB 40 GiB 108 48 KiB 3.0 12.4 8.0".split()
    )
    assert [d["type"] for d in site.json("devices", "--cpu-devices", 2)["devices"]] == ["cpu"] * 2
