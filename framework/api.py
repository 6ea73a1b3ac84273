"""The HTTP API. Every route under /v1 needs `Authorization: Bearer TOKEN`."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, ValidationError

from gangline import __version__, codec
from gangline.errors import HTTP_STATUS, AuthenticationError, GanglineError, InvalidRequestError
from gangline.framework.desk import Desk
from gangline.framework.logs import Cursor
from gangline.spec import JobSpec, parse_spec
from gangline.views import ClusterView, Cordon, JobList, JobView, LogChunk, Why

MAX_REQUEST_BYTES = 4 << 20
_FOLLOW_EVERY_S = (0.05, 0.5)  # while output flows, and when it has dried up

Authenticate = Callable[[str], str]
"""From a token to its user. Raises AuthenticationError."""


def create_app(desk: Desk, authenticate: Authenticate) -> FastAPI:
    app = FastAPI(title="Gangline", version=__version__, openapi_url=None)
    app.state.desk, app.state.authenticate = desk, authenticate
    app.state.stopping = False  # Set to end the streams that would hold up a shutdown.
    app.include_router(_router)
    app.add_api_route("/health", lambda: {"ok": True})
    for refusal in (GanglineError, RequestValidationError, ValidationError):
        app.add_exception_handler(refusal, _refuse)
    return app


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


async def _caller(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    if bearer is None:
        raise AuthenticationError("this needs a token, as `Authorization: Bearer TOKEN`")
    authenticate: Authenticate = request.app.state.authenticate
    return authenticate(bearer.credentials)


_Desk = Annotated[Desk, Depends(_desk)]
_Caller = Annotated[str, Depends(_caller)]
_router = APIRouter(prefix="/v1", dependencies=[Depends(_caller)])


def _body(model: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that `_read_json` reads."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


@_router.post("/jobs", status_code=201, response_model=JobView, openapi_extra=_body(JobSpec))
async def submit(request: Request, desk: _Desk, caller: _Caller) -> Response:
    spec = parse_spec(await _read_json(request))
    return _json(await run_in_threadpool(desk.submit, caller, spec), 201)


@_router.get("/jobs", response_model=JobList)
def list_jobs(desk: _Desk, limit: Annotated[int, Query(ge=1, le=100_000)] = 1000) -> Response:
    return _json(desk.jobs(limit))


@_router.get("/jobs/{job_id}", response_model=JobView)
def status(desk: _Desk, job_id: int) -> Response:
    return _json(desk.status(job_id))


@_router.get("/jobs/{job_id}/why", response_model=Why)
def why(desk: _Desk, job_id: int) -> Response:
    return _json(desk.why(job_id))


@_router.post("/jobs/{job_id}/cancel", response_model=JobView)
def cancel(desk: _Desk, job_id: int) -> Response:
    return _json(desk.cancel(job_id))


@_router.get("/jobs/{job_id}/logs", response_model=LogChunk)
def logs(request: Request, desk: _Desk, job_id: int, follow: bool = False) -> Response:
    """One chunk to a line, with `data` in base64. An empty line keeps the connection alive."""
    cursor: Cursor = {}
    first = desk.output(job_id, cursor)  # here, so that a refusal still has its status

    async def lines() -> AsyncIterator[bytes]:
        (finished, chunks), pause_s = first, _FOLLOW_EVERY_S[0]
        while True:
            pause_s = min(pause_s * 1.2, _FOLLOW_EVERY_S[1])
            async for chunk in iterate_in_threadpool(chunks):
                pause_s = _FOLLOW_EVERY_S[0] if chunk.data else pause_s
                yield codec.encode(chunk) + b"\n"
            if finished or not follow:
                yield codec.encode(LogChunk(end=True)) + b"\n"
                return
            if request.app.state.stopping:
                return
            yield b"\n"
            await asyncio.sleep(pause_s)
            finished, chunks = await run_in_threadpool(desk.output, job_id, cursor)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@_router.get("/cluster", response_model=ClusterView)
def cluster(desk: _Desk) -> Response:
    return _json(desk.cluster())


class CordonRequest(BaseModel):
    target: str
    """A host's name, or the id of a device that one host has."""
    device: str | None = None
    reason: Annotated[str, Field(max_length=500)] | None = None


@_router.post("/cordon", response_model=Cordon, openapi_extra=_body(CordonRequest))
async def cordon(request: Request, desk: _Desk, caller: _Caller) -> Response:
    asked = CordonRequest.model_validate(await _read_json(request))
    return _json(
        await run_in_threadpool(desk.cordon, caller, asked.target, asked.device, asked.reason)
    )


@_router.post("/uncordon", response_model=list[Cordon], openapi_extra=_body(CordonRequest))
async def uncordon(request: Request, desk: _Desk) -> Response:
    asked = CordonRequest.model_validate(await _read_json(request))
    return _json(await run_in_threadpool(desk.uncordon, asked.target, asked.device))


async def _read_json(request: Request) -> Any:
    """Read by hand, so that it happens after authentication and within a limit."""
    body = bytearray()
    async for block in request.stream():
        body += block
        if len(body) > MAX_REQUEST_BYTES:
            raise InvalidRequestError("the request is larger than the limit of 4 MiB")
    try:
        return json.loads(body)
    except RecursionError:
        raise InvalidRequestError("the request is nested too deeply") from None
    except ValueError as error:
        raise InvalidRequestError(f"the request is not JSON: {error}") from None


def _json(value: object, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        error = InvalidRequestError(f"{('the request', *problem['loc'])[-1]}: {problem['msg']}")
    assert isinstance(error, GanglineError)
    return _json({"error": str(error)}, HTTP_STATUS.get(type(error), 500))
