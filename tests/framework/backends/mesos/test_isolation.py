"""No status update or launch waits for another agent, a survey or an upload."""

import threading
from types import SimpleNamespace

import psutil
import pytest

from gangline.framework.backends.mesos import survey
from gangline.framework.backends.mesos.backend import MesosBackend
from gangline.framework.backends.mesos.driver import SchedulerDriver
from gangline.framework.backends.mesos.settings import MesosSettings, read_credential
from gangline.framework.core import actions, events
from gangline.framework.core.state.jobs import TaskHandle
from gangline.framework.core.state.resources import Resources
from gangline.localcluster.cluster import LocalCluster, cpu_agents
from gangline.protocol.executor_messages import Piece
from support import master
from support.faults import agent_of, frozen, recorded, starts, two_agents
from support.installation import shell, until_exists
from support.waiting import until

pytestmark = pytest.mark.production

HOLD_SURVEYS = """
import os, sys, time
if "serve" in sys.argv:
    from gangline.framework.backends.mesos import survey
    call = survey.operator_call
    def held(master, credential, kind):
        while kind == "GET_QUOTA" and os.path.exists("hold"):
            open("held", "w").close()
            time.sleep(0.02)
        return call(master, credential, kind)
    survey.operator_call = held
"""


def ended_tasks(cluster):
    """How many tasks' last updates the master has sent on, and waits to have acknowledged."""
    states = [task.get("status_update_state") for task in master.live_tasks(cluster)]
    return states.count("TASK_FAILED") + states.count("TASK_FINISHED")


def all_acknowledged(cluster):
    acknowledged = master.metric(cluster, "/valid_status_update_acknowledgements")
    return acknowledged == master.metric(cluster, "/valid_status_updates")


def test_an_agent_that_does_not_answer_delays_no_other_agents_updates(site, tmp_path):
    with two_agents(tmp_path) as cluster:
        site.serve_on(cluster)
        victim = site.submit(until_exists("/never"), no_requeue=True)
        other = site.submit(until_exists(tmp_path / "go"))
        executor, agent = (
            psutil.Process(*site.pids(victim, 1)).parent(),
            agent_of(cluster, site, victim),
        )
        for job in (victim, other):
            site.reach(job, "running")
        until(lambda: all_acknowledged(cluster))
        with frozen(site.server.pid):
            executor.kill()
            until(lambda: ended_tasks(cluster) == 1)
            psutil.Process(agent.process.pid).suspend()
            (tmp_path / "go").touch()
            until(lambda: ended_tasks(cluster) == 2)
        site.reach(other, "succeeded")
        assert site.api.status(victim).state == "running"  # Its agent is being asked for a result.
        psutil.Process(agent.process.pid).resume()
        assert "the executor died" in site.reach(victim, "failed").reason


def test_updates_and_saved_results_do_not_wait_for_a_survey(site, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_SURVEYS)
    site.env["PYTHONPATH"] = str(tmp_path)
    with two_agents(tmp_path) as cluster:
        first = site.serve_on(cluster).submit(until_exists(tmp_path / "first"))
        second = site.submit(recorded(tmp_path))
        third = site.submit(shell("until [ -e go ]; do sleep 0.05; done; exit 4"), gpus=0)
        site.reach(third, "running")
        site.reach(first, "running")
        executor, agent = (
            psutil.Process(*site.pids(second, 1)).parent(),
            agent_of(cluster, site, second),
        )
        (site.folder / "hold").touch()
        until((site.folder / "held").exists)
        (tmp_path / "first").touch()
        site.reach(first, "succeeded", timeout_s=30)

        # A restarted scheduler has to find the agent before any survey has told it the address.
        site.stop(kill=True)
        agent.kill()
        (tmp_path / "go").touch()
        until(lambda: any(p.stat().st_size for p in agent.folder.rglob(f"{second}.*/result.json")))
        executor.kill()
        agent.start()
        site.serve().reach(second, "succeeded")
        assert starts(tmp_path) == ["2.0"]

        # What follows a failure depends on the other hosts, so it does wait for the first survey.
        assert site.api.status(third).state == "running"
        (site.folder / "hold").unlink()
        assert site.reach(third, "failed").exit_code == 4


@pytest.fixture
def mesos(tmp_path):
    """A backend with no core, which holds the only agent's offer."""
    with LocalCluster(tmp_path, cpu_agents([1])) as cluster:
        credential = read_credential(cluster.credential_file)
        settings = MesosSettings(master=cluster.master.address, credential=credential)
        backend, posted = MesosBackend(settings, Resources(), None, lambda _: None), []
        backend.start(lambda event, committed=None: posted.append(event), print)
        try:
            until(lambda: offer_ids(posted))
            yield SimpleNamespace(cluster=cluster, backend=backend, posted=posted)
        finally:
            backend.stop()


def offer_ids(posted):
    return [o.id for each in posted if isinstance(each, events.OffersReceived) for o in each.offers]


@pytest.fixture
def stuck_survey(mesos, monkeypatch):
    """One survey is stuck until `go` is set, and a new offer waits behind it."""
    stuck, call = SimpleNamespace(thread=None, go=threading.Event()), survey.operator_call

    def held(*arguments):
        answer = call(*arguments)
        if not stuck.thread:
            stuck.thread = threading.current_thread()
            stuck.go.wait()
        return answer

    def offers_at_master():
        return [each["id"]["value"] for each in master.framework(mesos.cluster).get("offers", [])]

    monkeypatch.setattr(survey, "operator_call", held)
    until(lambda: stuck.thread)
    mesos.backend.call(actions.DeclineOffers(tuple(first := offer_ids(mesos.posted)), 0))
    (stuck.offer_id,) = until(lambda: set(offers_at_master()) - set(first))
    yield stuck
    stuck.go.set()


def test_an_offer_that_is_rescinded_during_a_survey_is_never_used(mesos, stuck_survey):
    (agent,) = mesos.cluster.call("GET_AGENTS")["agents"]
    mesos.cluster.call("DEACTIVATE_AGENT", agent_id=agent["agent_info"]["id"])
    until(lambda: events.OfferRescinded(stuck_survey.offer_id) in mesos.posted, timeout_s=20)
    stuck_survey.go.set()
    mesos.cluster.call("REACTIVATE_AGENT", agent_id=agent["agent_info"]["id"])
    until(lambda: offer_ids(mesos.posted)[1:])
    assert stuck_survey.offer_id not in offer_ids(mesos.posted)


def test_a_new_subscription_neither_waits_for_the_old_one_nor_hears_from_it(mesos, stuck_survey):
    mesos.cluster.master.kill()
    mesos.cluster.master.start()
    until(lambda: mesos.posted.count(events.Connected()) == 2, timeout_s=20)
    stuck_survey.go.set()
    stuck_survey.thread.join()
    mesos.backend.stop()
    assert events.Disconnected() in mesos.posted
    assert stuck_survey.offer_id not in offer_ids(mesos.posted)


def test_a_call_overtakes_the_pieces_of_uploads(mesos, monkeypatch):
    sent, send = [], SchedulerDriver._send
    monkeypatch.setattr(
        SchedulerDriver, "_send", lambda self, body: sent.append(body["type"]) or send(self, body)
    )
    with frozen(mesos.cluster.master.process.pid):
        for name in map(str, range(20)):
            task = TaskHandle(name, name, "host", "host", "", Resources())
            mesos.backend.tell(task, Piece(task_id=name, offset=0, data=bytes(1000)))
        until(lambda: sent)
        mesos.backend.call(actions.Suppress())
    until(lambda: len(sent) == 21)
    assert sent.index("SUPPRESS") <= 2  # The master may have answered once before it froze.
