"""Routes that let a job's user reach its SSH server, with only this server in their reach."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Response

from gangline.errors import AuthenticationError, InvalidRequestError, UnavailableError
from gangline.framework.api.request import Authenticated, RequestContext
from gangline.framework.services.entry import Entrance
from gangline.protocol.ssh_orders import UPGRADE, SshKeys
from gangline.ssh.relay import BUFFER_BYTES, relay

router = APIRouter()
_Rank = Annotated[int, Query(ge=0)]
_CONNECT_S, _CHECK_EVERY_S = 15, 0.5


# These are POSTs, so that a browser's session cannot use them.
@router.post("/jobs/{job_id}/ssh-keys", response_model=SshKeys)
async def ssh_keys(context: Authenticated, job_id: int, rank: _Rank = 0) -> Response:
    """The keys with which an SSH client enters a rank of your own running job."""
    entry = context.services.entry
    return await context.answer(lambda: entry.entrance(context.caller, job_id, rank).ssh()[1])


@router.post("/jobs/{job_id}/tunnel", status_code=101, response_class=Response)
async def tunnel(context: Authenticated, job_id: int, rank: _Rank = 0) -> Response:
    """With `Upgrade: gangline-ssh`, the connection becomes one to that rank's SSH server."""
    entrance = await context.run(
        lambda: context.services.entry.entrance(context.caller, job_id, rank)
    )
    if context.request.headers.get("upgrade") != UPGRADE:
        raise InvalidRequestError(
            f"this needs the header `Upgrade: {UPGRADE}`; a proxy on the way must pass it on"
        )
    (address, port), _ = entrance.ssh()
    try:
        async with asyncio.timeout(_CONNECT_S):
            task = await asyncio.open_connection(address, port, limit=BUFFER_BYTES)
    except OSError as error:
        raise unreachable(entrance, error.strerror or "it did not answer") from None
    async with context.exchange.switch_protocols(UPGRADE) as client:
        relaying = asyncio.create_task(relay(client, task))
        while not relaying.done():
            if reason_to_end(context):
                client[1].transport.abort()
                task[1].transport.abort()
            await asyncio.wait([relaying], timeout=_CHECK_EVERY_S)
    return Response()


def reason_to_end(context: RequestContext) -> str | None:
    """Why a stream into a job must end, though both its sides are still there."""
    try:
        context.identify()
    except AuthenticationError as error:
        return str(error)
    return "the server is stopping" if context.stopping else None


def unreachable(entrance: Entrance, cause: str) -> UnavailableError:
    _, port = entrance.ssh_address or ("", 0)
    return UnavailableError(
        f"the server cannot reach the task on {entrance.task.hostname}, port {port} ({cause}); "
        "a firewall must let it reach the ports that agents offer"
    )
