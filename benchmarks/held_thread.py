"""How long events wait for the scheduler's thread while requests are answered. Part of scale.py.

The real loop and services run on the benchmark's core. Another thread posts an event every 2 ms and
notes the longest wait, which includes any wait for Python's lock or its garbage collector.
"""

import contextlib
import tempfile
import threading
import time
from pathlib import Path
from unittest.mock import Mock

from gangline.framework.api.request import json_response
from gangline.framework.core import events
from gangline.framework.runtime.limits_file import LimitsFile
from gangline.framework.runtime.loop import SchedulerLoop
from gangline.framework.runtime.short_pauses import short_pauses
from gangline.framework.services.cluster import ClusterService
from gangline.framework.services.jobs import JobService
from gangline.framework.services.monitoring import MonitoringService
from gangline.framework.store import new_jobs
from gangline.framework.store.database import Record, Store
from gangline.protocol.api_types import TokenView
from gangline.spec.model import JobSpec
from gangline.spec.sweeps import MAX_MEMBERS

ADMIN = TokenView(id=1, user="user1", admin=True, created_at=0)
ASKERS, ROUNDS = 2, 3
UNFIT = {"gpus": 8, "require": ["host!=7", "memory>=1TiB"]}


def requests(core, loop, store, limits):
    jobs = JobService(loop, store, logs=Mock(), uploads=None, limits=limits)
    # The store has seen none of the benchmark's jobs, and must give out ids after theirs.
    store.save_jobs([Record.of(max(core.unfinished_jobs(), key=lambda job: job.id))], {})
    cluster = ClusterService(loop, limits)
    pending = [job.id for job in core.unfinished_jobs() if job.state == "pending"]
    unfit = new_jobs.new_job(10**9, JobSpec(command=["true"], **UNFIT), ADMIN.user, time.time())
    loop.post(events.JobSubmitted(unfit))

    def listing(limit=1000, user=None, state=None, name=None):
        return jobs.list_as_json(
            ADMIN, limit, user=user, state=state, sweep=None, name=name, since=None
        )

    def sweep():
        spec = JobSpec(command=["echo", "{n}"], sweep={"n": list(range(MAX_MEMBERS))})
        job_id = jobs.submit(ADMIN, spec, key=None).id
        jobs.update(ADMIN, job_id, priority=-1, time_limit=None)
        return jobs.cancel(ADMIN, job_id)

    return {
        "list": listing,
        "list --state pending": lambda: listing(state="pending"),
        "list --name, no match": lambda: listing(name="absent"),
        "list --limit 100000": lambda: listing(100_000),
        "why": lambda: jobs.why(ADMIN, pending[-1]),
        "why, of a job that cannot fit": lambda: jobs.why(ADMIN, unfit.id),
        "submit, update, cancel a sweep": sweep,
        "devices --cluster": cluster.cluster,
        "the dashboard's map": cluster.gpu_map,
        "metrics": MonitoringService(
            loop, store, Mock(kept_bytes=0), Mock(total_bytes=int)
        ).metrics,
    }


def longest_waits(loop, request):
    """The longest that the request took, and that an event waited meanwhile."""
    took, waits = [], []

    def ask():
        for _ in range(ROUNDS):
            began = time.perf_counter()
            json_response(request())
            took.append(time.perf_counter() - began)

    askers = [threading.Thread(target=ask) for _ in range(ASKERS)]
    for asker in askers:
        asker.start()
    due = time.perf_counter()
    while any(asker.is_alive() for asker in askers) or not waits:
        loop.command(lambda _: events.TimePassed())
        waits.append(time.perf_counter() - due)
        due = time.perf_counter() + 0.002
        time.sleep(0.002)
    assert len(took) == ASKERS * ROUNDS
    return max(took), max(waits)


def measure(core):
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Store(Path(folder, "jobs.db"))) as store,
        short_pauses(),
    ):
        loop = SchedulerLoop(core, store, backend=Mock(), job_changed=id, max_queue=10**6)
        limits = LimitsFile(Path(folder, "limits.yaml"), changed=id)
        asked = requests(core, loop, store, limits)
        loop.start()
        loop.confirm_saved()
        print(f"  {f'with {ASKERS} clients asking':32}{'answered in':>12}{'events waited':>15}")
        for name, request in asked.items():
            took_s, waited_s = longest_waits(loop, request)
            print(f"  {name:32}{1e3 * took_s:9.0f} ms{1e3 * waited_s:12.0f} ms", flush=True)
        loop.stop()
