"""Routes about output: reading a job's, and deleting it."""

import contextlib
from collections.abc import AsyncIterator
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from gangline.errors import GanglineError, InvalidRequestError
from gangline.framework.api.request import Authenticated, body_of
from gangline.protocol import api_types, codec
from gangline.spec.field_types import Duration
from gangline.units import parse_seconds

router = APIRouter()


@router.get("/jobs/{job_id}/logs", response_model=api_types.LogChunk)
async def logs(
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
    # Look before streaming begins, while an error can still set the HTTP status.
    job = await context.run(partial(context.services.output.locate, context.caller, job_id))
    stream = context.services.output.stream(partial(context.run, pool="output"), rank, attempt)

    async def lines() -> AsyncIterator[bytes]:
        # The client will reconnect, and get the error as the response to that request.
        with contextlib.suppress(GanglineError):
            async for batch in stream.batches(job, follow, tail):
                if context.stopping:
                    return
                context.identify()
                yield b"".join(
                    (codec.encode_answer(each) if each else b"") + b"\n" for each in batch
                )

    return StreamingResponse(lines(), media_type="application/x-ndjson")


class CleanRequest(BaseModel, extra="forbid"):
    jobs: Annotated[list[Annotated[int, Field(ge=1, lt=2**63)]], Field(max_length=1000)] = []
    older_than: Duration | None = None
    user: Annotated[str, Field(max_length=64)] | None = None


@router.post("/clean", response_model=api_types.Cleaned, openapi_extra=body_of(CleanRequest))
async def clean(context: Authenticated) -> Response:
    """Delete the output of these finished jobs, or of all that ended `older_than` ago.

    `older_than` also deletes their uploads. It is for the caller's jobs, unless `user` is given.
    """
    body = await context.body(CleanRequest.model_validate)
    cleaning = context.services.cleaning
    if body.older_than and not body.jobs:
        call = partial(
            cleaning.clean_older, context.caller, body.user, parse_seconds(body.older_than)
        )
    elif body.jobs and not (body.older_than or body.user):
        call = partial(cleaning.clean_jobs, context.caller, body.jobs)
    else:
        raise InvalidRequestError("give either ids, or --older-than and optionally --user")
    return await context.answer(call, pool="uploads")
