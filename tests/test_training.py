"""The examples, with the real frameworks, on real Mesos."""

import os
import re
import shlex

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support.gpus import Machine, nvidia
from support.hanging import name_the_stuck_rank_and_retry
from support.installation import GANGLINE, SAVER, Site, shell, until_exists
from support.waiting import until

pytestmark = pytest.mark.training


def trainers_site(folder, root, **env):
    (folder / "examples").symlink_to(root / "examples")
    path = f"{root}/.venv-training/bin:{os.path.dirname(GANGLINE)}:{os.environ['PATH']}"
    return Site(folder, **env, PATH=path, HF_HUB_OFFLINE="1")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("training")
    with (
        LocalCluster(folder / "mesos", cpu_agents([1, 2])) as cluster,
        trainers_site(folder, pytestconfig.rootpath).serve_on(cluster) as site,
    ):
        yield site


@pytest.fixture
def site(shared):
    yield shared
    shared.clear()  # Or a job that one test leaves would fail all the rest.


def check_endings(printed, world):
    endings = re.findall(r"rank (\d) of (\d) ends with weights (\w{16})", printed)
    assert sorted((int(rank), int(size)) for rank, size, _ in endings) == [
        (rank, world) for rank in range(world)
    ]
    assert len({weights for *_, weights in endings}) == 1


def train_as_one_world(site, arguments, hosts):
    done = site.run("run", *arguments.split())
    job = site.api.jobs().jobs[-1]
    assert [share.gpus for share in job.attempts[-1].hosts] == hosts
    assert ("warning:" in done.stderr, job.notes) == (False, ())
    check_endings(done.stdout, sum(hosts))
    return done.stdout


@pytest.mark.parametrize(
    ("arguments", "hosts"),
    [
        ("--gpus 3 -- python examples/pytorch_ddp.py", [2, 1]),
        ("--gpus 3 --per-host -- torchrun examples/pytorch_ddp.py", [2, 1]),
        ("examples/job.yaml", [2]),
        ("--gpus 3 -- python examples/horovod_torch.py", [2, 1]),
        ("--gpus 3 --launcher tensorflow -- python examples/tensorflow_mirrored.py", [2, 1]),
        ("--gpus 3 --launcher jax -- python examples/jax_data_parallel.py", [2, 1]),
    ],
)
def test_training(site, arguments, hosts):
    printed = train_as_one_world(site, arguments, hosts)
    world = sum(hosts)
    first, last = (re.findall(rf"step {n} loss (\d+\.\d{{4}})", printed) for n in (0, 100))
    assert len(first) == len(last) == world
    assert max(map(float, last)) < min(map(float, first)) / 2


@pytest.mark.parametrize(
    ("arguments", "hosts"),
    [
        ("--gpus 3 -- python examples/huggingface_trainer.py --output_dir out", [2, 1]),
        ("--gpus 3 -- python examples/accelerate_loop.py", [2, 1]),
        ("--gpus 3 -- python examples/deepspeed_zero.py", [2, 1]),
        ("--hosts 2 --gpus-per-host 1 -- python examples/lightning_trainer.py", [1, 1]),
        ("--gpus 2 -- python examples/lightning_trainer.py", [2]),
        ("--gpus 3 --visible rank -- python examples/lightning_trainer.py", [2, 1]),
    ],
)
def test_a_trainer_with_its_defaults_makes_one_world(site, arguments, hosts):
    train_as_one_world(site, arguments, hosts)


def test_a_launcher_that_splits_the_world_is_warned_of_and_noted(site):
    command = shell("accelerate launch examples/accelerate_loop.py; sleep 999")
    submitted = site.run("submit", "--gpus", 2, "--hosts", 2, "--per-host", "--", *command)
    assert "each would train alone" in submitted.stderr
    job = int(submitted.stdout)
    until(lambda: sum("rank 0 of 1 ends" in text for text in site.output(job).values()) == 2)
    assert "may be training alone" in until(lambda: site.api.status(job).notes)[0]


@pytest.mark.parametrize(
    ("launcher", "per_host"), [("python", False), ("torchrun", True)], ids=["plain", "torchrun"]
)
def test_a_preempted_trainer_with_loader_workers_saves_and_resumes(
    site, tmp_path, pytestconfig, launcher, per_host
):
    (site.home / "limits.yaml").write_text("min_run_time: 0")
    script = pytestconfig.rootpath / "tests/support/paused_trainer.py"
    flags = "--enable_jit_checkpoint --dataloader_num_workers 2 --max_steps 20 --save_strategy no"
    job = site.submit(
        [launcher, str(script), "--output_dir", str(tmp_path), *flags.split()],
        gpus=2,
        hosts=2,
        per_host=per_host,
        preemptible=True,
        grace="60s",
        inherited_env=site.env | {"PYTHONPATH": "examples"},
    )
    until(lambda: sum("paused" in text for text in site.output(job).values()) == 2, timeout_s=120)
    site.api.wait(site.submit(["true"], gpus=3))
    first, _ = site.api.wait(job).attempts
    assert first.failure.fault == "preemption"
    assert "model.safetensors" in os.listdir(tmp_path / "checkpoint-5")
    resumed = site.run("logs", job, "--attempt", 2).stdout
    assert resumed.count("begins after step 5\n") == 2
    check_endings(resumed, 2)


@pytest.mark.parametrize(
    "wrapper", ["exec torchrun {}", "uv run --offline --no-project --no-cache torchrun {}; true"]
)
def test_behind_torchrun_a_stopped_script_keeps_its_children(site, tmp_path, wrapper):
    command = shell(wrapper.format(shlex.join([SAVER[1], "SIGTERM"])))
    fields = {"per_host": True, "grace": "10m", "directory": str(tmp_path)}
    job = site.submit(command, gpus=3, inherited_env=site.env, **fields)
    until(lambda: "".join(site.output(job).values()).count("started") == 3)
    site.api.cancel(job)
    site.reach(job, "cancelled")
    assert "".join(site.output(job).values()).count("saving") == 3


STUCK_TRAINER = """\
import os, time, torch, torch.distributed as dist
def read_shard():
    if dist.get_rank() == int(os.environ["STUCK"]) and os.environ["GANGLINE_ATTEMPT"] == "1":
        time.sleep(9999)
dist.init_process_group("gloo")
for batch in torch.utils.data.DataLoader([1.0], num_workers=1):
    read_shard()
    dist.all_reduce(batch)
print("the sum is", batch.item())
dist.barrier()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(
    ("flags", "launcher", "summary"),
    [
        ("--env STUCK=2", "python", "ranks 0, 1 wait in all_reduce; rank 2 is in"),
        # Rank 0 is a torchrun with two workers, of which the first is stuck.
        ("--env STUCK=0 --per-host", "torchrun", "rank 1 waits in all_reduce; rank 0 is in"),
    ],
    ids=["plain", "torchrun"],
)
def test_a_rank_stuck_outside_a_collective_is_named_and_the_retry_finishes(
    site, flags, launcher, summary
):
    # Under Yama, a script that a launcher forks must allow py-spy itself, as docs/hangs.md says.
    allow = "import ctypes; ctypes.CDLL(None).prctl(0x59616D61, -1); " * (launcher == "torchrun")
    (site.folder / "train.py").write_text(allow + STUCK_TRAINER)
    job = name_the_stuck_rank_and_retry(
        site, f"--gpus 3 {flags}", f"{launcher} train.py", f"{summary} read_shard (train.py:4)"
    )
    assert site.run("logs", job, "--attempt", 2).stdout.count("the sum is") == 3


def test_spark_gets_its_jobs_gpus_and_no_others(drivers, tmp_path, pytestconfig):
    machine = Machine(drivers, tmp_path / "gpus", [nvidia(bus) for bus in range(1, 5)])
    with (
        LocalCluster(tmp_path / "mesos", [Agent(gpus=4, executor_env=machine.env)]) as cluster,
        trainers_site(tmp_path, pytestconfig.rootpath, **machine.env).serve_on(cluster) as site,
    ):
        site.pids(site.submit(until_exists("/never")), 1)
        command = "run --gpus 2 --gpus-per-rank 2 -- python examples/spark_gpus.py"
        printed = site.run(*command.split()).stdout
        other, spark = (job.attempts[-1].hosts[0].devices for job in site.api.jobs().jobs)
        script = site.run("run", "--gpus", 2, "--gpus-per-rank", 2, "--", "examples/spark_gpus.sh")
    assert script.stdout == '[0] {"name": "gpu", "addresses": ["0", "1"]}\n'
    assert other == (machine.ids[0],)
    assert re.findall(r"address (\d), which is (\S+)", printed) == [
        ("0", spark[0]),
        ("1", spark[1]),
    ]


def test_spark_across_two_agents(drivers, tmp_path, pytestconfig):
    machines = [
        Machine(drivers, tmp_path / f"gpus-{n}", [nvidia(bus) for bus in range(1, n + 1)])
        for n in (2, 1)
    ]
    agents = [Agent(gpus=len(each.ids), executor_env=each.env) for each in machines]
    # Without it, Spark would look this machine's name up, and might listen on another address.
    env = {"SPARK_LOCAL_IP": "127.0.0.1"}
    with (
        LocalCluster(tmp_path / "mesos", agents) as cluster,
        trainers_site(tmp_path, pytestconfig.rootpath, **env).serve_on(cluster) as site,
    ):
        command = "run --gpus 3 --script -- examples/spark_cluster.sh examples/spark_barrier.py"
        printed = site.run(*command.split()).stdout
    expected = [(f"gpu-{n}", gpu) for n, each in enumerate(machines, 1) for gpu in each.ids]
    assert re.findall(r"a task on (\S+) had (\S+)", printed) == sorted(expected)


def test_steps_train_one_after_the_other(site):
    script = "; ".join(
        f"gangline step {arguments} >step-{n}"
        for n, arguments in enumerate(
            [
                "-- python examples/pytorch_ddp.py",
                "-- python examples/horovod_torch.py",
                "--per-host -- torchrun examples/pytorch_ddp.py",
            ]
        )
    )
    site.run("run", "--gpus", 3, "--script", "--", *shell(f"set -e; {script}"))
    for n in range(3):
        check_endings((site.folder / f"step-{n}").read_text(), 3)


def test_mpirun_uses_the_gangs_hosts_with_no_set_up(site):
    program = (
        "import os; from mpi4py import MPI; world = MPI.COMM_WORLD\n"
        "total = world.allreduce(world.rank + 1)\n"
        "seen = world.gather((total, os.environ['GANGLINE_DEVICE_IDS']))\n"
        "if seen: print(seen)"
    )
    # The two agents are one machine, on which their ranks' shared memory would collide.
    env = {"OMPI_MCA_btl": "self,tcp"}
    env |= dict.fromkeys(["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"], "1")
    command = ("mpirun", "/usr/bin/python3", "-c", program)
    printed = site.run("run", "--gpus", 3, "--script", "--", *command, env=env).stdout
    hosts = site.api.jobs().jobs[-1].attempts[0].hosts
    assert str([(6, ",".join(each.devices)) for each in hosts for _ in each.devices]) in printed
