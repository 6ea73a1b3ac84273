"""Helpers for the tests that inject faults."""

import contextlib
import os
import signal

import psutil

from gangline.localcluster.cluster import LocalCluster, cpu_agents
from support.installation import shell
from support.waiting import until

QUICK_PINGS = {"agent_ping_timeout": "1secs", "max_agent_ping_timeouts": "3"}


def two_agents(tmp_path, **options):
    return LocalCluster(tmp_path / "mesos", cpu_agents([1, 1]), **options)


def recorded(folder, code=0):
    """A rank that notes each start in `folder`/starts, and ends when `folder`/go exists."""
    return shell(
        f"echo $GANGLINE_JOB_ID.$RANK >> {folder}/starts; echo started $$; "
        f"until [ -e {folder}/go ]; do sleep 0.05; done; exit {code}"
    )


def starts(folder):
    return sorted((folder / "starts").read_text().split()) if (folder / "starts").exists() else []


def agent_of(cluster, site, job):
    name = site.api.status(job).attempts[-1].hosts[0].host
    return next(agent for agent in cluster.agents if agent.folder.name == name)


def hosts_tried(job):
    """For each attempt of a job's status, the names of its hosts."""
    return [[share.host for share in attempt.hosts] for attempt in job.attempts]


@contextlib.contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        until(lambda: _has_stopped(pid))  # On a busy machine its threads may run on for a while.
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _has_stopped(pid):
    with contextlib.suppress(psutil.NoSuchProcess):  # A thread has just ended, so look again.
        threads = psutil.Process(pid).threads()
        return all(psutil.Process(each.id).status() in ("stopped", "zombie") for each in threads)


class SharedFolder:
    """A folder that agents' tasks reach at `path`, and that one agent alone can lose.

    An executor works in its sandbox, eight levels below its agent's folder. `path` leads from there
    to a link in the agent's folder, which stands for that host's mount. This needs no root.
    """

    def __init__(self, cluster, folder):
        self._folder, self.path = folder, str(folder / "shared")
        os.symlink("/proc/self/cwd/" + "../" * 8 + "mount", self.path)
        for agent in cluster.agents:
            self.mount(agent)

    def mount(self, agent):
        (agent.folder / "mount").symlink_to(self._folder)

    def unmount(self, agent):
        (agent.folder / "mount").unlink()
