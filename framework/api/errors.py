"""Every error is answered as `{"error": TEXT}`, and the OpenAPI description says so."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.routing import Match

from gangline.errors import HTTP_STATUS, GanglineError
from gangline.framework.api.request import json_response

_MAX_CHARACTERS = 2000  # An error may quote a value of any length.
_SCHEMA = {"type": "object", "properties": {"error": {"type": "string"}}, "required": ["error"]}
_MEANINGS = {
    400: "The request is wrong, or over a limit.",
    401: "The token is missing, unknown or revoked.",
    403: "The token's user may not do this, or is past one of their bounds.",
    404: "Something that the request names does not exist.",
    503: "The server cannot do this just now.",
}


def answer_errors(app: FastAPI) -> None:
    for kind in (GanglineError, RequestValidationError, ValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)


def describe_errors(description: dict[str, Any]) -> None:
    """Replace FastAPI's 422, which is never sent, with the errors that are."""
    schemas = description["components"]["schemas"]
    for name in ("HTTPValidationError", "ValidationError"):
        schemas.pop(name, None)
    schemas["Error"] = _SCHEMA
    content = {"application/json": {"schema": {"$ref": "#/components/schemas/Error"}}}
    for operation in (each for path in description["paths"].values() for each in path.values()):
        responses = operation["responses"]
        responses.pop("422", None)
        takes_input = "parameters" in operation or "requestBody" in operation
        statuses = [400, 404] * takes_input + [401, 403, 503] * ("security" in operation)
        for status in sorted(statuses):
            response = {"description": _MEANINGS[status], "content": content}
            responses.setdefault(str(status), response)


async def _refuse(request: Request, error: Exception) -> Response:
    status, text = _status_and_text(request, error)
    if len(text) > _MAX_CHARACTERS:
        text = f"{text[: _MAX_CHARACTERS // 2]}…{text[-_MAX_CHARACTERS // 2 :]}"
    response = json_response({"error": text}, status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    elif status == 405:
        response.headers["Allow"] = ", ".join(_methods(request))
    return response


def _status_and_text(request: Request, error: Exception) -> tuple[int, str]:
    if isinstance(error, GanglineError):
        return HTTP_STATUS.get(type(error), 500), str(error)
    if isinstance(error, RequestValidationError | ValidationError):
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        return 400, f"{('the request', *problem['loc'])[-1]}: {message}"
    if isinstance(error, HTTPException):
        return error.status_code, (
            f"the server has no route {request.method} {request.scope['path']}; "
            "check the URL, and that the server is not older than the client"
        )
    # Starlette raises the error again after this answer, and uvicorn logs it.
    return 500, "the server failed to answer; the cause is in its log"


def _methods(request: Request) -> list[str]:
    """The methods of all the routes at this path. Starlette would give only the first route's."""
    return [
        method
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE")
        for scope in [{**request.scope, "method": method}]
        if any(route.matches(scope)[0] is Match.FULL for route in request.app.routes)
    ]
