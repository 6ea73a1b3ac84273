"""In a file of its own, so that other tests run during its minute."""

import pytest

from support.faults import agent_of, two_agents
from support.installation import shell
from support.waiting import until

pytestmark = pytest.mark.production


def test_ranks_run_on_through_a_minute_without_their_agent(site, tmp_path):
    script = "echo started $$; until [ -e go ]; do echo >> seconds; sleep 1; done"
    with two_agents(tmp_path) as cluster:
        job = site.serve_on(cluster).submit(shell(script))
        site.pids(job, 1)
        (agent := agent_of(cluster, site, job)).kill()
        (tmp_path / "seconds").write_text("")
        until(lambda: (tmp_path / "seconds").stat().st_size > 60, timeout_s=180)
        agent.start()
        site.finish(["true"])
        (tmp_path / "go").touch()
        assert len(site.reach(job, "succeeded").attempts) == 1
