"""Routes about the cluster."""

from typing import Annotated

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from gangline.framework.api.request import Asker, answer, body_of
from gangline.protocol import api_types

router = APIRouter()


@router.get("/usage", response_model=list[api_types.Usage])
def usage(asker: Asker) -> Response:
    return answer(asker.parts.cluster.usage())


@router.get("/cluster", response_model=api_types.ClusterView)
def cluster(asker: Asker) -> Response:
    return answer(asker.parts.cluster.cluster())


class CordonRequest(BaseModel):
    target: str
    """A host's name, or the id of a device that one host has."""
    device: str | None = None
    reason: Annotated[str, Field(max_length=500)] | None = None


@router.post("/cordon", response_model=api_types.Cordon, openapi_extra=body_of(CordonRequest))
async def cordon(asker: Asker) -> Response:
    asked = CordonRequest.model_validate(await asker.body())
    return answer(
        await run_in_threadpool(
            asker.parts.cluster.cordon, asker.caller, asked.target, asked.device, asked.reason
        )
    )


@router.post(
    "/uncordon", response_model=list[api_types.Cordon], openapi_extra=body_of(CordonRequest)
)
async def uncordon(asker: Asker) -> Response:
    asked = CordonRequest.model_validate(await asker.body())
    return answer(
        await run_in_threadpool(
            asker.parts.cluster.uncordon, asker.caller, asked.target, asked.device
        )
    )


@router.get("/strays", response_model=list[api_types.Stray])
def strays(asker: Asker) -> Response:
    return answer(asker.parts.cluster.strays(asker.caller))


@router.post("/strays/kill", response_model=api_types.Stray)
def kill_stray(asker: Asker, task: str) -> Response:
    return answer(asker.parts.cluster.kill_stray(asker.caller, task))
