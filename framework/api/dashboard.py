"""The dashboard's files, which hold no data, and the routes that only it uses.

Nothing under /ui is part of the public API.
"""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from gangline.errors import NotFoundError
from gangline.framework.api.request import Authenticated, bearer_secret, json_response
from gangline.framework.services.job_search import JobSearch, StateGroup

router = APIRouter()

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FOLDER = Path(__file__).parents[1] / "dashboard"
_FILES = {path.name: path.read_bytes() for path in _FOLDER.iterdir() if path.suffix in _TYPES}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}


@router.post("/ui/tickets")
async def new_ticket(context: Authenticated) -> Response:
    return json_response(context.services.sessions.new_ticket(context.secret))


@router.post("/ui/sessions")
async def redeem(request: Request, ticket: Annotated[str, Depends(bearer_secret)]) -> Response:
    return json_response(request.app.state.services.sessions.redeem(ticket))


@router.post("/ui/sign-out")
async def sign_out(context: Authenticated) -> Response:
    context.services.sessions.end(context.secret)
    return json_response({})


@router.get("/ui/status")
async def status(context: Authenticated) -> Response:
    """It never waits, so that it can tell of a scheduler that is stuck."""
    caller, problems = context.caller, context.services.monitoring.problems()
    return json_response({"user": caller.user, "admin": caller.admin, "problems": problems})


@router.get("/ui/jobs")
async def jobs(
    context: Authenticated,
    text: Annotated[str, Query(max_length=1000)] = "",
    user: str | None = None,
    state: StateGroup | None = None,
    since: float | None = None,
    before: float | None = None,
    sweep: int | None = None,
    page: Annotated[int, Query(ge=1, le=1_000_000)] = 1,
    rows: Annotated[int, Query(ge=1, le=100)] = 50,
) -> Response:
    wanted = JobSearch(
        text=text, user=user, state=state, submitted_since=since, submitted_before=before
    )
    places = range((page - 1) * rows, page * rows)
    return await context.answer(
        lambda: context.services.search.page(context.caller, wanted, sweep, places)
    )


@router.get("/ui/usage")
async def usage(context: Authenticated, hours: Annotated[int, Query(ge=1, le=744)]) -> Response:
    return await context.answer(
        lambda: context.services.accounting.history(hours * 3600), pool="large reads"
    )


@router.get("/ui/map")
async def cluster_map(context: Authenticated) -> Response:
    return await context.answer(context.services.cluster.gpu_map)


@router.get("/ui/host")
async def host(context: Authenticated, name: str) -> Response:
    return await context.answer(lambda: context.services.cluster.host(name))


@router.get("/ui/use/{job_id}")
async def use(context: Authenticated, job_id: int) -> Response:
    return await context.answer(lambda: context.services.jobs.gpu_use(job_id))


@router.get("/")
async def page() -> Response:
    return await file("index.html")


@router.get("/ui/{name}")
async def file(name: str) -> Response:
    if name not in _FILES:
        raise NotFoundError("the dashboard has no such file")
    return Response(_FILES[name], headers=_HEADERS, media_type=_TYPES[Path(name).suffix])
