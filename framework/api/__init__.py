"""The HTTP API. All but /health and the dashboard's own files need `Authorization: Bearer`."""

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import ValidationError

from gangline import __version__
from gangline.errors import HTTP_STATUS, GanglineError, InvalidRequestError
from gangline.framework.api import cluster, dashboard, jobs, output, tokens, uploads
from gangline.framework.api.request import Authenticated, Services, authenticate, json_response
from gangline.protocol.api_types import Health

_router = APIRouter()


def create_app(services: Services) -> FastAPI:
    app = FastAPI(title="Gangline", version=__version__, openapi_url=None)
    app.state.services = services
    for routes in (jobs, output, uploads, cluster, tokens):
        app.include_router(routes.router, prefix="/v1", dependencies=[Depends(authenticate)])
    app.include_router(_router)
    app.include_router(dashboard.router, include_in_schema=False)
    for refusal in (GanglineError, RequestValidationError, ValidationError):
        app.add_exception_handler(refusal, _refuse)
    return app


@_router.get("/health", response_model=Health, responses={503: {"model": Health}})
async def health(request: Request) -> Response:
    """Whether the scheduler and its store work, and the store's disk has room."""
    health = request.app.state.services.monitoring.health()
    return json_response({"ok": True}) if health.ok else json_response(health, 503)


@_router.get("/v1/openapi.json")
async def describe(context: Authenticated) -> Response:
    return await context.answer(context.request.app.openapi)


@_router.get("/metrics")
async def metrics(context: Authenticated) -> Response:
    """The server's metrics, in Prometheus's text format."""
    text = await context.run(context.services.monitoring.metrics)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        error = InvalidRequestError(f"{('the request', *problem['loc'])[-1]}: {message}")
    assert isinstance(error, GanglineError)
    return json_response({"error": str(error)}, HTTP_STATUS.get(type(error), 500))
