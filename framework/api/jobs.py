"""Routes about jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from gangline.framework.api.request import Authenticated, body_of
from gangline.protocol import api_types
from gangline.spec.field_types import Priority, SecretValues, TimeLimit
from gangline.spec.model import ImageLogin, JobSpec, parse_spec

router = APIRouter()
_LARGE_LISTING = 2000  # A user gets these one at a time, which bounds their memory.


@router.post(
    "/jobs", status_code=201, response_model=api_types.JobView, openapi_extra=body_of(JobSpec)
)
async def submit(
    context: Authenticated, key: Annotated[str | None, Query(max_length=100)] = None
) -> Response:
    """Submit a job. Repeating a request with the same `key` returns the same job."""
    spec = await context.body(parse_spec)
    return await context.answer(
        lambda: context.services.jobs.submit(context.caller, spec, key),
        201,
        pool="registries" if spec.image else "changes",
    )


@router.get("/jobs", response_model=api_types.JobList)
async def list_jobs(
    context: Authenticated,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
    user: str | None = None,
    state: api_types.State | None = None,
    sweep: Annotated[int | None, Query(description="Only this job and its members.")] = None,
    name: Annotated[str | None, Query(description="Only names that contain this.")] = None,
    since: Annotated[
        float | None, Query(allow_inf_nan=False, description="Only jobs submitted since then.")
    ] = None,
) -> Response:
    return await context.answer(
        lambda: context.services.jobs.list_as_json(
            context.caller, limit, user=user, state=state, sweep=sweep, name=name, since=since
        ),
        pool="large reads" if limit > _LARGE_LISTING else "reads",
    )


class JobChange(BaseModel, extra="forbid"):
    priority: Priority | None = None
    time_limit: TimeLimit | None = None


@router.patch("/jobs/{job_id}", response_model=api_types.JobView, openapi_extra=body_of(JobChange))
async def update(context: Authenticated, job_id: int) -> Response:
    body = await context.body(JobChange.model_validate)
    return await context.answer(
        lambda: context.services.jobs.update(context.caller, job_id, body.priority, body.time_limit)
    )


@router.post("/cancel", response_model=list[int])
async def cancel_matching(
    context: Authenticated, user: str | None = None, state: api_types.State | None = None
) -> Response:
    """Cancel a user's unfinished jobs. By default the user is the caller."""
    return await context.answer(
        lambda: context.services.jobs.cancel_matching(context.caller, user, state)
    )


# Forcing has its own routes because an older server would ignore a parameter, and give the grace.
@router.post("/force-cancel", response_model=list[int])
async def force_cancel_matching(
    context: Authenticated, user: str | None = None, state: api_types.State | None = None
) -> Response:
    """Like /cancel, with no grace period."""
    jobs = context.services.jobs
    return await context.answer(
        lambda: jobs.cancel_matching(context.caller, user, state, force=True)
    )


@router.get("/jobs/{job_id}", response_model=api_types.JobView)
async def status(context: Authenticated, job_id: int, fields: bool = False) -> Response:
    return await context.answer(
        lambda: context.services.jobs.status(context.caller, job_id, with_fields=fields)
    )


@router.get("/jobs/{job_id}/spec", response_model=JobSpec)
async def spec(context: Authenticated, job_id: int) -> Response:
    return await context.answer(
        lambda: context.services.jobs.spec(context.caller, job_id).model_dump()
    )


@router.get("/jobs/{job_id}/why", response_model=api_types.Why)
async def why(context: Authenticated, job_id: int) -> Response:
    return await context.answer(lambda: context.services.jobs.why(context.caller, job_id))


@router.post("/jobs/{job_id}/cancel", response_model=api_types.JobView)
async def cancel(context: Authenticated, job_id: int) -> Response:
    return await context.answer(lambda: context.services.jobs.cancel(context.caller, job_id))


@router.post("/jobs/{job_id}/force-cancel", response_model=api_types.JobView)
async def force_cancel(context: Authenticated, job_id: int) -> Response:
    """Cancel with no grace period, even if the job is already stopping."""
    return await context.answer(
        lambda: context.services.jobs.cancel(context.caller, job_id, force=True)
    )


@router.post("/jobs/{job_id}/requeue", response_model=api_types.JobView)
async def requeue(context: Authenticated, job_id: int) -> Response:
    """Stop a job, or a sweep's running members, and queue it again in its old place."""
    return await context.answer(lambda: context.services.jobs.requeue(context.caller, job_id))


@router.post("/jobs/{job_id}/stacks", response_model=api_types.JobStacks)
async def stacks(context: Authenticated, job_id: int) -> Response:
    """Take the Python stack of every rank of your own running job."""
    return await context.answer(
        lambda: context.services.jobs.stacks(context.caller, job_id), pool="agents"
    )


class RetryRequest(BaseModel, extra="forbid"):
    secret_values: SecretValues = {}
    image_login: ImageLogin | None = None


@router.post(
    "/jobs/{job_id}/retry",
    response_model=api_types.JobView,
    openapi_extra=body_of(RetryRequest, required=False),
)
async def retry(context: Authenticated, job_id: int) -> Response:
    """Run a failed or cancelled job again under its id, or a sweep's failed members.

    A job that has secrets needs their values again, and a private image needs its login.
    """
    body = await context.body(RetryRequest.model_validate, required=False)
    return await context.answer(
        lambda: context.services.jobs.retry(
            context.caller, job_id, body.secret_values, body.image_login
        )
    )
