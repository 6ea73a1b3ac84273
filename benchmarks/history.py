"""Fill a store with the jobs of a busy team, for load.py."""

import getpass
import sys
import time
from dataclasses import dataclass, field
from random import Random

from gangline.framework.core.state.jobs import Attempt, Task
from gangline.framework.core.state.resources import Resources
from gangline.framework.store.database import Record, Store, Submission
from gangline.framework.store.new_jobs import new_job
from gangline.protocol.api_types import Moment
from gangline.protocol.executor_messages import DeviceUse, Failure, RankStatus, Rendezvous
from gangline.spec.model import JobSpec

USERS = [f"user{number}" for number in range(50)]
FORMER_USER = "former"
"""Has only the oldest jobs, so that a search for them passes over the whole history."""
NEWEST_ENDED_AGO_S = 7200
PRINTER = """
import time
while True:
    print(time.time(), "epoch 3, step 1200, loss 0.6931, lr 0.0003, 412 samples/s", flush=True)
    time.sleep(0.5)
"""
_GAP_S = 150  # between finished jobs, so that 200,000 take a year
_BATCH, _SWEEP_SIZE = 1000, 100
_GPUS = (1, 1, 1, 1, 2, 2, 4, 8)
_ENDINGS = ("succeeded",) * 7 + ("failed", "failed", "cancelled")
_TRACEBACK = (
    *(f'  File "/home/project/model/layers.py", line {n}, in forward' for n in range(9)),
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB",
)


@dataclass
class History:
    finished: list[tuple[int, str]] = field(default_factory=list)
    """(id, user) of each job that is not part of a sweep. So is `pending`."""
    pending: list[tuple[int, str]] = field(default_factory=list)
    finished_sweep: int = 0
    short_job: int = 0
    """It runs first, and leaves some output."""
    printers: list[int] = field(default_factory=list)
    """These take every GPU and never end, so the pending jobs stay pending."""


def job_fields(random, user, login):
    """A job as `gangline submit` sends it. Its 4 KiB environment differs from login to login."""
    env = {f"TOOL_{n}_HOME": f"/home/{user}/opt/tool-{n}/{'lib/' * 7}" for n in range(60)}
    env |= {"USER": user, "XDG_SESSION_ID": str(login), "SSH_TTY": f"/dev/pts/{login % 97}"}
    model = random.choice(("resnet", "bert", "llama", "unet", "whisper"))
    return {
        "command": ["python", f"train_{model}.py", "--seed", str(random.randrange(10**6))],
        "name": random.choice((None, f"{model}-{random.randrange(1000)}")),
        "gpus": random.choice(_GPUS),
        "time_limit": random.choice((None, "1h", "8h", "2d")),
        "directory": f"/home/{user}/{model}",
        "inherited_env": env,
    }


def fill(path, finished, pending, printers, agent):
    """The finished jobs ran on `agent`, an address and a port."""
    store, history, random, now = Store(path), History(), Random(0), time.time()
    began_at = now - NEWEST_ENDED_AGO_S - (finished + _BATCH) * _GAP_S
    count = 0
    while count < finished:
        users = USERS if count else [FORMER_USER, *USERS[:4]]
        jobs = _add(store, random, users, finished - count, began_at + count * _GAP_S, _GAP_S)
        for job in jobs:
            _finish(job, random, agent)
        store.save_jobs([Record.of(job) for job in jobs])
        history.finished += _plain(jobs)
        history.finished_sweep = history.finished_sweep or next(j.id for j in jobs if j.sweep)
        count += len(jobs)
    history.short_job, *history.printers = _add_runnable(store, printers, now)
    count = 0
    while count < pending:
        jobs = _add(store, random, USERS, pending - count, now - 3600, 0)
        history.pending += _plain(jobs)
        count += len(jobs)
    while store.index_names():  # as a server would have done over the year
        pass
    store.close()
    return history


def _add(store, random, users, most, at, gap_s):
    """Add a batch of jobs, a tenth of them in one sweep."""
    most = min(most, _BATCH)
    members = min(_SWEEP_SIZE, most // 10)
    submissions = []
    for place in range(most - members):
        user = random.choice(users)
        fields = job_fields(random, user, login=int(at) + random.randrange(2))
        if members and not place:
            fields["command"] += ["--fold", "{fold}"]
            fields["sweep"] = {"fold": [str(fold) for fold in range(members)]}
        spec = JobSpec.model_validate(fields)
        job = new_job(0, spec, user, at + place * gap_s)
        submissions.append(Submission(job, spec, f"{user} {random.randbytes(16).hex()}"))
    return [job for _, new in store.add_jobs(submissions) for job in new]


def _add_runnable(store, printers, now):
    commands = [["seq", "1000"], *[[sys.executable, "-IS", "-c", PRINTER]] * printers]
    specs = [JobSpec(command=command, directory="/", priority=10) for command in commands]
    submissions = [Submission(new_job(0, spec, getpass.getuser(), now), spec) for spec in specs]
    return [job.id for job, _ in store.add_jobs(submissions)]


def _plain(jobs):
    return [(job.id, job.user) for job in jobs if not (job.sweep or job.member_of)]


def _finish(job, random, agent):
    started_at = job.submitted_at + random.uniform(1, 60)
    job.ended_at, job.gated = started_at + random.uniform(10, 3600), False
    job.state = "succeeded" if job.sweep or job.member_of else random.choice(_ENDINGS)
    if job.sweep:
        job.sweep.ended = {"succeeded": job.sweep.size}
    else:
        job.attempts = [_attempt(job, started_at, agent)]
        job.timeline.append(Moment(started_at, "launched on gpu-1"))
    job.timeline += [Moment(started_at, "running"), Moment(job.ended_at, job.state)]


def _attempt(job, started_at, agent):
    task_id, ranks = f"{job.id}.1.0.5f3a9c1e", range(job.demand.slots)
    address, _, port = agent.partition(":")
    devices = tuple(f"GPU-{rank:08x}-1b2c-4d5e-8f90-a1b2c3d4e5f6" for rank in ranks)
    task = Task(
        id=task_id,
        executor_id=task_id,
        host_id="0c6a3d1e-7b52-4f08-9e41-d2a85c7f6b13-S0",
        hostname="gpu-1",
        address=address,
        agent_port=int(port),
        ranks=len(ranks),
        resources=Resources(len(ranks), 4000 * len(ranks), 16384 * len(ranks), ((31000, 31001),)),
        device_ids=devices,
        use=tuple(
            DeviceUse(device_id=device, rank=rank, peak_busy_percent=98, peak_memory_mib=61440)
            for rank, device in enumerate(devices)
        ),
        phase="ended",
        succeeded=job.state == "succeeded",
        rank_statuses=tuple(RankStatus(rank=rank, exit_code=0) for rank in ranks),
    )
    failure = Failure(
        fault="job", message="rank 0 exited with 1", rank=0, exit_code=1, last_lines=_TRACEBACK
    )
    return Attempt(
        number=1,
        tasks=[task],
        rendezvous=Rendezvous(
            address=address, torch_port=31000, horovod_port=31001, secret="0" * 32
        ),
        launched_at=started_at,
        released=True,
        started_at=started_at,
        ended_at=job.ended_at,
        failure=failure if job.state == "failed" else None,
    )
