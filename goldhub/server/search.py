"""The /v1/search routes."""

from typing import Annotated, Any
from urllib.parse import quote

from fastapi import Query, Request, Response

from goldhub.api.datahub.documents import MAX_QUERY_TERMS, DocumentService, build_scope_query, build_search_query
from goldhub.api.datahub.types import Document
from goldhub.server import metadata, multipart
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.metadata import Categories, MetadataFormat
from goldhub.server.parameters import MAX_OFFSET, DatabaseName, describe_request_body, parse_json_object
from goldhub.server.request_bodies import MAX_PAGE_SIZE, RawBody
from goldhub.server.routing import Operator, Reader, create_router

ROUTES = create_router("Search")

Collection = Annotated[list[str] | None, Query(description="In any of these.", max_length=MAX_QUERY_TERMS)]
Directory = Annotated[str | None, Query(description="Anywhere below it.")]


@ROUTES.get("/v1/search")
@ROUTES.post("/v1/search", openapi_extra=describe_request_body("A combined or structured query."))
def search_documents(
    hub: Reader,
    request: Request,
    body: RawBody,
    database: DatabaseName,
    q: Annotated[str, Query(description='Words, "a phrase", OR, -word and parentheses.')] = "",
    collection: Collection = None,
    directory: Directory = None,
    structured: Annotated[str | None, Query(alias="structuredQuery")] = None,
    start: Annotated[int, Query(ge=1, le=MAX_OFFSET)] = 1,
    length: Annotated[int, Query(alias="pageLength", ge=0, le=MAX_PAGE_SIZE)] = 10,
    categories: Categories = None,
    form: MetadataFormat = None,
    options: Annotated[str | None, Query(include_in_schema=False)] = None,
) -> Response:
    """Find documents. With `Accept: multipart/mixed` the answer holds them; otherwise it is a summary."""
    if options or body.lstrip().startswith(b"<"):
        raise HttpError(400, "Stored query options and XML queries are not supported. Send the query as JSON.")
    structured_queries = filter(None, (parse_json_object(text, "A query") for text in (body, structured)))
    query = build_search_query(build_scope_query(collection, directory), q, structured_queries)
    is_multipart = multipart.accepts_multipart(request)
    page = DocumentService(hub).search_documents(
        query, database, start - 1, length, load_large=is_multipart and metadata.has_content(categories)
    )
    total_header = {"vnd.marklogic.result-estimate": str(page.total)}
    if is_multipart:
        return multipart.build_response(metadata.iter_document_parts(page.items, categories, form), total_header)
    results = [_format_result(index, document, database) for index, document in enumerate(page.items, start)]
    summary = {"total": page.total, "start": start, "page-length": length, "qtext": q, "results": results}
    return build_json_response(summary, headers=total_header)


def _format_result(index: int, document: Document, database: str) -> dict[str, Any]:
    return {
        "index": index,
        "uri": document.uri,
        "score": 0,
        "href": f"/v1/documents?uri={quote(document.uri, safe='')}&database=data-hub-{database}",
        "mimetype": metadata.get_media_type(document.uri, document.format),
        "format": document.format,
        "matches": [],
    }


@ROUTES.delete("/v1/search", status_code=204)
def delete_matching_documents(
    hub: Operator,
    request: Request,
    database: DatabaseName,
    collection: Collection = None,
    directory: Directory = None,
) -> None:
    """Delete the documents of a collection or directory. With neither, an admin deletes them all."""
    # A misspelled or empty filter must not delete every document.
    for key, text in request.query_params.multi_items():
        if key not in ("collection", "directory", "database") or not text:
            raise HttpError(400, f'"{key}" is empty or unknown. Deleting takes a collection or a directory.')
    DocumentService(hub).remove_documents_by_query(build_scope_query(collection, directory), database)
