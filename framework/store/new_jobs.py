"""The records of a job that has just been submitted, and of a sweep's members."""

import itertools
import os
import shlex
from collections.abc import Iterator
from dataclasses import replace

from gangline.framework.core.state.demand import Demand
from gangline.framework.core.state.jobs import Job, Sweep
from gangline.images.references import parse_image
from gangline.protocol.api_types import Moment
from gangline.shell_syntax import ASSIGNMENT, shell_advice
from gangline.spec import sweeps
from gangline.spec.model import JobSpec
from gangline.units import parse_seconds

UNNAMED = "unnamed"
"""The name that other users see of a job whose own name was taken from its command."""
_LONGEST_SPLIT = 1000


def new_job(job_id: int, spec: JobSpec, user: str, now: float) -> Job:
    size = sweeps.size(spec.sweep)
    return Job(
        id=job_id,
        user=user,
        name=spec.name or _default_name(spec),
        public_name=None if spec.name else UNNAMED,
        demand=_demand(spec),
        image_digest=spec.image_digest,
        submitted_at=now,
        priority=spec.priority,
        retries=spec.retries,
        no_requeue=spec.no_requeue or bool(spec.interactive),  # Its input cannot be read again.
        interactive=bool(spec.interactive),
        stall_timeout_s=parse_seconds(spec.stall_timeout or "0") or None,
        timeline=[Moment(now, "submitted")],
        after=tuple(dict.fromkeys(spec.after)),
        gated=bool(spec.after),
        sweep=Sweep(size=size, max_parallel=spec.max_parallel) if spec.sweep else None,
    )


def members(parent: Job, spec: JobSpec) -> list[Job]:
    """Build the members of a sweep, which must already have its id. They share its stored spec."""

    def names(name: str) -> Iterator[str]:
        return map(_printable, sweeps.member_names(name, spec.sweep))

    def member(job_id: int, name: str, public_name: str | None) -> Job:
        return replace(
            parent,
            id=job_id,
            name=name,
            public_name=public_name,
            attempts=[],
            timeline=list(parent.timeline),
            after=(),
            sweep=None,
            member_of=parent.id,
            gated=True,
        )

    public_names = names(parent.public_name) if parent.public_name else itertools.repeat(None)
    return list(map(member, parent.members, names(parent.name), public_names))


def members_spec(spec: JobSpec, place: int) -> JobSpec:
    values = sweeps.combination(spec.sweep, place)
    filled = {
        "command": [sweeps.fill(word, values) for word in spec.command],
        "env": {name: sweeps.fill(value, values) for name, value in spec.env.items()},
        "name": spec.name and _printable(sweeps.fill(spec.name, values))[:200],
        "output": spec.output and sweeps.fill_output(spec.output, values),
    }
    return spec.model_copy(update=filled | {"sweep": {}, "max_parallel": None})


def _demand(spec: JobSpec) -> Demand:
    least, gpus = spec.gpu_range
    gpus_per_slot = (spec.gpus_per_rank or 1) if gpus else 0
    slots = gpus // gpus_per_slot if gpus else spec.hosts or 1
    return Demand(
        slots=slots,
        gpus_per_slot=gpus_per_slot,
        mix_vendors=spec.mix_vendors,
        least_slots=least // gpus_per_slot if least < gpus else None,
        patience_s=parse_seconds(spec.patience or "0"),
        time_limit_s=parse_seconds(spec.time_limit) if spec.time_limit else None,
        grace_s=parse_seconds(spec.grace),
        preemptible=spec.preemptible,
        hosts=spec.hosts,
        slots_per_host=spec.gpus_per_host // gpus_per_slot if spec.gpus_per_host else None,
        per_host=spec.per_host,
        slot_per_host=spec.per_host and spec.gpus_per_rank is not None,
        port_per_rank=spec.launcher == "tensorflow",
        port_names=tuple(spec.port),
        script=spec.script,
        image=bool(spec.image),
        require=tuple(spec.require),
        prefer=tuple(spec.prefer),
        millicpus_per_rank=round(spec.cpus_per_rank * 1000) if spec.cpus_per_rank else None,
        memory_per_rank_mib=spec.memory_per_rank_mib,
    )


def _default_name(spec: JobSpec) -> str:
    """The script's, program's or image's name. It has no argument, even one meant for a shell."""
    if not (command := spec.command):
        return parse_image(str(spec.image)).short_name[:200] or UNNAMED
    if shell_advice(command[0]):
        try:
            command = shlex.split(command[0][:_LONGEST_SPLIT]) if len(command) == 1 else command
        except ValueError:
            return UNNAMED
    words = list(itertools.dropwhile(ASSIGNMENT.match, command))[:2] or [UNNAMED]
    script = next((word for word in words if word.endswith((".py", ".sh"))), words[0])
    return _printable(os.path.basename(script))[:200]


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
