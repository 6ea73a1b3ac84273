"""The HTTP API. Every route but /health needs `Authorization: Bearer TOKEN`."""

import asyncio
import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi.concurrency import iterate_in_threadpool, run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, ValidationError
from starlette.requests import ClientDisconnect

from gangline import __version__, codec, views
from gangline.errors import HTTP_STATUS, AuthenticationError, GanglineError, InvalidRequestError
from gangline.framework.desk import Desk
from gangline.framework.logs import Cursor
from gangline.framework.tokens import Caller, Tokens
from gangline.spec import JobSpec, Priority, TimeLimit, parse_spec

MAX_REQUEST_BYTES = 4 << 20
_FOLLOW_EVERY_S = (0.05, 0.5)  # while output flows, and when it has dried up


def create_app(desk: Desk, tokens: Tokens) -> FastAPI:
    app = FastAPI(title="Gangline", version=__version__, openapi_url=None)
    app.state.desk, app.state.tokens = desk, tokens
    app.state.stopping = False  # Set to end the streams that would hold up a shutdown.
    app.include_router(_router)
    app.add_api_route("/health", lambda: {"ok": True})
    for refusal in (GanglineError, RequestValidationError, ValidationError):
        app.add_exception_handler(refusal, _refuse)
    return app


class _Asking:
    """An authenticated request."""

    def __init__(self, request: Request, token: str) -> None:
        self.request, self._token = request, token
        self.desk: Desk = request.app.state.desk
        self.tokens: Tokens = request.app.state.tokens
        self.tokens.authenticate(token)

    @property
    def caller(self) -> Caller:
        """Looked up each time, so that revoking a token also ends its streams."""
        return self.tokens.authenticate(self._token)

    async def body(self) -> Any:
        """Read by hand, so that it happens after authentication and within a limit."""
        body = bytearray()
        try:
            async for block in self.request.stream():
                body += block
                if len(body) > MAX_REQUEST_BYTES:
                    raise InvalidRequestError("the request is larger than the limit of 4 MiB")
            return json.loads(body)
        except RecursionError:
            raise InvalidRequestError("the request is nested too deeply") from None
        except (ValueError, ClientDisconnect) as error:
            raise InvalidRequestError(f"the request is not JSON: {error}") from None


async def _authenticate(
    request: Request,
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> _Asking:
    if bearer is None:
        raise AuthenticationError("this needs a token, as `Authorization: Bearer TOKEN`")
    return _Asking(request, bearer.credentials)


_Asker = Annotated[_Asking, Depends(_authenticate)]
_router = APIRouter(prefix="/v1", dependencies=[Depends(_authenticate)])


def _body(model: type[BaseModel]) -> dict[str, Any]:
    """Describes a body that a route reads for itself."""
    return {"requestBody": {"content": {"application/json": {"schema": model.model_json_schema()}}}}


@_router.post("/jobs", status_code=201, response_model=views.JobView, openapi_extra=_body(JobSpec))
async def submit(
    asker: _Asker, key: Annotated[str | None, Query(max_length=100)] = None
) -> Response:
    """Requests with the same `key` make one job."""
    spec = parse_spec(await asker.body())
    return _json(await asyncio.wrap_future(asker.desk.submit(asker.caller, spec, key)), 201)


@_router.get("/jobs", response_model=views.JobList)
def list_jobs(
    asker: _Asker,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1000,
    user: str | None = None,
    state: views.State | None = None,
) -> Response:
    return _json(asker.desk.jobs(asker.caller, limit, user, state))


class JobChange(BaseModel, extra="forbid"):
    priority: Priority | None = None
    time_limit: TimeLimit | None = None


@_router.patch("/jobs/{job_id}", response_model=views.JobView, openapi_extra=_body(JobChange))
async def update(asker: _Asker, job_id: int) -> Response:
    asked = JobChange.model_validate(await asker.body())
    return _json(
        await run_in_threadpool(
            asker.desk.update, asker.caller, job_id, asked.priority, asked.time_limit
        )
    )


@_router.post("/cancel", response_model=list[int])
def cancel_matching(
    asker: _Asker, user: str | None = None, state: views.State | None = None
) -> Response:
    """Cancel the unfinished jobs of a user, who is the caller unless named."""
    return _json(asker.desk.cancel_matching(asker.caller, user, state))


@_router.get("/usage", response_model=list[views.Usage])
def usage(asker: _Asker) -> Response:
    return _json(asker.desk.usage())


@_router.get("/jobs/{job_id}", response_model=views.JobView)
def status(asker: _Asker, job_id: int) -> Response:
    return _json(asker.desk.status(asker.caller, job_id))


@_router.get("/jobs/{job_id}/spec", response_model=JobSpec)
def spec(asker: _Asker, job_id: int) -> Response:
    return _json(asker.desk.spec(asker.caller, job_id).model_dump())


@_router.get("/jobs/{job_id}/why", response_model=views.Why)
def why(asker: _Asker, job_id: int) -> Response:
    return _json(asker.desk.why(job_id))


@_router.post("/jobs/{job_id}/cancel", response_model=views.JobView)
def cancel(asker: _Asker, job_id: int) -> Response:
    return _json(asker.desk.cancel(asker.caller, job_id))


@_router.get("/jobs/{job_id}/logs", response_model=views.LogChunk)
def logs(
    asker: _Asker,
    job_id: int,
    follow: bool = False,
    rank: int | None = None,
    attempt: int | None = None,
) -> Response:
    """One chunk to a line, with `data` in base64. An empty line keeps the connection alive."""
    cursor: Cursor = {}
    first = asker.desk.output(asker.caller, job_id, cursor)  # here, so a refusal has its status

    async def lines() -> AsyncIterator[bytes]:
        (finished, chunks), pause_s = first, _FOLLOW_EVERY_S[0]
        while not asker.request.app.state.stopping:
            pause_s = min(pause_s * 1.2, _FOLLOW_EVERY_S[1])
            async for chunk in iterate_in_threadpool(chunks):
                pause_s = _FOLLOW_EVERY_S[0] if chunk.data else pause_s
                if attempt in (None, chunk.attempt) and (
                    chunk.problem or rank in (None, chunk.rank)
                ):
                    yield codec.encode(chunk) + b"\n"
            if finished or not follow:
                yield codec.encode(views.LogChunk(end=True)) + b"\n"
                return
            yield b"\n"
            await asyncio.sleep(pause_s)
            try:
                finished, chunks = await run_in_threadpool(
                    asker.desk.output, asker.caller, job_id, cursor
                )
            except GanglineError:
                return  # The client asks again, and is told why.

    return StreamingResponse(lines(), media_type="application/x-ndjson")


@_router.get("/cluster", response_model=views.ClusterView)
def cluster(asker: _Asker) -> Response:
    return _json(asker.desk.cluster())


class CordonRequest(BaseModel):
    target: str
    """A host's name, or the id of a device that one host has."""
    device: str | None = None
    reason: Annotated[str, Field(max_length=500)] | None = None


@_router.post("/cordon", response_model=views.Cordon, openapi_extra=_body(CordonRequest))
async def cordon(asker: _Asker) -> Response:
    asked = CordonRequest.model_validate(await asker.body())
    return _json(
        await run_in_threadpool(
            asker.desk.cordon, asker.caller, asked.target, asked.device, asked.reason
        )
    )


@_router.post("/uncordon", response_model=list[views.Cordon], openapi_extra=_body(CordonRequest))
async def uncordon(asker: _Asker) -> Response:
    asked = CordonRequest.model_validate(await asker.body())
    return _json(
        await run_in_threadpool(asker.desk.uncordon, asker.caller, asked.target, asked.device)
    )


@_router.get("/strays", response_model=list[views.Stray])
def strays(asker: _Asker) -> Response:
    return _json(asker.desk.strays(asker.caller))


@_router.post("/strays/kill", response_model=views.Stray)
def kill_stray(asker: _Asker, task: str) -> Response:
    return _json(asker.desk.kill_stray(asker.caller, task))


@_router.get("/openapi.json")
def describe(asker: _Asker) -> Response:
    return _json(asker.request.app.openapi())


@_router.get("/whoami", response_model=views.TokenView)
async def whoami(asker: _Asker) -> Response:
    return _json(asker.caller)


class TokenRequest(BaseModel):
    user: str
    admin: bool = False


@_router.post(
    "/tokens", status_code=201, response_model=views.NewToken, openapi_extra=_body(TokenRequest)
)
async def create_token(asker: _Asker) -> Response:
    asked = TokenRequest.model_validate(await asker.body())
    return _json(
        await run_in_threadpool(asker.tokens.create, asker.caller, asked.user, asked.admin), 201
    )


@_router.get("/tokens", response_model=list[views.TokenView])
async def list_tokens(asker: _Asker) -> Response:
    return _json(asker.tokens.visible_to(asker.caller))


@_router.delete("/tokens/{token_id}", response_model=views.TokenView)
def revoke_token(asker: _Asker, token_id: int) -> Response:
    return _json(asker.tokens.revoke(asker.caller, token_id))


def _json(value: object, status: int = 200) -> Response:
    return Response(codec.encode(value), status, media_type="application/json")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        error = InvalidRequestError(f"{('the request', *problem['loc'])[-1]}: {message}")
    assert isinstance(error, GanglineError)
    return _json({"error": str(error)}, HTTP_STATUS.get(type(error), 500))
