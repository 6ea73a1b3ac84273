"""Routes about the cluster."""

from typing import Annotated

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from gangline.framework.api.request import Authenticated, body_of
from gangline.protocol import api_types
from gangline.spec.field_types import Duration

router = APIRouter()


@router.get("/cluster", response_model=api_types.ClusterView)
async def cluster(context: Authenticated) -> Response:
    return await context.answer(context.services.cluster.cluster)


_Reason = Annotated[str, Field(max_length=500)]


class CordonRequest(BaseModel):  # A release has ignored unknown keys, so it must go on doing so.
    target: str
    """A host's name, or the id of a device that one host has."""
    device: str | None = None
    reason: _Reason | None = None


@router.post("/cordon", response_model=api_types.Cordon, openapi_extra=body_of(CordonRequest))
async def cordon(context: Authenticated) -> Response:
    body = await context.body(CordonRequest.model_validate)
    return await context.answer(
        lambda: context.services.cluster.cordon(
            context.caller, body.target, body.device, body.reason
        )
    )


@router.post(
    "/uncordon", response_model=list[api_types.Cordon], openapi_extra=body_of(CordonRequest)
)
async def uncordon(context: Authenticated) -> Response:
    body = await context.body(CordonRequest.model_validate)
    return await context.answer(
        lambda: context.services.cluster.uncordon(context.caller, body.target, body.device)
    )


class DrainRequest(BaseModel, extra="forbid"):
    host: str
    by: Duration | None = None
    """How long from now the host's jobs are requeued. Without it, they run to their end."""
    reason: _Reason | None = None


@router.post("/drain", response_model=api_types.Drain, openapi_extra=body_of(DrainRequest))
async def drain(context: Authenticated) -> Response:
    """Cordon a host. The response has the jobs that were on it at that moment."""
    body = await context.body(DrainRequest.model_validate)
    return await context.answer(
        lambda: context.services.cluster.drain(context.caller, body.host, body.by, body.reason)
    )


@router.get("/drain", response_model=api_types.Drain)
async def drain_progress(context: Authenticated, host: str) -> Response:
    return await context.answer(lambda: context.services.cluster.drain_progress(host))


@router.get("/strays", response_model=list[api_types.Stray])
async def strays(context: Authenticated) -> Response:
    return await context.answer(lambda: context.services.cluster.strays(context.caller))


@router.post("/strays/kill", response_model=api_types.Stray)
async def kill_stray(context: Authenticated, task: str) -> Response:
    return await context.answer(lambda: context.services.cluster.kill_stray(context.caller, task))
