"""Routes about jobs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask

from gangline.errors import GanglineError
from gangline.framework.api.request import Authenticated, body_of, json_response
from gangline.protocol import api_types, archive, codec
from gangline.protocol.executor_messages import ExecChunk
from gangline.spec.model import Command, JobSpec, Priority, TimeLimit, parse_spec

router = APIRouter()
# The polling interval while output is arriving, and the longest one when it is not.
_FOLLOW_EVERY_S = (0.05, 0.5)
_EXEC_EVERY_S, _RENEW_EVERY_S = 0.05, 1


@router.post(
    "/jobs", status_code=201, response_model=api_types.JobView, openapi_extra=body_of(JobSpec)
)
async def submit(
    context: Authenticated, key: Annotated[str | None, Query(max_length=100)] = None
) -> Response:
    """Submit a job. Repeating a request with the same `key` returns the same job."""
    spec = parse_spec(await context.body())
    submit_job = partial(context.services.jobs.submit, context.caller, spec, key)
    queued = await run_in_threadpool(submit_job) if spec.after else submit_job()
    return json_response(await asyncio.wrap_future(queued), 201)


@router.get("/jobs", response_model=api_types.JobList)
def list_jobs(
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
    return json_response(
        context.services.jobs.jobs(
            context.caller, limit, user=user, state=state, sweep=sweep, name=name, since=since
        )
    )


class JobChange(BaseModel, extra="forbid"):
    priority: Priority | None = None
    time_limit: TimeLimit | None = None


@router.patch("/jobs/{job_id}", response_model=api_types.JobView, openapi_extra=body_of(JobChange))
async def update(context: Authenticated, job_id: int) -> Response:
    body = JobChange.model_validate(await context.body())
    return json_response(
        await run_in_threadpool(
            context.services.jobs.update, context.caller, job_id, body.priority, body.time_limit
        )
    )


@router.post("/cancel", response_model=list[int])
def cancel_matching(
    context: Authenticated, user: str | None = None, state: api_types.State | None = None
) -> Response:
    """Cancel a user's unfinished jobs. By default the user is the caller."""
    return json_response(context.services.jobs.cancel_matching(context.caller, user, state))


# Forcing has its own routes because an older server would ignore a parameter, and give the grace.
@router.post("/force-cancel", response_model=list[int])
def force_cancel_matching(
    context: Authenticated, user: str | None = None, state: api_types.State | None = None
) -> Response:
    """Like /cancel, with no grace period."""
    jobs = context.services.jobs
    return json_response(jobs.cancel_matching(context.caller, user, state, force=True))


@router.get("/jobs/{job_id}", response_model=api_types.JobView)
def status(context: Authenticated, job_id: int, fields: bool = False) -> Response:
    return json_response(context.services.jobs.status(context.caller, job_id, with_fields=fields))


@router.get("/jobs/{job_id}/spec", response_model=JobSpec)
def spec(context: Authenticated, job_id: int) -> Response:
    return json_response(context.services.jobs.spec(context.caller, job_id).model_dump())


@router.get("/jobs/{job_id}/why", response_model=api_types.Why)
def why(context: Authenticated, job_id: int) -> Response:
    return json_response(context.services.jobs.why(job_id))


@router.post("/jobs/{job_id}/cancel", response_model=api_types.JobView)
def cancel(context: Authenticated, job_id: int) -> Response:
    return json_response(context.services.jobs.cancel(context.caller, job_id))


@router.post("/jobs/{job_id}/force-cancel", response_model=api_types.JobView)
def force_cancel(context: Authenticated, job_id: int) -> Response:
    """Cancel with no grace period, even if the job is already stopping."""
    return json_response(context.services.jobs.cancel(context.caller, job_id, force=True))


@router.post("/jobs/{job_id}/requeue", response_model=api_types.JobView)
def requeue(context: Authenticated, job_id: int) -> Response:
    """Stop a job, or a sweep's running members, and queue it again in its old place."""
    return json_response(context.services.jobs.requeue(context.caller, job_id))


@router.post("/jobs/{job_id}/stacks", response_model=api_types.JobStacks)
def stacks(context: Authenticated, job_id: int) -> Response:
    """Take the Python stack of every rank of your own running job."""
    return json_response(context.services.jobs.stacks(context.caller, job_id))


@router.post("/jobs/{job_id}/retry", response_model=api_types.JobView)
def retry(context: Authenticated, job_id: int) -> Response:
    """Run a failed or cancelled job again under its id, or a sweep's failed members."""
    return json_response(context.services.jobs.retry(context.caller, job_id))


@router.get("/jobs/{job_id}/logs", response_model=api_types.LogChunk)
def logs(
    context: Authenticated,
    job_id: int,
    follow: bool = False,
    rank: int | None = None,
    attempt: int | None = None,
    tail: Annotated[int | None, Query(ge=0, description="Each rank's last lines only.")] = None,
) -> Response:
    """Stream a job's output, as one JSON chunk per line with `data` in base64.

    Empty lines are sent to keep the connection alive.
    """
    cursor: dict[tuple[int, int], int] = {}
    # Read once before streaming begins, while an error can still set the HTTP status.
    first = context.services.jobs.output(context.caller, job_id, cursor, attempt, tail)

    async def lines() -> AsyncIterator[bytes]:
        (finished, chunks), pause_s = first, _FOLLOW_EVERY_S[0]
        while not context.stopping:
            pause_s = min(pause_s * 1.2, _FOLLOW_EVERY_S[1])
            async for chunk in iterate_in_threadpool(chunks):
                pause_s = _FOLLOW_EVERY_S[0] if chunk.data else pause_s
                if chunk.problem or rank in (None, chunk.rank):
                    yield codec.encode(chunk) + b"\n"
            if finished or not follow:
                yield codec.encode(api_types.LogChunk(end=True)) + b"\n"
                return
            yield b"\n"
            await asyncio.sleep(pause_s)
            try:
                finished, chunks = await run_in_threadpool(
                    context.services.jobs.output, context.identify(), job_id, cursor, attempt
                )
            except GanglineError:
                # The client will reconnect, and get the error as the response to that request.
                return

    return StreamingResponse(lines(), media_type="application/x-ndjson")


class ExecRequest(BaseModel, extra="forbid"):
    command: Command
    rank: Annotated[int, Field(ge=0)] = 0


@router.post("/jobs/{job_id}/exec", response_model=ExecChunk, openapi_extra=body_of(ExecRequest))
async def execute(context: Authenticated, job_id: int) -> Response:
    """Run a command in a rank's environment, and stream its output in the same way as logs.

    The last chunk has `exit_code`. Closing the connection stops the command.
    """
    body = ExecRequest.model_validate(await context.body())
    session = await run_in_threadpool(
        context.services.jobs.start_exec, context.caller, job_id, body.rank, body.command
    )

    async def renew() -> None:
        """Keep the command alive. This is separate from `lines`, which a slow client can block."""
        # After an error the renewals stop, which stops the command. `lines` ends the response.
        with contextlib.suppress(GanglineError):
            while not await context.request.is_disconnected():
                context.identify()
                await run_in_threadpool(session.renew)
                await asyncio.sleep(_RENEW_EVERY_S)

    async def lines() -> AsyncIterator[bytes]:
        while not context.stopping:
            try:
                context.identify()
                chunks = await run_in_threadpool(session.read)
            except GanglineError as error:
                chunks = [ExecChunk(exit_code=1, problem=str(error))]
            yield b"".join(codec.encode(chunk) + b"\n" for chunk in chunks) or b"\n"
            if not chunks:
                await asyncio.sleep(_EXEC_EVERY_S)
            elif chunks[-1].exit_code is not None:
                return

    afterwards = BackgroundTask(_cancel, asyncio.create_task(renew()))
    return StreamingResponse(lines(), media_type="application/x-ndjson", background=afterwards)


async def _cancel(task: asyncio.Task[None]) -> None:
    task.cancel()


@router.post(
    "/uploads",
    status_code=201,
    response_model=api_types.Upload,
    openapi_extra={"requestBody": {"content": {"application/octet-stream": {}}}},
)
async def upload(context: Authenticated) -> Response:
    """Store a gzipped tar archive, and return the id to give as a job's `upload_id`."""
    packed = await context.raw_body(archive.MAX_BYTES)
    upload_id = await run_in_threadpool(context.services.jobs.add_upload, context.caller, packed)
    return json_response(api_types.Upload(upload_id=upload_id), 201)
