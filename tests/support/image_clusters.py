"""Clusters that can run images, with agents that start each executor as its job's user."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from gangline.client.api import Api
from gangline.localcluster.cluster import LocalCluster
from support.images import PATH_WITH_APPTAINER
from support.installation import Site

ORDINARY_USER = "daemon"
_CHECKOUT = Path(__file__).resolve().parents[2]
_OPENED = [
    *("unshare", "--mount", "--propagation", "private", str(_CHECKOUT / "tests/support/opened.sh")),
    *(str(Path(sys.base_prefix).resolve()), str(_CHECKOUT), "--"),
]


@contextlib.contextmanager
def open_folder():
    """A folder in which every user can write. It is not in /tmp, which every container has."""
    with tempfile.TemporaryDirectory(dir="/srv", prefix="gangline-test-") as name:
        Path(name).chmod(0o1777)
        yield Path(name)


def image_env(cache):
    cache.mkdir(exist_ok=True)
    cache.chmod(0o1777)
    return {"PATH": PATH_WITH_APPTAINER, "GANGLINE_IMAGE_CACHE": str(cache)}


def with_images(agent, cache, **env):
    return replace(
        agent,
        flags=agent.flags | {"switch_user": "true"},
        executor_env=agent.executor_env | image_env(cache) | env,
        wrapper=[*_OPENED, *agent.wrapper],
    )


@contextlib.contextmanager
def ordinary_users_site(folder, agents, *flags):
    """A site on real Mesos whose commands and `api` act for an ordinary user."""
    with LocalCluster(folder / "mesos", agents) as cluster, Site(folder / "work") as site:
        cluster.folder.chmod(0o1777)
        site.folder.chmod(0o1777)
        yield as_ordinary_user(site.serve_on(cluster, *flags))


def as_ordinary_user(site):
    token = site.run("token", "create", ORDINARY_USER).stdout.strip()
    site.owner, site.api = site.api, Api(site.api.connection.url, token)
    site.env |= {"GANGLINE_URL": site.api.connection.url, "GANGLINE_TOKEN": token}
    return site


def with_loader_cache_for(drivers, folder):
    """A PATH whose `ldconfig` lists the stand-in drivers, since that is where `--nv` looks."""
    folder.mkdir()
    script = f'exec /sbin/ldconfig -C {folder}/cache "$@"'
    (folder / "ldconfig").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "ldconfig").chmod(0o755)
    subprocess.run(["/sbin/ldconfig", "-X", "-C", folder / "cache", drivers], check=True)
    return f"{folder}:{PATH_WITH_APPTAINER}"


def open_drivers(drivers, folder):
    """A copy that every user can read, and that no container shows of its own accord."""
    copy = Path(shutil.copytree(drivers, folder / "drivers"))
    copy.chmod(0o755)
    (copy / "vendors/standin.icd").write_text(f"{copy}/libstandin-icd.so\n")
    return copy
