"""Jobs with `--script`, and their steps, on real Mesos."""

import json
import os
import shlex

import psutil
import pytest

from support.installation import GANGLINE, PRINT_ENV, SAVER, shell
from support.terminals import BASH, Keyboard
from support.waiting import alive, until

ENV, SAVE = shlex.join(PRINT_ENV), shlex.join(SAVER)
WAIT = "sh -c 'echo started $$; until [ -e go ]; do sleep 0.05; done'"


def submit(site, script, folder, **fields):
    return site.submit(
        shell(script), **{"script": True, "gpus": 4, "directory": str(folder), **fields}
    )


def printed(site, job):
    return site.output(job).get(0, "")


def pids(site, job, count):
    def started():
        lines = [line.split() for line in printed(site, job).split("\n")[:-1] if "started" in line]
        return len(lines) == count and [int(line[-1]) for line in lines]

    return until(started)


def environments(path):
    envs = map(json.loads, path.read_text().splitlines())
    return sorted(envs, key=lambda env: int(env["GANGLINE_RANK"]))


def test_the_script_runs_once_and_a_step_has_what_a_gang_has(site, tmp_path):
    plain = site.environments(gpus=4, time_limit="1h", port=["web"])
    script = (
        f"{ENV} >script; export LR=changed; mkdir sub; cd sub; "
        f"gangline step --raw -- {ENV} >../ranks; gangline step --per-host --raw -- {ENV} >../hosts"
    )
    job = submit(site, script, tmp_path, env={"LR": "given"}, time_limit="1h", port=["web"])
    (attempt,) = site.reach(job, "succeeded").attempts
    (own,), ranks, hosts = (environments(tmp_path / name) for name in ("script", "ranks", "hosts"))
    assert not {"RANK", "WORLD_SIZE", "PET_NNODES", "PL_TRAINER_DEVICES"} & own.keys()
    assert own["GANGLINE_DEVICE_IDS"].split(",") == list(attempt.hosts[0].devices)
    for rank, usual in zip(ranks, plain, strict=True):
        assert usual.keys() <= rank.keys()
        same = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "NODE_RANK", "HOROVOD_SIZE", "OMP_NUM_THREADS")
        assert [rank[name] for name in same] == [usual[name] for name in same]
        assert (rank["LR"], rank["PWD"]) == ("changed", f"{tmp_path}/sub")
    given = [device for share in attempt.hosts for device in share.devices]
    assert [rank["GANGLINE_DEVICE_IDS"] for rank in ranks] == given
    assert [(h["PET_NODE_RANK"], h["PET_NPROC_PER_NODE"]) for h in hosts] == [
        ("0", "2"),
        ("1", "2"),
    ]
    assert [int(h["GANGLINE_PORT_WEB"]) for h in hosts] == [s.ports["web"] for s in attempt.hosts]


def test_a_step_shows_its_output_and_exits_with_its_first_failures_code(site):
    script = """
        gangline step -- sh -c 'echo out $RANK; printf "err $RANK" >&2' 2>errors | sort
        sort errors
        gangline step -- sh -c '[ $RANK = 3 ] && exit 5; exec sleep 600'; echo code $?
        gangline step -- nonesuch; echo code $?
        gangline step --gpus 9 -- true; echo code $?
        echo "alone: $(gangline step --ranks 1 -- printf x)"
        gangline step -- yes | head -1 >/dev/null
        gangline step --help | head -1; gangline --version
        exit 9
    """
    done = site.run("run", "--script", "--gpus", 4, "--", *shell(script), code=9)
    lines = done.stdout.splitlines()
    assert lines[:8] == [f"[{n}] {kind} {n}" for kind in ("out", "err") for n in range(4)]
    assert lines[8].endswith("rank 3 of the step exited with code 5")
    assert (lines[9], "nonesuch: command not found" in lines[10]) == ("code 5", True)
    assert (lines[11], "does not fit the gang" in lines[12]) == ("code 127", True)
    assert lines[13:15] == ["code 2", "alone: x"]
    assert [line.split()[0] for line in lines[15:]] == ["usage:", "gangline"]
    assert "only inside a job that has --script" in site.run("step", "--", "true", code=2).stderr


def test_steps_side_by_side_share_no_gpu_or_port_and_a_third_waits(site, tmp_path):
    hold = shlex.join(shell(f"{ENV}; {WAIT} >&2"))
    script = f"""
        {GANGLINE} step --gpus 3 --raw -- {hold} >learner &
        gangline step --gpus 1 --raw -- {hold} >other &
        gangline step --gpus 0 --ranks 3 --raw -- {hold} >actors &
        until [ -e next ]; do sleep 0.05; done
        gangline step --gpus 1 -- test -e go; wait
    """
    job = submit(site, script, tmp_path)
    pids(site, job, 7)
    steps = [environments(tmp_path / name) for name in ("learner", "other", "actors")]
    devices = [env["GANGLINE_DEVICE_IDS"] for step in steps for env in step]
    assert (len(set(devices[:4]) - {""}), devices[4:]) == (4, [""] * 3)
    ports = ("MASTER_PORT", "HOROVOD_GLOO_RENDEZVOUS_PORT")
    assert len({env[name] for step in steps for env in step for name in ports}) == 6
    (tmp_path / "next").touch()
    until(lambda: "waits for other steps" in printed(site, job))
    (tmp_path / "go").touch()
    site.reach(job, "succeeded")


def test_a_step_has_the_jobs_env_and_the_scripts_umask(site, tmp_path):
    env = {"HOROVOD_CONTROLLER": "mpi", "SLURM_MINE": "kept"}
    show = "sh -c 'echo $HOROVOD_CONTROLLER $SLURM_MINE $(umask)'"
    job = submit(site, f"umask 077; gangline step --per-host --raw -- {show}", tmp_path, env=env)
    site.reach(job, "succeeded")
    assert printed(site, job) == "mpi kept 0077\n" * 2


def test_a_step_leaves_nothing_on_its_gpus(site, tmp_path):
    leave = "sh -c 'setsid sleep 600 & echo started $!'"
    job = submit(site, f"gangline step -- {leave}; echo over; sleep 600", tmp_path)
    until(lambda: "over" in printed(site, job))
    assert not any(map(alive, pids(site, job, 4)))


def test_steps_work_while_the_scheduler_is_away(site, tmp_path):
    script = f"{WAIT}; gangline step -- sh -c 'touch ran-$RANK' && touch done"
    job = submit(site, script, tmp_path)
    site.reach(job, "running")
    site.stop()
    (tmp_path / "go").touch()
    until((tmp_path / "done").exists)
    assert len(list(tmp_path.glob("ran-*"))) == 4
    assert len(site.serve().reach(job, "succeeded").attempts) == 1
    assert len(site.finish(["id"], gpus=4)) == 4


@pytest.mark.parametrize("ending", ["; touch went-on", " & wait", " & sleep 600"])
def test_a_stop_reaches_a_steps_ranks_once_and_with_the_full_grace(site, tmp_path, ending):
    job = submit(site, f"gangline step -- {SAVE} SIGTERM{ending}", tmp_path, grace="1h")
    ranks = pids(site, job, 4)
    site.api.cancel(job)
    site.reach(job, "cancelled")
    assert [path.read_text() for path in tmp_path.glob("saved-*")] == ["after 1 signal"] * 4
    assert printed(site, job).count("saving") == 4
    assert not any([*map(alive, ranks), (tmp_path / "went-on").exists()])


def test_a_warning_and_stacks_reach_a_steps_ranks(site, tmp_path):
    limits = {"time_limit": "2h", "signal": "USR1@1h"}
    job = submit(site, f"gangline step -- {SAVE} SIGUSR1", tmp_path, **limits)
    pids(site, job, 4)
    groups = site.api.stacks(job).groups
    assert sorted(rank for group in groups for rank in group.ranks) == [0, 1, 2, 3]
    assert all(group.frames[-1].file.endswith("saver.py") for group in groups)
    assert site.api.status(job).reason == "running its script, with 4 GPUs on 2 hosts"
    site.api.update(job, None, "1h1s")
    site.reach(job, "succeeded")
    assert len(list(tmp_path.glob("saved-*"))) == 4


def test_a_lost_host_requeues_the_job_and_is_not_the_scripts_fault(site, tmp_path):
    job = submit(site, f"gangline step -- {WAIT}", tmp_path)
    ranks = list(map(psutil.Process, pids(site, job, 4)))
    on_second = next(rank for rank in ranks if rank.environ()["NODE_RANK"] == "1")
    on_second.parent().parent().kill()  # its executor
    until(lambda: not any(alive(rank.pid) for rank in ranks))
    (tmp_path / "go").touch()
    first, _ = site.reach(job, "succeeded").attempts
    assert first.failure.fault == "cluster"


def test_a_stalled_script_is_stopped_and_a_step_starts_in_its_hosts_upload(site, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/where.sh").write_text("pwd\n")
    (tmp_path / "sub/where.sh").chmod(0o755)
    script = "cd sub; gangline step --per-host --raw -- ./where.sh; sleep 600"
    job = submit(site, script, tmp_path, directory=None, upload=str(tmp_path), stall_timeout="4s")
    assert "stalled" in site.reach(job, "failed").reason
    folders = set(printed(site, job).split())
    assert [os.path.basename(folder) for folder in folders] == ["sub", "sub"]


def test_an_interactive_script_is_an_allocation(site):
    with Keyboard(site, "run", "-it", "--script", "--gpus", 4, "--", *BASH) as keyboard:
        keyboard.enter(f"gangline step -- {WAIT}")
        for _ in range(4):
            keyboard.expect(r"\[\d\] started \d+")
        keyboard.sendintr()
        keyboard.enter("echo code=$?; gangline step --ranks 4 -- printenv WORLD_SIZE")
        keyboard.expect_exact("code=130")
        keyboard.expect_exact("[3] 4")
        keyboard.enter("exit")
        assert keyboard.exit_code() == 0
