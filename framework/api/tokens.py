"""Routes about tokens."""

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from gangline.framework.api.request import Asker, answer, body_of
from gangline.protocol import api_types

router = APIRouter()


@router.get("/whoami", response_model=api_types.TokenView)
async def whoami(asker: Asker) -> Response:
    return answer(asker.caller)


class TokenRequest(BaseModel):
    user: str
    admin: bool = False


@router.post(
    "/tokens",
    status_code=201,
    response_model=api_types.NewToken,
    openapi_extra=body_of(TokenRequest),
)
async def create_token(asker: Asker) -> Response:
    asked = TokenRequest.model_validate(await asker.body())
    return answer(
        await run_in_threadpool(asker.parts.tokens.create, asker.caller, asked.user, asked.admin),
        201,
    )


@router.get("/tokens", response_model=list[api_types.TokenView])
async def list_tokens(asker: Asker) -> Response:
    return answer(asker.parts.tokens.visible_to(asker.caller))


@router.delete("/tokens/{token_id}", response_model=api_types.TokenView)
def revoke_token(asker: Asker, token_id: int) -> Response:
    return answer(asker.parts.tokens.revoke(asker.caller, token_id))
