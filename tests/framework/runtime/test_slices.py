"""Long work on the scheduler's thread lets other work through, and gives the same answers."""

import gc
import itertools
import json
import sys
import weakref
from concurrent.futures import Future

import pytest

from gangline.errors import ForbiddenError
from gangline.framework.runtime.short_pauses import short_pauses
from gangline.framework.runtime.slices import Slices
from gangline.protocol import codec
from gangline.protocol.api_types import Cordon, Drain, Moment


def test_endless_work_does_not_keep_other_work_from_finishing():
    slices, endless, finite = Slices(), Future(), Future()
    slices.add(itertools.repeat(None), endless)
    slices.add((n if n % 2 else None for n in range(200_000)), finite)
    while not finite.done():
        slices.run_one()
    assert finite.result() == list(range(1, 200_000, 2))
    assert not endless.done()


def test_an_error_goes_to_whoever_asked():
    slices, done = Slices(), Future()
    slices.add((1 / n for n in (1, 0)), done)
    assert isinstance(done.exception(), ZeroDivisionError)
    assert not slices


@pytest.mark.parametrize("length", [0, 100, 101, 250])
def test_an_answer_encoded_in_pieces_is_the_same(length):
    moments = [Moment(n, "caf\u00e9 \udcff") for n in range(length)]
    drain = Drain(cordon=Cordon(host="a"), jobs=tuple(range(length)), no_requeue=())
    for value in (moments, drain, Moment(1, "one"), {"moments": moments}):
        assert json.loads(codec.encode_in_pieces(value)) == json.loads(codec.encode(value))


def test_a_full_collection_passes_over_what_survived_the_last():
    class Cycle:
        pass

    before = (sys.getswitchinterval(), gc.get_freeze_count())
    with short_pauses():
        old, young = Cycle(), weakref.ref(Cycle())
        old.itself = old
        gc.collect()
        old = weakref.ref(old)
        gc.collect()
        assert old()
        assert not young()
    gc.collect()
    assert not old()
    assert (sys.getswitchinterval(), gc.get_freeze_count()) <= before


def test_a_large_sweep_is_changed_and_cancelled_whole(site):
    site.serve("--cpu-devices", 1)
    token = site.api.connection.request("POST", "/v1/tokens", dict, {"user": "ann"})["token"]
    api = type(site.api)(site.api.connection.url, token)
    sweep = api.submit({"command": ["echo", "{n}"], "gpus": 2, "sweep": {"n": list(range(300))}})

    def all_jobs():
        return api.jobs(1000, sweep=sweep.id).jobs

    api.update(sweep.members[-1], -9, None)
    with pytest.raises(ForbiddenError, match="raise a priority"):
        api.update(sweep.id, -5, None)
    assert [job.priority for job in all_jobs()] == [0] * 300 + [-9]
    api.update(sweep.id, None, "1h")
    assert [job.time_limit_s for job in all_jobs()] == [3600] * 301
    assert api.cancel(sweep.id).reason == "300 members: 300 cancelled"
    assert [job.state for job in all_jobs()] == ["cancelled"] * 301


def test_a_listing_shows_a_finished_jobs_latest_end(site, tmp_path):
    site.serve("--cpu-devices", 1)
    job = site.submit(["test", "-e", "flag"])
    site.reach(job, "failed")
    assert site.api.jobs().jobs == site.api.jobs().jobs == (site.api.status(job),)
    (tmp_path / "flag").touch()
    site.api.retry(job)
    assert (site.reach(job, "succeeded"),) == site.api.jobs().jobs
