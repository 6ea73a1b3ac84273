"""Routes about tokens."""

from fastapi import APIRouter, Response
from pydantic import BaseModel

from gangline.framework.api.request import Authenticated, body_of, json_response
from gangline.protocol import api_types

router = APIRouter()


@router.get("/whoami", response_model=api_types.TokenView)
async def whoami(context: Authenticated) -> Response:
    return json_response(context.caller)


class TokenRequest(BaseModel):  # A release has ignored unknown keys, so it must go on doing so.
    user: str
    admin: bool = False


@router.post(
    "/tokens",
    status_code=201,
    response_model=api_types.NewToken,
    openapi_extra=body_of(TokenRequest),
)
async def create_token(context: Authenticated) -> Response:
    body = await context.body(TokenRequest.model_validate)
    return await context.answer(
        lambda: context.services.tokens.create(context.caller, body.user, body.admin), 201
    )


@router.get("/tokens", response_model=list[api_types.TokenView])
async def list_tokens(context: Authenticated) -> Response:
    return json_response(context.services.tokens.visible_to(context.caller))


@router.delete("/tokens/{token_id}", response_model=api_types.TokenView)
async def revoke_token(context: Authenticated, token_id: int) -> Response:
    return await context.answer(lambda: context.services.tokens.revoke(context.caller, token_id))
