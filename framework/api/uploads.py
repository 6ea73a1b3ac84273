"""The route that takes uploads."""

from functools import partial

from fastapi import APIRouter, Response

from gangline.framework.api.request import Authenticated, json_response
from gangline.protocol import api_types, archive

router = APIRouter()
_WRITE_BYTES = 1 << 20
_BODY = {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}


@router.post(
    "/uploads",
    status_code=201,
    response_model=api_types.Upload,
    openapi_extra={"requestBody": {"required": True, "content": _BODY}},
)
async def upload(context: Authenticated) -> Response:
    """Store a gzipped tar archive, and return the id to give as a job's `upload_id`."""
    uploads, exchange = context.services.uploads, context.exchange
    run = partial(context.run, pool="uploads")
    blocks = exchange.body(archive.MAX_BYTES)
    async with context.own_requests.uploads:
        size = exchange.declared_bytes or 0
        incoming = await run(partial(uploads.begin, context.caller, size))
        try:
            unwritten = bytearray()
            async for block in blocks:
                unwritten += block
                if len(unwritten) >= _WRITE_BYTES:
                    await run(partial(uploads.write, incoming, unwritten))
                    unwritten.clear()
            await run(partial(uploads.write, incoming, unwritten))
            upload_id = await run(partial(uploads.keep, incoming))
        finally:
            await run(partial(uploads.end, incoming))
    return json_response(api_types.Upload(upload_id=upload_id), 201)
