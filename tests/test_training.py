"""The examples, with real PyTorch and Horovod, on real Mesos."""

import os
import re

import pytest

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.site import Site

pytestmark = pytest.mark.training


@pytest.fixture(scope="module")
def site(tmp_path_factory, pytestconfig):
    folder, root = tmp_path_factory.mktemp("training"), pytestconfig.rootpath
    (folder / "examples").symlink_to(root / "examples")
    path = f"{root}/.venv-training/bin:{os.environ['PATH']}"
    with (
        LocalCluster(folder / "mesos", cpu_agents([1, 2])) as cluster,
        Site(folder, PATH=path).serve_on(cluster) as site,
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
