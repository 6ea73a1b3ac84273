"""Routes about the cluster."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from gangline.framework.api.request import Authenticated, body_of, json_response
from gangline.protocol import api_types

router = APIRouter()


@router.get("/usage", response_model=list[api_types.Usage])
def usage(context: Authenticated) -> Response:
    return json_response(context.services.cluster.usage())


@router.get("/cluster", response_model=api_types.ClusterView)
def cluster(context: Authenticated) -> Response:
    return json_response(context.services.cluster.cluster())


class CordonRequest(BaseModel):
    target: str
    """A host's name, or the id of a device that one host has."""
    device: str | None = None
    reason: Annotated[str, Field(max_length=500)] | None = None


@router.post("/cordon", response_model=api_types.Cordon, openapi_extra=body_of(CordonRequest))
async def cordon(context: Authenticated) -> Response:
    body = CordonRequest.model_validate(await context.body())
    return json_response(
        await run_in_threadpool(
            context.services.cluster.cordon,
            context.caller,
            body.target,
            body.device,
            body.reason,
        )
    )


@router.post(
    "/uncordon", response_model=list[api_types.Cordon], openapi_extra=body_of(CordonRequest)
)
async def uncordon(context: Authenticated) -> Response:
    body = CordonRequest.model_validate(await context.body())
    return json_response(
        await run_in_threadpool(
            context.services.cluster.uncordon, context.caller, body.target, body.device
        )
    )


@router.get("/strays", response_model=list[api_types.Stray])
def strays(context: Authenticated) -> Response:
    return json_response(context.services.cluster.strays(context.caller))


@router.post("/strays/kill", response_model=api_types.Stray)
def kill_stray(context: Authenticated, task: str) -> Response:
    return json_response(context.services.cluster.kill_stray(context.caller, task))
