"""The /v1/documents routes."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args
from urllib.parse import quote
from uuid import uuid4

from fastapi import Depends, Query, Request, Response

from goldhub.api.datahub.documents import DocumentService
from goldhub.api.datahub.metadata import (
    detect_format,
    get_metadata_categories,
    parse_body_metadata,
    parse_query_metadata,
)
from goldhub.api.datahub.remote_calls import RemoteCallService
from goldhub.api.datahub.types import CallRequest, Document, MetadataFields, WriteResult
from goldhub.api.hub import Hub
from goldhub.server import metadata, multipart
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.metadata import Categories, MetadataFormat
from goldhub.server.multipart import Part
from goldhub.server.parameters import DatabaseName, describe_request_body, parse_json_object
from goldhub.server.request_bodies import MAX_PAGE_SIZE, RawBody
from goldhub.server.routing import Operator, Reader, create_router

ROUTES = create_router("Documents")

Uris = Annotated[list[str], Query(alias="uri", max_length=MAX_PAGE_SIZE)]
IngestTransform = Literal["mlRunIngest", "ml:runIngest"]
InputFlowTransform = Literal["ml:inputFlow", "ml:sjsInputFlow", "mlInputFlow", "mlSjsInputFlow"]


async def _parse_ingestion_call(
    transform: IngestTransform | InputFlowTransform | None = None,
    entity: Annotated[str, Query(alias="trans:entity-name", description="For an input flow.")] = "",
    flow: Annotated[str | None, Query(alias="trans:flow-name")] = None,
    step: Annotated[str | None, Query(alias="trans:step")] = None,
    job_id: Annotated[str | None, Query(alias="trans:job-id")] = None,
    options: Annotated[str | None, Query(alias="trans:options", description="A JSON object.")] = None,
) -> CallRequest | None:
    if not transform:
        return None
    input_flow_entity = entity if transform in get_args(InputFlowTransform) else None
    runtime_options = parse_json_object(options, "trans:options")
    return CallRequest(flow, [step] if step else [], job_id, runtime_options, input_flow_entity)


IngestionCall = Annotated[CallRequest | None, Depends(_parse_ingestion_call)]


def _build_not_found_error(uri: str) -> HttpError:
    return HttpError(404, f"Resource or document does not exist: {uri}", "RESTAPI-NODOCUMENT")


@ROUTES.get("/v1/documents")
@ROUTES.head("/v1/documents")
def read_documents(
    hub: Reader,
    request: Request,
    uris: Uris,
    database: DatabaseName,
    categories: Categories = None,
    form: MetadataFormat = None,
) -> Response:
    """A document or its metadata. With `Accept: multipart/mixed`, any number of them."""
    if "transform" in request.query_params:
        raise HttpError(400, "There are no transforms for reading.", "REST-UNSUPPORTEDPARAM")
    includes_content = metadata.has_content(categories)
    documents = DocumentService(hub).get_documents(uris, database, load_large=includes_content)
    has_multiple_parts = len(uris) > 1 or (includes_content and get_metadata_categories(categories))
    if request.method == "GET" and (has_multiple_parts or multipart.accepts_multipart(request)):
        return multipart.build_response(metadata.iter_document_parts(documents, categories, form))
    for part in metadata.iter_document_parts(
        documents, categories, form or ("xml" if _accepts_only_xml(request) else None)
    ):
        headers = {"Content-Type": part.content_type, "vnd.marklogic.document-format": documents[0].format}
        return Response(part.body, headers=headers)
    raise _build_not_found_error(uris[0])


def _accepts_only_xml(request: Request) -> bool:
    return request.headers.get("accept") in ("application/xml", "text/xml")


@ROUTES.put(
    "/v1/documents",
    status_code=201,
    openapi_extra=describe_request_body("The document, or its metadata.", "application/json", "application/xml"),
)
def write_document(
    hub: Operator,
    request: Request,
    body: RawBody,
    uri: str,
    database: DatabaseName,
    ingestion: IngestionCall,
    categories: Categories = None,
    form: MetadataFormat = None,
) -> Response:
    """Write a document, or with `category` only its metadata.

    Metadata can also be given as `collection=`, `perm:ROLE=`, `quality=`, `value:KEY=` and `prop:KEY=`.
    """
    if not metadata.has_content(categories):
        metadata_update = {
            **parse_query_metadata(request.query_params.multi_items()),
            **parse_body_metadata(body, get_metadata_categories(categories)),
        }
        RemoteCallService(hub).write_documents([], database, metadata_updates={uri: metadata_update})
        return Response(status_code=204)
    write_result = RemoteCallService(hub).write_documents(
        [_parse_single_document(request, body, uri, form)], database, ingestion
    )
    return Response(status_code=201 if _is_created(write_result) else 204)


def _parse_single_document(
    request: Request, body: bytes, uri: str, requested_format: str | None
) -> tuple[Document, MetadataFields]:
    metadata_update, content_type = (
        parse_query_metadata(request.query_params.multi_items()),
        request.headers.get("content-type", ""),
    )
    if multipart.is_multipart(request):
        if len(parts := list(multipart.parse_parts(request, body))) != 2:
            raise HttpError(400, "Send two parts: the metadata, then the content.")
        metadata_update, content_type, body = (
            _merge_metadata(metadata_update, parts[0].body),
            parts[1].content_type,
            parts[1].body,
        )
    return Document(uri, body, detect_format(uri, content_type, requested_format)), metadata_update


def _merge_metadata(query_metadata: MetadataFields, part_body: bytes) -> MetadataFields:
    """Parse a metadata part, and fill its empty values from `query_metadata`."""
    part_metadata = parse_body_metadata(part_body)
    return {name: value or query_metadata.get(name, value) for name, value in part_metadata.items()}


def _is_created(write_result: WriteResult) -> bool:
    if write_result.rejected_uris:
        raise HttpError(409, "This document was erased, so it cannot be written again.")
    return write_result.counts.new > 0


@ROUTES.post(
    "/v1/documents",
    openapi_extra=describe_request_body("Many documents, or one to name.", "multipart/mixed", "application/json"),
)
def create_documents(
    hub: Operator,
    request: Request,
    body: RawBody,
    database: DatabaseName,
    ingestion: IngestionCall,
    extension: str | None = None,
    directory: str = "/",
    form: MetadataFormat = None,
) -> Response:
    """Write many documents in one transaction, or with `extension` one under a new URI."""
    if extension is None:
        return _write_bulk(
            hub,
            multipart.parse_parts(request, body),
            parse_query_metadata(request.query_params.multi_items()),
            database,
            ingestion,
        )
    uri = _generate_uri(directory, extension)
    RemoteCallService(hub).write_documents([_parse_single_document(request, body, uri, form)], database, ingestion)
    return Response(status_code=201, headers={"Location": f"/v1/documents?uri={quote(uri, safe='/:@')}"})


def _generate_uri(directory: str, extension: str) -> str:
    return f"{directory.removesuffix('/')}/{uuid4()}.{extension.removeprefix('.')}"


def _write_bulk(
    hub: Hub, parts: Iterator[Part], query_metadata: MetadataFields, database: str, ingestion: CallRequest | None
) -> Response:
    default_metadata, documents, metadata_by_uri = query_metadata, [], dict[str, MetadataFields]()
    metadata_by_body: dict[bytes, MetadataFields] = {}  # loaders repeat the same metadata for every document
    for part in parts:
        disposition, uri = part.disposition, part.disposition.get("filename")
        if disposition.get("category", "content") != "content":
            if part.body not in metadata_by_body:
                metadata_by_body[part.body] = _merge_metadata(query_metadata, part.body)
            if uri is None:
                default_metadata = metadata_by_body[part.body]
            else:
                metadata_by_uri[uri] = metadata_by_body[part.body]
            continue
        if uri is None and "extension" not in disposition:
            raise HttpError(400, "A content part needs a filename or an extension in its Content-Disposition.")
        uri = _generate_uri(disposition.get("directory", "/"), disposition["extension"]) if uri is None else uri
        document_format = detect_format(uri, part.content_type, disposition.get("format"))
        documents.append((Document(uri, part.body, document_format), metadata_by_uri.pop(uri, default_metadata)))
    erased_uris = (
        RemoteCallService(hub)
        .write_documents(documents, database, ingestion, metadata_updates=metadata_by_uri)
        .rejected_uris
    )
    entries: list[dict[str, Any]] = [
        {
            "uri": document.uri,
            "mime-type": metadata.get_media_type(document.uri, document.format),
            "category": ["metadata", "content"],
        }
        for document, _ in documents
        if document.uri not in erased_uris
    ]
    entries += [{"uri": uri, "category": ["metadata"]} for uri in metadata_by_uri]
    return build_json_response({"documents": entries} | ({"erased": sorted(erased_uris)} if erased_uris else {}))


@ROUTES.delete("/v1/documents", status_code=204)
def delete_documents(hub: Operator, uris: Uris, database: DatabaseName, categories: Categories = None) -> None:
    """Delete documents, whose history stays. With `category`, only reset that metadata."""
    if metadata.has_content(categories):
        DocumentService(hub).remove_documents(uris, database)
    else:
        empty_metadata = parse_body_metadata(b"{}", get_metadata_categories(categories))
        RemoteCallService(hub).write_documents([], database, metadata_updates=dict.fromkeys(uris, empty_metadata))
