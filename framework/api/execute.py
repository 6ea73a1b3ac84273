"""The route of `gangline exec` without a terminal or input, which any HTTP client can use."""

import asyncio
import contextlib
import importlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

from gangline.errors import GanglineError
from gangline.framework.api.request import Authenticated, RequestContext, body_of
from gangline.framework.api.tunnel import reason_to_end, unreachable
from gangline.framework.services.entry import Entrance
from gangline.protocol import codec
from gangline.protocol.executor_messages import ExecChunk
from gangline.protocol.ssh_orders import Order
from gangline.spec.field_types import Command

router = APIRouter()
_POLL_S, _CHECK_EVERY_S = 0.05, 0.5
_MAX_OUTPUT_BYTES = 16 << 20  # The server has to decrypt and encode it all.
_TOO_MUCH = "stopped at the limit of 16 MiB of output, which `exec -i` does not have"

_Send = Callable[[ExecChunk], Awaitable[None]]


class ExecRequest(BaseModel, extra="forbid"):
    command: Command
    rank: Annotated[int, Field(ge=0)] = 0


@router.post("/jobs/{job_id}/exec", response_model=ExecChunk, openapi_extra=body_of(ExecRequest))
async def execute(context: Authenticated, job_id: int) -> Response:
    """Run a command in a rank's environment, and stream its output in the same way as logs.

    The last chunk has `exit_code`. Closing the connection stops the command.
    """
    body = await context.body(ExecRequest.model_validate)
    entrance = await context.run(
        lambda: context.services.entry.entrance(context.caller, job_id, body.rank)
    )
    chunks: asyncio.Queue[ExecChunk] = asyncio.Queue(1)
    run = _run_over_ssh if entrance.ssh_address else _run_by_message

    async def produce() -> None:
        """This is separate from `lines`, which a slow client can block."""
        running = asyncio.create_task(run(context, entrance, tuple(body.command), chunks.put))
        try:
            while not (running.done() or (reason := reason_to_end(context))):
                await asyncio.wait([running], timeout=_CHECK_EVERY_S)
            if not running.done():
                raise GanglineError(reason)
            await running
        except GanglineError as error:
            running.cancel()
            await chunks.put(ExecChunk(exit_code=1, problem=str(error)))
        finally:
            running.cancel()

    async def lines() -> AsyncIterator[bytes]:
        while not (producing.done() and chunks.empty()):
            chunk = None
            with contextlib.suppress(TimeoutError):  # An empty line keeps the connection alive.
                async with asyncio.timeout(_CHECK_EVERY_S):
                    chunk = await chunks.get()
            yield (codec.encode(chunk) if chunk else b"") + b"\n"
            if chunk and chunk.exit_code is not None:
                return
        producing.result()

    producing = asyncio.create_task(produce())
    context.exchange.until_answered.callback(producing.cancel)
    return StreamingResponse(lines(), media_type="application/x-ndjson")


class _TooMuchOutputError(Exception):
    pass


async def _run_over_ssh(
    context: RequestContext, entrance: Entrance, command: tuple[str, ...], send: _Send
) -> None:
    # asyncssh is large and slow to load, so that is done only now, and off the event loop.
    await context.run(partial(importlib.import_module, "gangline.ssh.calling"))
    from gangline.ssh import calling

    size = 0

    async def write(stream: Literal["stdout", "stderr"], data: bytes) -> None:
        nonlocal size
        await send(ExecChunk(stream=stream, data=data))
        if (size := size + len(data)) > _MAX_OUTPUT_BYTES:
            raise _TooMuchOutputError

    try:
        connection = await calling.connect(*entrance.ssh())
    except calling.LOST as error:
        raise unreachable(entrance, calling.cause(error)) from None
    try:
        session = await calling.start(connection, Order(command=command))
        code = await calling.finish(session, partial(write, "stdout"), partial(write, "stderr"))
        last = ExecChunk(exit_code=code)
    except calling.CannotStartError as error:
        last = ExecChunk(exit_code=error.exit_code, problem=str(error))
    except _TooMuchOutputError:
        last = ExecChunk(exit_code=137, problem=_TOO_MUCH)
    except calling.LOST:
        last = ExecChunk(exit_code=1, problem=f"rank {entrance.rank} has ended")
    finally:
        connection.abort()
    await send(last)


async def _run_by_message(
    context: RequestContext, entrance: Entrance, command: tuple[str, ...], send: _Send
) -> None:
    session = context.services.entry.exec_by_message(entrance, command)

    async def renew() -> None:
        # After an error the renewals stop, which stops the command.
        with contextlib.suppress(GanglineError):
            while True:
                await context.run(session.renew, pool="agents")
                await asyncio.sleep(2 * _CHECK_EVERY_S)

    renewing = asyncio.create_task(renew())
    try:
        while True:
            for chunk in (found := await context.run(session.read, pool="agents")):
                await send(chunk)
                if chunk.exit_code is not None:
                    return
            await asyncio.sleep(0 if found else _POLL_S)
    finally:
        renewing.cancel()
