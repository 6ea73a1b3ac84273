"""Sweeps, pipelines, exec and uploads."""

import hashlib
import io
import json
import os
import random
import sys
import tarfile
from datetime import datetime

import pytest

import gangline
from gangline.client.api import Api
from gangline.errors import ForbiddenError, NotFoundError
from gangline.localcluster.cluster import cpu_agents
from gangline.units import parse_seconds
from support.installation import Site, shell, site_on_mesos, until_exists
from support.waiting import alive, until


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with site_on_mesos(tmp_path_factory.mktemp("everyday"), cpu_agents([2, 2])) as site:
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.clear()


def submit(site, *arguments):
    return int(site.run("submit", *arguments).stdout)


def test_a_sweep_fills_only_its_names_and_as_typed(site):
    flags = ["--sweep", "lr=0.10,1e-3", "--sweep", "bs=032,{lr} $HOME"]
    sweep = submit(site, *flags, "--", "printf", "%s|", "{lr}", "b={bs}", '{"x": {y}}')
    site.run("wait", sweep)
    jobs = site.json("list", sweep)["jobs"]
    assert [job["name"] for job in jobs[:2]] == ["printf", "printf[lr=0.10,bs=032]"]
    assert [site.output(job["id"])[0] for job in jobs[1:]] == [
        f'{lr}|b={bs}|{{"x": {{y}}}}|' for lr in ("0.10", "1e-3") for bs in ("032", "{lr} $HOME")
    ]
    assert site.run("logs", sweep).stdout.count("==> job") == 4
    assert "4 members: 4 succeeded" in site.run("status", sweep).stdout


def test_retry_reruns_only_the_failures_also_after_a_restart(site, tmp_path):
    script = f"echo {{n}} >> {tmp_path}/ran; [ {{n}} != 2 ] || [ -e {tmp_path}/mended ]"
    sweep = site.submit(shell(script), sweep={"n": [1, 2, 3]}, max_parallel=1)
    later = site.submit(["true"], after=sweep)
    assert "2 succeeded, 1 failed" in site.run("wait", sweep, code=1).stderr
    assert f"as job {sweep} failed" in site.run("wait", later, code=1).stderr
    assert "retry that first" in site.run("retry", later, code=2).stderr
    site.stop(kill=True)
    site.serve()
    (tmp_path / "mended").touch()
    assert site.run("retry", sweep).stdout == f"{sweep}\n"
    site.run("retry", later)
    site.run("wait", later)
    assert (tmp_path / "ran").read_text().split() == ["1", "2", "3", "2"]
    assert site.api.status(sweep).state == "succeeded"
    assert "no member" in site.run("retry", sweep, code=2).stderr
    assert "only a failure" in site.run("retry", later, code=2).stderr


def test_a_server_started_without_its_master_does_not_run_a_job_twice(site):
    job = site.submit(until_exists("/never"))
    site.reach(job, "running")
    site.stop()
    assert "runs on Mesos" in site.run("serve", "--port", 0, "--cpu-devices", 1, code=2).stderr
    assert len(site.serve().api.status(job).attempts) == 1


def test_a_cancelled_sweep_stops_whole_and_can_be_resumed(site, tmp_path):
    sweep = site.submit([*until_exists(tmp_path / "go"), "{n}"], sweep={"n": "a,b"}, max_parallel=1)
    (pid,) = site.pids(sweep + 1, 1)
    assert "--max-parallel" in site.run("why", sweep + 2).stdout
    site.run("cancel", sweep)
    site.run("wait", sweep, code=1)
    assert not alive(pid)
    (tmp_path / "go").touch()
    site.run("retry", sweep + 2)
    assert site.api.wait(sweep).reason == "2 members: 1 succeeded, 1 cancelled"


def test_a_cpu_step_feeds_a_gpu_sweep_from_python(site, tmp_path):
    client = gangline.Client(site.api.connection.url, site.token)
    step = shell("until [ -e go ]; do sleep 0.02; done; echo data > made")
    prepare = client.submit(step, gpus=0, directory=tmp_path)
    train = client.submit(
        shell("echo {lr} $(cat made)"), sweep={"lr": [0.1, 2]}, after=prepare, directory=tmp_path
    )
    assert train.members[1].why() == f"waits for job {prepare.id} to succeed"
    (tmp_path / "go").touch()
    assert (train.wait(), train.logs()) == ("succeeded", "0.1 data\n2 data\n")
    with pytest.raises(NotFoundError, match="no job 99999"):
        client.submit(["true"], after=99999)


def test_exec_runs_in_the_ranks_environment(site):
    job = site.submit(until_exists("/never"), gpus=4, env={"MINE": "a b"})
    pids = site.pids(job, 4)
    device = site.reach(job, "running").attempts[0].hosts[1].devices[1]
    script = (
        'echo $RANK $GANGLINE_DEVICE_IDS $GANGLINE_RANK_PID $PWD "$MINE" "$0"; echo e >&2; exit 3'
    )
    done = site.run("exec", job, "--rank", 3, "--", *shell(script), "--rank", code=3)
    assert (done.stdout, done.stderr) == (f"3 {device} {pids[3]} {site.folder} a b --rank\n", "e\n")
    assert "cannot run nonesuch" in site.run("exec", job, "--", "nonesuch", code=127).stderr
    assert "its last is 3" in site.run("exec", job, "--rank", 4, "--", "true", code=2).stderr
    assert "16 MiB" in site.run("exec", job, "--", "yes", code=137).stderr
    assert all(map(alive, pids))
    assert site.output(job)[3] == f"started {pids[3]}\n"


def test_an_exec_takes_its_background_with_it_and_needs_a_live_rank(site):
    job = site.submit(shell("[ $RANK = 1 ] || sleep 999"), gpus=2)
    site.reach(job, "running")
    pid = int(site.run("exec", job, "--", *shell("sleep 999 & echo $!")).stdout)
    until(lambda: not alive(pid))
    until(lambda: list(site.api.execute(job, 1, ["true"]))[-1].exit_code)
    assert "rank 1 has exited" in site.run("exec", job, "--rank", 1, "--", "true", code=126).stderr


def test_a_sweep_or_a_retry_is_no_way_round_an_admin(site):
    user = Api(site.api.connection.url, site.run("token", "create", "daemon").stdout)
    fields = {"command": ["{n}"], "sweep": {"n": "a,b"}, "gpus": 64, "time_limit": "10h"}
    sweep = user.submit(fields).id
    site.api.update(sweep + 1, -5, None)
    with pytest.raises(ForbiddenError, match="raise a priority"):
        user.update(sweep, 0, None)
    site.api.update(sweep + 2, 5, None)
    user.cancel(sweep)
    user.retry(sweep)
    assert [user.status(sweep + n).priority for n in (1, 2)] == [-5, 0]
    user.cancel(sweep)
    (site.home / "limits.yaml").write_text("max_time_limit: 1h")
    with pytest.raises(gangline.InvalidRequestError, match="at most 1h"):
        user.retry(sweep)
    (site.home / "limits.yaml").unlink()


def test_following_a_sweep_and_a_timeout_outlast_an_absent_server(site, tmp_path):
    sweep = site.submit([*until_exists(tmp_path / "go"), "{n}"], sweep={"n": "a,b"})
    handle = gangline.Client(site.api.connection.url, site.token).job(sweep)
    with pytest.raises(gangline.WaitTimeoutError, match="is still"):
        handle.wait(0)
    with site.start("logs", "-f", sweep) as reader:
        until(lambda: "started" in reader.stdout.readline())
        site.stop(kill=True)
        with pytest.raises(gangline.WaitTimeoutError, match="cannot reach"):
            handle.wait(0)
        (tmp_path / "go").touch()
        site.serve()
        assert (reader.stdout.read().count("started"), reader.wait()) == (1, 0)


def test_an_archive_that_cannot_unpack_is_the_jobs_fault(site):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        # This path is short enough to be accepted, but too long once it is under the sandbox's.
        tar.addfile(tarfile.TarInfo("/".join(["x" * 255] * 16)))
    sent = json.loads(site.api.connection.upload("/v1/uploads", [packed.getvalue()], packed.tell()))
    job = json.loads(site.api.connection.send("POST", "/v1/jobs", {"command": ["true"], **sent}))
    assert [each.failure.fault for each in site.reach(job["id"], "failed").attempts] == ["job"]


def test_exec_is_for_the_owner_alone_and_for_running_jobs(site):
    job = site.submit(until_exists("/never"))
    site.reach(job, "running")
    admin = Api(site.api.connection.url, site.run("token", "create", "bin", "--admin").stdout)
    with pytest.raises(ForbiddenError):
        list(admin.execute(job, 0, ["true"]))
    waiting = site.submit(["true"], gpus=64)
    assert "is pending" in site.run("exec", waiting, "--", "true", code=2).stderr


@pytest.mark.parametrize("ending", ["the reader leaves", "the job ends"])
def test_an_exec_leaves_nothing_behind(site, ending):
    job = site.submit(until_exists("/never"))
    site.reach(job, "running")
    with site.start("exec", job, "--", *until_exists("/never")) as reader:
        pid = int(reader.stdout.readline().split()[1])
        reader.kill() if ending == "the reader leaves" else site.api.cancel(job)
        assert reader.wait(60) != 0
    until(lambda: not alive(pid))


def test_an_upload_reaches_every_host_without_what_git_ignores(site, tmp_path):
    weights = random.Random(0).randbytes(3 << 20)
    (tmp_path / "weights").write_bytes(weights)
    (tmp_path / ".gitignore").write_text("*.key\n")
    (tmp_path / "secret.key").touch()
    (tmp_path / "go.sh").write_text(
        "#!/bin/sh\npwd; ls; sha256sum <weights; : >made; [ $GANGLINE_ATTEMPT = 2 ]"
    )
    (tmp_path / "go.sh").chmod(0o755)
    sent = site.run("submit", "--upload", tmp_path, "--hosts", 2, "--", "./go.sh")
    assert sent.stderr == "gangline: uploading 3 MiB\n"
    job = site.reach(int(sent.stdout), "failed").id
    (tmp_path / "weights").unlink()
    site.run("retry", job)
    site.reach(job, "succeeded")
    copies = [text.split("\n")[-5:-1] for text in site.output(job).values()]
    assert [copy[1:] for copy in copies] == [
        ["go.sh", "weights", f"{hashlib.sha256(weights).hexdigest()}  -"]
    ] * 2
    assert all("/executors/" in copy[0] for copy in copies)
    assert copies[0][0] != copies[1][0]
    assert os.listdir(copies[0][0]) == ["made"]

    spec = site.api.connection.request("GET", f"/v1/jobs/{job}/spec", dict)
    other = Api(site.api.connection.url, site.run("token", "create", "daemon").stdout).connection
    with pytest.raises(NotFoundError):
        other.send("POST", "/v1/jobs", {"command": ["cat"], "upload_id": spec["upload_id"]})


def test_tensorflow_gets_a_port_for_each_rank(site):
    ranks = site.environments(gpus=4, launcher="tensorflow")
    configs = [json.loads(rank["TF_CONFIG"]) for rank in ranks]
    workers = configs[0]["cluster"]["worker"]
    assert configs == [
        {"cluster": {"worker": workers}, "task": {"type": "worker", "index": n}} for n in range(4)
    ]
    taken = {ranks[0]["MASTER_PORT"], ranks[0]["HOROVOD_GLOO_RENDEZVOUS_PORT"]}
    assert len(taken | {worker.rpartition(":")[2] for worker in workers}) == 6
    assert {rank["LOCAL_RANK"] for rank in ranks} == {"0"}


def test_an_upload_with_a_directory_is_refused_before_it_is_sent(site, tmp_path):
    (tmp_path / "train.py").touch()
    flags = ["--upload", tmp_path, "--directory", tmp_path]
    refusal = site.run("submit", *flags, "--", "true", code=2).stderr
    assert "upload excludes directory" in refusal
    assert "uploading" not in refusal


def test_with_no_server_run_does_a_sweep_from_an_upload(tmp_path):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "square.py").write_text("import sys; print(int(sys.argv[1]) ** 2)")
    flags = ["--cpu-devices", 1, "--upload", "code", "--sweep", "n=3,4"]
    done = Site(tmp_path).run("run", *flags, "--", sys.executable, "square.py", "{n}")
    assert done.stdout.splitlines()[1::2] == ["[0] 9", "[0] 16"]
    assert "uploading" in done.stderr


def test_a_sweep_fills_env_name_and_output(site, tmp_path):
    flags = ["--sweep", "lr=0.1,{x}", "--sweep", "seed=7", "--env", "RUN=lr{lr}", "--name", "r{lr}"]
    sweep = submit(
        site, *flags, "--output", tmp_path / "{lr}.{seed}.{rank}", "--", "printenv", "RUN"
    )
    members = site.reach(sweep, "succeeded").members
    assert [site.api.status(each).name for each in members] == ["r0.1[seed=7]", "r{x}[seed=7]"]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "0.1.7.0": "lr0.1\n",
        "{x}.7.0": "lr{x}\n",
    }


def test_env_with_no_value_passes_on_the_submitters(site):
    flags = ["--raw", "--clean-env", "--env", "MINE"]
    assert site.run("run", *flags, "--", "printenv", "MINE", env={"MINE": "a=b"}).stdout == "a=b\n"


def test_a_job_is_told_that_what_it_wrote_in_its_upload_is_discarded(site, tmp_path):
    (tmp_path / "train.py").write_text("import helper")
    (tmp_path / "helper.py").touch()
    upload = ["run", "--upload", tmp_path, "--retries", 1, "--"]
    assert "discarded" not in site.run(*upload, sys.executable, "train.py").stderr
    script = "mkdir checkpoints && touch checkpoints/last.pt && [ $GANGLINE_ATTEMPT = 2 ]"
    told = site.run(*upload, *shell(script)).stderr
    assert (
        told.count("wrote checkpoints/last.pt in its copy of the upload, which is discarded") == 1
    )
    assert "checkpoints/last.pt" in site.run("status", site.api.jobs().jobs[-1].id).stdout


def test_status_shows_the_command_and_fields_to_the_owner_alone(site, tmp_path):
    flags = ["--directory", tmp_path, "--env", "A=b c", "--require", "type=cpu", "--preemptible"]
    job = submit(site, *flags, "--", "true", "my words")
    shown = site.run("status", job).stdout.splitlines()
    wanted = ["command: true 'my words'", f"directory: {tmp_path}", "env: 'A=b c'"]
    assert {*wanted, "require: type=cpu", "preemptible: yes"} <= set(shown)
    assert "inherited_env" not in site.json("status", job)["fields"]
    env = {"GANGLINE_TOKEN": site.run("token", "create", "daemon").stdout}
    assert "my words" not in site.run("status", job, "--json", env=env).stdout
    site.run("submit", "--like", job, env=env, code=1)


def test_list_finds_jobs_by_name_and_time(site):
    early = site.reach(site.submit(["true"], name="bert 50%"), "succeeded")
    late = site.reach(site.submit(["true"], name="bert-large"), "succeeded")
    waiting = site.submit(["true"], name="roberta", gpus=64)

    def found(*flags):
        return [job["id"] for job in site.json("list", *flags)["jobs"]]

    assert found("--name", "bert", "--since", "1h") == [early.id, late.id, waiting]
    assert (found("--name", "%"), found("--name", "bert-")) == ([early.id], [late.id])
    between = datetime.fromtimestamp((early.submitted_at + late.submitted_at) / 2)
    assert found("--since", between) == [late.id, waiting]
    assert found("--since", "2999-01-01") == []
    submitted = datetime.fromtimestamp(late.submitted_at).isoformat(timespec="minutes")
    assert submitted in site.run("list", "--name", "large").stdout


def test_list_counts_the_time_of_all_attempts(site):
    script = "[ $GANGLINE_ATTEMPT = 2 ] || sleep 999"
    job = site.submit(shell(script), name="twice", time_limit="2s", retries=1)
    site.reach(job, "succeeded")
    header, row = (line.split() for line in site.run("list", "--name", "twice").stdout.splitlines())
    assert parse_seconds(row[header.index("TIME")]) >= 2


def test_like_runs_an_earlier_job_again_with_changes(site, tmp_path):
    flags = ["--directory", tmp_path, "--env", "A=1", "--env", "B=1", "--sweep", "n=5"]
    script = shell("echo $PWD $OLD $A $B {n}")
    first = site.run("submit", *flags, "--", *script, env={"OLD": "old"}).stdout.strip()
    again = site.run("run", "--raw", "--like", first, "--gpus", 2, "--env", "B=2").stdout
    assert again == f"{tmp_path} old 1 2 5\n" * 2
    assert site.run("run", "--like", first, "--", "printenv", "A").stdout == "[0] 1\n"
    (tmp_path / "sent").write_text("as it was")
    uploaded = submit(site, "--like", first, "--upload", tmp_path, "--", "cat", "sent")
    (tmp_path / "sent").unlink()
    assert site.run("run", "--raw", "--like", uploaded).stdout == "as it was"
    assert "no job 99999" in site.run("submit", "--like", 99999, code=1).stderr


def test_like_works_out_the_hosts_anew_and_waits_for_no_job_that_has_ended(site):
    failed = site.submit(["false"])
    first = site.submit(["true"], hosts=1, gpus_per_host=2, after=failed)
    site.reach(first, "cancelled")
    again = site.reach(submit(site, "--like", first, "--gpus", 4), "succeeded")
    assert [share.gpus for share in again.attempts[0].hosts] == [2, 2]
