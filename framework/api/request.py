"""What all routes use: authenticating the caller, reading the body and encoding the response."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel

from gangline.errors import AuthenticationError
from gangline.framework.api import json_body
from gangline.framework.api.browser_sessions import BrowserSessions, check_rights
from gangline.framework.api.exchanges import Exchange
from gangline.framework.api.thread_pools import Pool, ThreadPools
from gangline.framework.services.accounting import AccountingService
from gangline.framework.services.cleaning import CleaningService
from gangline.framework.services.cluster import ClusterService
from gangline.framework.services.entry import EntryService
from gangline.framework.services.job_search import JobSearchService
from gangline.framework.services.jobs import JobService
from gangline.framework.services.monitoring import MonitoringService
from gangline.framework.services.output import OutputService
from gangline.framework.services.reservations import ReservationService
from gangline.framework.services.tokens import Caller, Tokens
from gangline.framework.services.uploads import UploadService
from gangline.protocol import codec

_T = TypeVar("_T")
_SMALL_BODY_BYTES = 64 << 10


@dataclass(frozen=True, kw_only=True)
class Services:
    jobs: JobService
    search: JobSearchService
    output: OutputService
    entry: EntryService
    cleaning: CleaningService
    uploads: UploadService
    cluster: ClusterService
    accounting: AccountingService
    reservations: ReservationService
    monitoring: MonitoringService
    tokens: Tokens
    sessions: BrowserSessions = field(default_factory=BrowserSessions)
    pools: ThreadPools = field(default_factory=ThreadPools)
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set at shutdown, to end the streaming responses that would otherwise delay it."""


class RequestContext:
    """An authenticated request."""

    def __init__(self, request: Request, secret: str) -> None:
        self.request = request
        self.services: Services = request.app.state.services
        self.secret = secret
        """A token, or a browser session's secret."""
        self.caller = self.identify()
        check_rights(secret, request.method, request.scope["path"])
        self.exchange: Exchange = request.state.exchange
        self.own_requests = self.exchange.admit(self.caller.user)

    def identify(self) -> Caller:
        """Streams call this repeatedly, so that revoking the token or signing out ends them."""
        return self.services.tokens.authenticate(self.services.sessions.token_of(self.secret))

    @property
    def stopping(self) -> bool:
        return self.services.stopping.is_set()

    async def run(self, call: Callable[[], _T], pool: Pool | None = None) -> _T:
        """Make a blocking call on one of the caller's threads. The method picks the usual pool."""
        pool = pool or ("reads" if self.request.method == "GET" else "changes")
        return await self.services.pools.run(self.caller.user, pool, call)

    async def answer(
        self, call: Callable[[], object], status: int = 200, pool: Pool | None = None
    ) -> Response:
        """Like `run`, with the result as JSON."""
        return await self.run(lambda: json_response(call(), status), pool)

    async def body(self, validate: Callable[[Any], _T], required: bool = True) -> _T:
        """Read the JSON body. FastAPI would read it before authentication, and with no limit.

        A user's large bodies take turns, each until it is answered, which bounds their memory.
        """
        body = bytearray()
        async for block in self.exchange.body(json_body.MAX_BYTES):
            if len(body) <= _SMALL_BODY_BYTES < len(body) + len(block):
                turn = self.own_requests.large_bodies
                await self.exchange.until_answered.enter_async_context(turn)
            body += block
        return await self.run(lambda: validate(json_body.parse(body) if body or required else {}))


async def bearer_secret(
    bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))],
) -> str:
    if bearer is None:
        raise AuthenticationError("this needs a token, as `Authorization: Bearer TOKEN`")
    return bearer.credentials


async def authenticate(
    request: Request, secret: Annotated[str, Depends(bearer_secret)]
) -> RequestContext:
    return RequestContext(request, secret)


Authenticated = Annotated[RequestContext, Depends(authenticate)]


def body_of(model: type[BaseModel], required: bool = True) -> dict[str, Any]:
    """The OpenAPI description of a request body that the route parses without FastAPI."""
    schema = model.model_json_schema(ref_template="{model}")
    definitions = schema.pop("$defs", {})

    def inlined(part: Any) -> Any:
        """Inside the OpenAPI document, a reference to the schema's own `$defs` leads nowhere."""
        if isinstance(part, dict):
            part = definitions.get(part.get("$ref"), part)
            return {key: inlined(value) for key, value in part.items()}
        return list(map(inlined, part)) if isinstance(part, list) else part

    content = {"application/json": {"schema": inlined(schema)}}
    return {"requestBody": {"required": required, "content": content}}


def json_response(value: object, status: int = 200) -> Response:
    """Bytes are taken to be JSON already."""
    body = value if isinstance(value, bytes) else codec.encode_in_pieces(value)
    return Response(body, status, media_type="application/json")
