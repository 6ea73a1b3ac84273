"""PyTorch's DistributedDataParallel across two agents, in an image, as an ordinary user."""

import re
import shutil

import pytest

from gangline.localcluster.cluster import cpu_agents
from support.cgroups import isolated_agent
from support.gpus import Machine, nvidia
from support.image_clusters import (
    open_drivers,
    open_folder,
    ordinary_users_site,
    with_images,
    with_loader_cache_for,
)
from support.images import SITE_PACKAGES, shared_libraries

pytestmark = [pytest.mark.training, pytest.mark.root]

PACKAGES = (
    "torch* functorch numpy* sympy mpmath networkx jinja2 markupsafe fsspec filelock typing_e*"
)


@pytest.fixture(scope="module")
def pytorch(layout, pytestconfig):
    (installed,) = pytestconfig.rootpath.glob(".venv-training/lib/*/site-packages")
    # A CUDA build of PyTorch does not load without NVIDIA's packages.
    paths = [path for name in [*PACKAGES.split(), "nvidia"] for path in installed.glob(name)]
    # PyTorch's own tests and headers are a fifth of it, and each agent would unpack them.
    paths.remove(installed / "torch")
    paths += [path for path in installed.glob("torch/*") if path.name not in ("test", "include")]
    files = {f"{SITE_PACKAGES}/{path.relative_to(installed)}": path for path in paths}
    needed = shared_libraries([*installed.glob("torch/lib/*.so"), *installed.glob("numpy/**/*.so")])
    files |= {name: path for name, path in needed.items() if not path.is_relative_to(installed)}
    layers = [layout.shell, layout.python, layout.layer(files, compress=False)]
    return layout.image("pytorch", layers, Env=["PATH=/usr/local/bin:/bin"])


def train(site, root, image, **env):
    shutil.copy(root / "examples/pytorch_ddp.py", site.folder / "train.py")
    arguments = ("run", "--image", image, "--gpus", 2, "--", "python", "train.py")
    printed = site.run(*arguments, env=env).stdout
    (attempt,) = site.api.jobs().jobs[-1].attempts
    assert [share.gpus for share in attempt.hosts] == [1, 1]
    endings = dict(re.findall(r"rank (\d) of 2 ends with weights (\w+)", printed))
    assert (sorted(endings), len(set(endings.values()))) == (["0", "1"], 1)
    first, last = (re.findall(rf"step {n} loss ([\d.]+)", printed) for n in (0, 100))
    assert max(map(float, last)) < min(map(float, first)) / 2


def test_from_an_open_registry(layout, pytorch, registry, pytestconfig):
    with open_folder() as folder:
        agents = [with_images(a, folder / f"cache-{n}") for n, a in enumerate(cpu_agents([1, 1]))]
        with ordinary_users_site(folder, agents) as site:
            train(site, pytestconfig.rootpath, registry.push(layout, pytorch))


@pytest.mark.isolator
def test_with_a_login_under_the_isolator(
    layout, pytorch, private_registry, pytestconfig, drivers, cgroup_flags, tmp_path
):
    with open_folder() as folder:
        drivers = open_drivers(drivers, folder)
        path = with_loader_cache_for(drivers, folder / "bin")
        agents = []
        for n in (1, 2):
            machine = Machine(drivers, folder / f"gpus-{n}", [nvidia(n)])
            (folder / f"gpus-{n}").chmod(0o1777)
            root = {"cgroups_root": f"{cgroup_flags['cgroups_root']}/{n}"}
            agent = with_images(
                isolated_agent(machine, cgroup_flags | root), folder / "c", PATH=path
            )
            agents.append(agent)
        with ordinary_users_site(folder, agents) as site:
            image = private_registry.push(layout, pytorch, "private/pytorch")
            train(site, pytestconfig.rootpath, image, **private_registry.docker_config(tmp_path))
