"""What `list` and `status` print."""

import shlex
import time
from collections.abc import Mapping, Sequence
from typing import Any

from gangline.cli.render.ranks import rank_lines
from gangline.cli.render.stacks import stack_lines
from gangline.cli.render.stderr import plain
from gangline.cli.render.tables import print_table
from gangline.protocol.api_types import AttemptView, JobView
from gangline.protocol.executor_messages import DeviceUse
from gangline.units import counted, format_mib, format_seconds


def print_jobs(jobs: Sequence[JobView]) -> None:
    print_table(
        ("ID", "NAME", "USER", "STATE", "GPUS", "TIME", "SUBMITTED", "REASON"),
        (
            (j.id, j.name, j.user, j.state, j.gpus, _run_time(j), _submitted(j), j.reason)
            for j in jobs
        ),
    )


def print_status(job: JobView, members: Sequence[JobView]) -> None:
    print(plain(f"Job {job.id} ({job.name}) of {job.user}, {counted(job.gpus, 'GPU')}"))
    print(plain(f"{job.state}: {job.reason}" if job.reason != job.state else job.state))
    for warning in job.warnings:
        print(f"warning: {plain(warning)}")
    for note in job.notes:
        print(f"note: {plain(note)}")
    if job.fields:
        _print_fields(job.fields)
    for attempt in job.attempts:
        _print_attempt(attempt)
    if members:
        print()
        print_jobs(members)
    print("\nTimeline")
    for moment in job.timeline:
        print(f"  {time.strftime('%F %T', time.localtime(moment.at))}  {plain(moment.what)}")


def _submitted(job: JobView) -> str:
    return time.strftime("%FT%H:%M", time.localtime(job.submitted_at))


def _run_time(job: JobView) -> str | None:
    """The job's run time, summed over all attempts."""
    now = time.time()
    spans = [(a.ended_at or now) - a.started_at for a in job.attempts if a.started_at is not None]
    return format_seconds(max(0, sum(spans))) if spans else None


def _print_fields(fields: Mapping[str, Any]) -> None:
    command = shlex.join(fields.get("command", ())) or "(the image's own)"
    print(f"\ncommand: {plain(command)}")
    for name, value in fields.items():
        if name != "command":
            print(plain(f"{name}: {_as_typed(value)}"))


def _as_typed(value: object) -> str:
    match value:
        case True:
            return "yes"
        case list():
            return ",".join(map(str, value))
        case dict():
            return shlex.join(f"{name}={_as_typed(each)}" for name, each in value.items())
    return str(value)


def _print_attempt(attempt: AttemptView) -> None:
    print(f"\nAttempt {attempt.number}")
    for share in attempt.hosts:
        first, last = share.ranks[0], share.ranks[-1]
        ranks = f"rank {first}" if first == last else f"ranks {first}-{last}"
        amounts = f"{counted(share.cpus, 'cpu')}, {format_mib(share.memory_mib)}"
        print(plain(f"  {share.host}: {ranks}; {', '.join([amounts, *share.devices])}"))
        for name, port in share.ports.items():
            print(plain(f"    port {name}: {port}"))
        for use in share.use:
            print(plain(f"    rank {use.rank}, {use.device_id}: {_figures(use)}"))
    for line in rank_lines([each for share in attempt.hosts for each in share.rank_statuses]):
        print(f"  {line}")
    if attempt.failure:
        print(f"  cause ({attempt.failure.fault}): {plain(attempt.failure.message)}")
        for line in attempt.failure.last_lines:
            print(f"    | {plain(line)}")
    if attempt.stacks:
        print("  stacks when it stalled:")
        for line in stack_lines(attempt.stacks):
            print(f"    {plain(line)}".rstrip())


def _figures(use: DeviceUse) -> str:
    parts = []
    if use.busy_percent is not None:
        parts.append(f"{use.busy_percent}% busy (peak {use.peak_busy_percent}%)")
    if use.memory_mib is not None and use.peak_memory_mib is not None:
        parts.append(f"{format_mib(use.memory_mib)} (peak {format_mib(use.peak_memory_mib)})")
    return ", ".join(parts) or "no figures"
