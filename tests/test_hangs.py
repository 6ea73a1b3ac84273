"""A hung gang of plain Python, from `submit` to its retry, on real Mesos."""

import sys

import pytest

from gangline.localcluster.cluster import cpu_agents
from support.hanging import name_the_stuck_rank_and_retry
from support.installation import site_on_mesos

pytestmark = pytest.mark.production

TRAIN = """\
import os, signal
def read_shard():
    signal.pause()
def all_reduce():
    signal.pause()
if os.environ["GANGLINE_ATTEMPT"] == "1" and os.environ["RANK"] != "0":
    read_shard() if os.environ["RANK"] == "2" else all_reduce()
"""


def test_a_stuck_rank_is_named_and_the_job_finishes_on_its_retry(tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    summary = "ranks 1, 3 wait in all_reduce; rank 0 exited with code 0; rank 2 is in read_shard"
    with site_on_mesos(tmp_path, cpu_agents([2, 2])) as site:
        command = f"{sys.executable} train.py"
        name_the_stuck_rank_and_retry(site, "--gpus 4", command, f"{summary} (train.py:3)")
