"""The route that takes uploads."""

from fastapi import APIRouter, Response

from gangline.framework.api.request import Authenticated, json_response
from gangline.protocol import api_types, archive

router = APIRouter()


@router.post(
    "/uploads",
    status_code=201,
    response_model=api_types.Upload,
    openapi_extra={"requestBody": {"content": {"application/octet-stream": {}}}},
)
async def upload(context: Authenticated) -> Response:
    """Store a gzipped tar archive, and return the id to give as a job's `upload_id`."""
    packed = await context.raw_body(archive.MAX_BYTES)
    upload_id = await context.run(
        lambda: context.services.uploads.add(context.caller, packed), "uploads"
    )
    return json_response(api_types.Upload(upload_id=upload_id), 201)
