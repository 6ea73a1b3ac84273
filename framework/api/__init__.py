"""The HTTP API. All but /health and the dashboard's own files need `Authorization: Bearer`."""

import copy
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from gangline import __version__
from gangline.framework.api import (
    cluster,
    dashboard,
    execute,
    jobs,
    output,
    sharing,
    tokens,
    tunnel,
    uploads,
)
from gangline.framework.api.errors import answer_errors, describe_errors
from gangline.framework.api.exchanges import is_stream
from gangline.framework.api.request import Authenticated, Services, authenticate, json_response
from gangline.protocol.api_types import Health

_router = APIRouter()


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        description = copy.deepcopy(super().openapi())
        describe_errors(description)
        for path in filter(is_stream, description["paths"]):
            for operation in description["paths"][path].values():
                if content := operation["responses"].get("200", {}).get("content"):
                    content["application/x-ndjson"] = content.pop("application/json")
        return description


def create_app(services: Services) -> FastAPI:
    app = _App(title="Gangline", version=__version__, openapi_url=None)
    app.state.services = services
    for routes in (jobs, output, execute, tunnel, uploads, cluster, sharing, tokens):
        app.include_router(routes.router, prefix="/v1", dependencies=[Depends(authenticate)])
    app.include_router(_router)
    app.include_router(dashboard.router, include_in_schema=False)
    answer_errors(app)
    return app


@_router.get("/health", response_model=Health, responses={503: {"model": Health}})
async def health(request: Request) -> Response:
    """Whether the scheduler and its store work, and the store's disk has room."""
    health = request.app.state.services.monitoring.health()
    return json_response({"ok": True}) if health.ok else json_response(health, 503)


@_router.get("/v1/openapi.json")
async def describe(context: Authenticated) -> Response:
    return await context.answer(context.request.app.openapi)


@_router.get("/metrics", response_class=PlainTextResponse)
async def metrics(context: Authenticated) -> Response:
    """The server's metrics, in Prometheus's text format."""
    text = await context.run(context.services.monitoring.metrics)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
