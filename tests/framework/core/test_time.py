"""A pause of the scheduler, or a step of its clock, kills and delays nothing."""

from random import Random

import pytest

from gangline.framework.core import actions, events
from gangline.protocol.api_types import Cordon
from support.core_harness import HOST_FAILED, NO_FOLDER, CoreHarness, only, rank_failed


def test_updates_that_waited_out_a_pause_are_heard_before_any_deadline():
    harness = CoreHarness({"a": 1, "b": 1}, start_timeout_s=15)
    limited = harness.run(time_limit="15s")
    starting = harness.submit()
    harness.offer()
    harness.now += 20
    assert not only(actions.KillTask, harness.send(events.Resumed()) + harness.wait(1))
    harness.start(starting)
    harness.end(limited)
    harness.wait(60)
    assert (starting.stopping, limited.state) == (False, "succeeded")


def test_a_deadline_still_holds_after_a_pause():
    harness = CoreHarness({"a": 1}, start_timeout_s=15)
    harness.submit()
    harness.offer()
    harness.now += 20
    harness.send(events.Resumed())
    assert only(actions.KillTask, harness.wait(10))


def history(seed, steps):
    """What the core does in a random run, with the time that has really passed at each action."""
    random, stepping = Random(seed), Random(seed)
    harness = CoreHarness(dict.fromkeys("abc", 2), hold_timeout_s=40, health_script="/check")
    harness.step_clock(10_000)
    seen, passed_s = [], 0
    terms = [{}, {"time_limit": "1m"}, {"retries": 2}, {"preemptible": True}, {"priority": 1}]
    endings = [("failed", each) for each in (NO_FOLDER, HOST_FAILED, rank_failed(0))]
    updates = [*endings, ("unreachable",), *[("running",), ("finished",)] * 3]
    for _ in range(300):
        if steps and stepping.random() < 0.2:
            harness.step_clock(stepping.choice(steps))
        done, what = [], random.random()
        if what < 0.1:
            harness.submit(random.randint(1, 4), user=random.choice("uv"), **random.choice(terms))
        elif what < 0.4:
            done = harness.offer()
        elif what < 0.7 and harness.live:
            task = random.choice(list(harness.live.values()))
            done = harness.update(task, *random.choice(updates))
        elif what < 0.73:
            drain = Cordon(host="a", drain_at=harness.now + 32)
            done = harness.send(events.CordonChanged(drain, lifted=random.random() < 0.6))
        else:
            passed_s += (seconds := random.choice([0.5, 4, 64]))
            done = harness.wait(seconds)
        # A step makes the planner run once more, which may repeat a request for offers.
        kinds = actions.LaunchTasks | actions.KillTask | actions.RetireExecutor
        seen += [(passed_s, type(each), each.host_id) for each in done if isinstance(each, kinds)]
    return seen, [[moment.what for moment in job.timeline] for job in harness.jobs.values()]


@pytest.mark.parametrize("seed", range(10))
def test_steps_of_the_clock_change_no_decision(seed):
    assert history(seed, steps=[-45, 7200]) == history(seed, steps=[0])
