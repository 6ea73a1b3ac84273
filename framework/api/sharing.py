"""Routes about how the cluster is shared: usage, limits and reservations."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from gangline.framework.api.request import Authenticated, body_of
from gangline.protocol import api_types

router = APIRouter()

_LATEST_TIME_S = 10**11
_QueryTime = Annotated[
    float, Query(ge=-_LATEST_TIME_S, le=_LATEST_TIME_S, description="Unix seconds.")
]
_Time = Annotated[float, Field(ge=0, le=_LATEST_TIME_S)]


@router.get("/usage", response_model=list[api_types.Usage])
async def usage(context: Authenticated) -> Response:
    return await context.answer(context.services.cluster.usage)


@router.get("/gpu-hours", response_model=list[api_types.GpuHours])
async def gpu_hours(
    context: Authenticated,
    since: _QueryTime = 0,
    until: _QueryTime = _LATEST_TIME_S,
    by: Literal["user", "team"] = "user",
) -> Response:
    return await context.answer(lambda: context.services.accounting.gpu_hours(since, until, by))


@router.get("/trace", response_model=list[api_types.TraceRow])
async def trace(
    context: Authenticated, since: _QueryTime = 0, until: _QueryTime = _LATEST_TIME_S
) -> Response:
    """The cluster's history, as `gangline simulate` takes it."""
    return await context.answer(lambda: context.services.accounting.trace(since, until))


@router.get("/limits", response_model=api_types.LimitsView)
async def limits(context: Authenticated) -> Response:
    return await context.answer(context.services.accounting.limits)


class ReservationRequest(BaseModel, extra="forbid"):
    team: Annotated[str, Field(max_length=100)]
    gpus: Annotated[int, Field(ge=1, lt=10**9)]
    starts_at: _Time = 0
    """Unix seconds. A time in the past means now."""
    ends_at: _Time
    reason: Annotated[str, Field(max_length=500)] = ""


@router.get("/reservations", response_model=list[api_types.ReservationView])
async def reservations(context: Authenticated) -> Response:
    return await context.answer(context.services.reservations.reservations)


@router.post(
    "/reservations",
    response_model=api_types.ReservationView,
    openapi_extra=body_of(ReservationRequest),
)
async def reserve(context: Authenticated) -> Response:
    body = await context.body(ReservationRequest.model_validate)
    terms = api_types.Reservation(id=0, **body.model_dump())
    return await context.answer(
        lambda: context.services.reservations.reserve(context.caller, terms)
    )


@router.delete("/reservations/{reservation_id}", response_model=api_types.ReservationView)
async def cancel_reservation(context: Authenticated, reservation_id: int) -> Response:
    return await context.answer(
        lambda: context.services.reservations.cancel(context.caller, reservation_id)
    )
