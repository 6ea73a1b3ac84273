"""The dashboard's search gives what a plain reading of its rules gives."""

from random import Random

from gangline.framework.store.database import Record
from gangline.framework.store.search import JobSearch
from gangline.protocol.api_types import FINAL_STATES
from support.stores import add, finish

USERS = ["ann", "bob"]


def expected(jobs, wanted):
    def is_named(job):
        is_own = wanted.searched_by in (None, job.user)
        return wanted.text.lower() in (job.name if is_own else job.public_name or job.name).lower()

    def is_listed(job):
        if wanted.members is not None:
            return job.id in wanted.members and (is_named(job) or job.id == wanted.job_id)
        in_sweep = job.member_of and is_named(jobs[job.member_of])
        return job.id == wanted.job_id or (is_named(job) and not in_sweep)

    def has_waiting_members(job):
        is_asked = wanted.state == "pending" and is_named(job) and not job.finished
        return is_asked and any(jobs[key].state == "pending" for key in job.members)

    def place(job):
        if wanted.members is not None:
            return job.id
        stage = (
            not (job.id == wanted.job_id and job.state in wanted.states),
            job.finished,
            "pending" in (job.state, wanted.state),
        )
        return *stage, -(job.ended_at or 0), -job.id

    found = [
        job
        for job in jobs.values()
        if is_listed(job)
        and wanted.user in (None, job.user)
        and (job.state in wanted.states or has_waiting_members(job))
        and (wanted.submitted_since or 0) <= job.submitted_at < (wanted.submitted_before or 99)
    ]
    return [job.id for job in sorted(found, key=place)]


def test_random_searches(store):
    random, jobs, found = Random(0), {}, 0

    def text(longest):
        return "".join(random.choices("aAn1'%_é", k=random.randint(1, longest)))

    for at in range(1, 41):
        naming = random.choice([{"name": text(5)}, {"command": [text(5)]}])
        sweep = {"sweep": {"x": ["a1", "n%"]}, "env": {"X": "{x}"}} if at % 4 == 0 else {}
        jobs |= {j.id: j for j in add(store, user=random.choice(USERS), at=at, **naming, **sweep)}
    for job in jobs.values():
        job.state = random.choice(["pending", "starting", "running", *FINAL_STATES])
        if job.finished:
            finish(store, [job], job.state, at=random.randint(50, 60))
    store.save_jobs(map(Record.of, jobs.values()))
    for _ in range(1500):
        choices = {
            "text": random.choice([text(1), text(2), "unnamed", f"#{random.randrange(70)}", "11"]),
            "user": random.choice(USERS),
            "state": random.choice(["pending", "launched", "ended", "running", "failed"]),
            "submitted_since": random.randint(1, 40),
            "submitted_before": random.randint(1, 40),
            "members": random.choice([job.members for job in jobs.values() if job.sweep]),
            "searched_by": random.choice(USERS),
        }
        wanted = JobSearch(**{key: each for key, each in choices.items() if random.random() < 0.35})
        count = random.choice([3, 100])
        assert store.search(wanted, count) == expected(jobs, wanted)[:count], wanted
        found += bool(expected(jobs, wanted))
    assert found > 700
