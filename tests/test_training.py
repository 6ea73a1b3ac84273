"""The examples, with real PyTorch, Horovod, TensorFlow and Spark, on real Mesos."""

import os
import re

import pytest

from gangline.localcluster.cluster import Agent, LocalCluster, cpu_agents
from support.gpus import Machine, nvidia
from support.site import GANGLINE, Site, until_exists

pytestmark = pytest.mark.training


def trainers_site(folder, root, **env):
    (folder / "examples").symlink_to(root / "examples")
    path = f"{root}/.venv-training/bin:{os.path.dirname(GANGLINE)}:{os.environ['PATH']}"
    return Site(folder, **env, PATH=path)


@pytest.fixture(scope="module")
def site(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("training")
    with (
        LocalCluster(folder / "mesos", cpu_agents([1, 2])) as cluster,
        trainers_site(folder, pytestconfig.rootpath).serve_on(cluster) as site,
    ):
        yield site


@pytest.mark.parametrize(
    ("arguments", "hosts"),
    [
        ("--gpus 2 --hosts 2 -- python examples/pytorch_ddp.py", [1, 1]),
        ("--gpus 3 -- python examples/pytorch_ddp.py", [2, 1]),
        ("--gpus 3 --per-host -- torchrun examples/pytorch_ddp.py", [2, 1]),
        ("examples/job.yaml", [2]),
        ("--gpus 2 --hosts 2 -- python examples/horovod_torch.py", [1, 1]),
        ("--gpus 3 -- python examples/horovod_torch.py", [2, 1]),
        ("--gpus 3 --launcher tensorflow -- python examples/tensorflow_mirrored.py", [2, 1]),
    ],
)
def test_training(site, arguments, hosts):
    printed = site.run("run", *arguments.split()).stdout
    assert [share.gpus for share in site.api.jobs().jobs[-1].attempts[-1].hosts] == hosts
    world = sum(hosts)
    endings = re.findall(r"rank (\d) of (\d) ends with weights (\w{16})", printed)
    assert sorted((int(rank), int(size)) for rank, size, _ in endings) == [
        (rank, world) for rank in range(world)
    ]
    assert len({weights for *_, weights in endings}) == 1
    first, last = (re.findall(rf"step {n} loss (\d+\.\d{{4}})", printed) for n in (0, 100))
    assert len(first) == len(last) == world
    assert max(map(float, last)) < min(map(float, first)) / 2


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
