"""Check a job against the limits that an admin has set."""

from gangline.errors import InvalidRequestError
from gangline.framework.core.state.settings import Limits
from gangline.spec.field_types import parse_signal
from gangline.spec.model import JobSpec
from gangline.units import format_seconds, parse_seconds


def within_limits(spec: JobSpec, user: str, limits: Limits) -> JobSpec:
    """Return the spec with the site's defaults filled in. Raises if it exceeds a limit."""
    most_gpus, whose = limits.most_gpus(user, spec.preemptible)
    if spec.gpu_range[0] > most_gpus:
        way = "" if whose == user else "; only a --preemptible job can borrow more"
        raise InvalidRequestError(
            f"the job needs {spec.gpu_range[0]} GPUs, and {whose} may use {most_gpus}{way}"
        )
    if spec.time_limit:
        check_time_limit(parse_seconds(spec.time_limit), limits)
    elif default_s := limits.implied_time_limit_s:
        spec = spec.model_copy(update={"time_limit": f"{default_s:.0f}s"})
    may_stall = spec.stall_timeout is None and not spec.interactive  # A shell may well sit idle.
    if may_stall and (default_s := limits.default_stall_timeout_s):
        spec = spec.model_copy(update={"stall_timeout": f"{default_s:.0f}s"})
    if (most_s := limits.max_grace_s) is not None and parse_seconds(spec.grace) > most_s:
        if "grace" in spec.model_fields_set:
            raise InvalidRequestError(
                f"grace: {spec.grace} is too long; this cluster allows at most "
                f"{format_seconds(most_s)}"
            )
        spec = spec.model_copy(update={"grace": f"{int(most_s)}s"})
    if spec.signal:
        if not spec.time_limit:
            raise InvalidRequestError("signal warns of the time limit, so it needs a time_limit")
        if parse_signal(spec.signal)[1] >= parse_seconds(spec.time_limit):
            raise InvalidRequestError(
                f"signal: {spec.signal} would come before the start of a job whose time limit is "
                f"{spec.time_limit}; give a shorter time after the @"
            )
    return spec


def check_time_limit(limit_s: float, limits: Limits) -> None:
    if limits.max_time_limit_s and limit_s > limits.max_time_limit_s:
        most = format_seconds(limits.max_time_limit_s)
        raise InvalidRequestError(f"time_limit: this cluster allows at most {most}")
