"""IBM Match 360's `data_exports` routes."""

from http import HTTPStatus
from typing import Annotated, Literal
from uuid import uuid4

from fastapi import Query, Request, Response
from fastapi.responses import StreamingResponse

from goldhub.api.stored_exports import CaseInsensitive, Payload, StoredExportService
from goldhub.common.errors import UsageError
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.routing import AuthenticatedRoute, Reader, create_router

MAX_EXPORTS_PAGE_SIZE = 50


class Match360Route(AuthenticatedRoute):
    def build_error_response(self, request: Request, http_error: HttpError) -> Response:
        errors = [{"code": HTTPStatus(http_error.status).name.lower(), "message": str(http_error)}]
        body = {"errors": errors, "trace": str(uuid4()), "status_code": http_error.status}
        return build_json_response(body, http_error.status, http_error.headers)


ROUTES = create_router("Exports", Match360Route, prefix="/mdm/v1")


@ROUTES.post("/data_exports", status_code=202)
def create_export(
    hub: Reader,
    payload: Payload,
    compression_type: Annotated[Literal["zip", "tar", "tgz"] | None, CaseInsensitive] = None,
    partition_type: Annotated[Literal["none", "executor_count"], CaseInsensitive] = "none",
    max_count: Annotated[int | None, Query(ge=1, le=10_000)] = None,
) -> Response:
    """Start an export of entities or records. It is always one file."""
    if partition_type != "none" and not compression_type:
        raise UsageError("partition_type=executor_count needs a compression_type.")
    return build_json_response(StoredExportService(hub).start_export(payload, compression_type, max_count), 202)


@ROUTES.get("/data_exports")
def list_exports(
    hub: Reader,
    request: Request,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=MAX_EXPORTS_PAGE_SIZE)] = MAX_EXPORTS_PAGE_SIZE,
    include_expired: bool = False,
) -> Response:
    """Your exports, newest first."""
    total, exports = StoredExportService(hub).list_stored_exports(offset, limit, include_expired)
    link_offsets = {"first": 0, "last": max(total - 1, 0) // limit * limit}
    link_offsets |= {"previous": max(offset - limit, 0)} if offset else {}
    link_offsets |= {"next": offset + limit} if offset + limit < total else {}
    links = {
        name: {"href": str(request.url.include_query_params(offset=link_offset, limit=limit))}
        for name, link_offset in link_offsets.items()
    }
    return build_json_response({"offset": offset, "limit": limit, "total_count": total, "exports": exports, **links})


@ROUTES.get("/data_exports/{export_id}")
def get_export_status(hub: Reader, export_id: str) -> Response:
    """Once it has succeeded, `additional_info.next_since` is the time to ask from next."""
    return build_json_response(StoredExportService(hub).get_stored_export(export_id))


@ROUTES.get("/data_exports/{export_id}/download")
def download_export(hub: Reader, export_id: str) -> Response:
    """The file of an export that has succeeded."""
    file_name, byte_count, chunks = StoredExportService(hub).download_export(export_id)
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"', "Content-Length": str(byte_count)}
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")


@ROUTES.post("/data_jobs/{job_id}/stop")
def stop_export(hub: Reader, job_id: str) -> Response:
    """Cancel an export."""
    return build_json_response(StoredExportService(hub).stop_export(job_id))


@ROUTES.post("/data_jobs/{job_id}/clean_up", status_code=204)
def clean_up_export(hub: Reader, job_id: str) -> None:
    """Remove the file of an export that has ended."""
    StoredExportService(hub).clean_up_export(job_id)
