"""Routes that stream: a job's output, and `exec`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask

from gangline.errors import GanglineError
from gangline.framework.api.request import Authenticated, body_of
from gangline.protocol import api_types, codec
from gangline.protocol.executor_messages import ExecChunk
from gangline.spec.model import Command

router = APIRouter()
# The polling interval while output is arriving, and the longest one when it is not.
_FOLLOW_EVERY_S = (0.05, 0.5)
_EXEC_EVERY_S, _RENEW_EVERY_S = 0.05, 1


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
    first = context.services.output.output(context.caller, job_id, cursor, attempt, tail)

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
                    context.services.output.output, context.identify(), job_id, cursor, attempt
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
    body = await context.body(ExecRequest.model_validate)
    session = await run_in_threadpool(
        context.services.output.start_exec, context.caller, job_id, body.rank, body.command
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
