"""Data Hub's Smart Mastering resources."""

from typing import Annotated

import orjson
from fastapi import Response

from goldhub.api.datahub.match_results import format_match, format_merge
from goldhub.api.datahub.smart_mastering import SmartMasteringService
from goldhub.api.datahub.types import CallRequest, Document
from goldhub.common.errors import Conflict, NotFound
from goldhub.server.errors import HttpError, build_json_response
from goldhub.server.parameters import (
    JsonPayload,
    PageLength,
    Payload,
    Start,
    declare_resource_parameter,
    describe_request_body,
    parse_json_object,
)
from goldhub.server.request_bodies import MAX_PAGE_SIZE
from goldhub.server.routing import Reader, Steward, create_router

ROUTES = create_router("Mastering", prefix="/v1/resources")

OptionalString = str | None
OptionalStrings = list[str] | None
FlowName = Annotated[OptionalString, declare_resource_parameter("flowName")]


@ROUTES.get("/mlSmMatch")
@ROUTES.post("/mlSmMatch", openapi_extra=describe_request_body("An unsaved `document`, and `options` for the step."))
def match_record(
    hub: Reader,
    body: Payload,
    uri: Annotated[OptionalString, declare_resource_parameter("uri")] = None,
    flow: FlowName = None,
    step: Annotated[str, declare_resource_parameter("step")] = "1",
    details: Annotated[bool, declare_resource_parameter("includeMatchDetails")] = False,
    start: Start = 1,
    length: PageLength = 20,
) -> Response:
    """What a record matches, best first. Nothing is written."""
    payload = (
        {"document": body.decode(errors="replace")}
        if body.lstrip()[:1] == b"<"
        else parse_json_object(body, "The body", exact_key="document")
    )
    record: str | Document | None = uri
    if isinstance(document := payload.get("document"), str):
        record = Document(uri or "", document.encode(), "xml" if document.lstrip()[:1] == "<" else "json")
    elif document:
        record = Document(uri or "", orjson.dumps(document))
    if not record:
        raise HttpError(400, "A valid uri parameter or document in the POST body is required.")
    options = parse_json_object(orjson.dumps(payload.get("options") or {}), "options")
    matches = SmartMasteringService(hub).match_record(
        record,
        CallRequest(flow, [step], options=options),
        evidence_range=range(start - 1, start - 1 + length * details),
    )
    page = [
        format_match(index, record_match)
        for index, record_match in enumerate(matches[start - 1 : start - 1 + length], start)
    ]
    results = {"total": str(len(matches)), "pageLength": str(length), "start": str(start), "matchQuery": {}}
    return build_json_response({"results": results | ({"result": page} if page else {})})


@ROUTES.post("/mlSmMerge", openapi_extra=describe_request_body("Options for the step."))
def merge_records(
    hub: Steward,
    options: JsonPayload,
    uris: Annotated[OptionalStrings, declare_resource_parameter("uri", max_length=MAX_PAGE_SIZE)] = None,
    flow: FlowName = None,
    step: Annotated[OptionalString, declare_resource_parameter("step")] = None,
    preview: Annotated[bool, declare_resource_parameter("preview")] = False,
) -> Response:
    """Merge records, whatever their score. The merge outlives every rerun."""
    if not uris:
        raise HttpError(400, "uri parameter is required")
    document = SmartMasteringService(hub).merge_documents(
        uris, CallRequest(flow, [step] if step else [], options=options), preview=preview
    )
    return build_json_response(format_merge(uris, document))


@ROUTES.delete("/mlSmMerge")
def unmerge_records(
    hub: Steward,
    uris: Annotated[OptionalStrings, declare_resource_parameter("mergeURI", max_length=MAX_PAGE_SIZE)] = None,
    keep_audit: Annotated[bool, declare_resource_parameter("retainAuditTrail")] = True,
    block: Annotated[bool, declare_resource_parameter("blockFutureMerges")] = True,
    remove: Annotated[OptionalStrings, declare_resource_parameter("removeURI")] = None,
) -> Response:
    """Undo a merged document's latest merge, or take out the `removeURI` records."""
    if not uris:
        raise HttpError(400, "At least one URI needs to be passed to unmerge.")
    restored_uris, errors = [], []
    for uri in uris:
        try:
            restored_uris += SmartMasteringService(hub).unmerge_document(
                uri, remove or (), block=block, keep_audit=keep_audit
            )
        except (Conflict, NotFound) as error:
            errors.append(str(error))
    return build_json_response(
        {"success": not errors, "errors": errors, "mergeURIs": uris, "documentsRestored": restored_uris}
    )


@ROUTES.get("/mlSmNotifications")
def list_notifications(hub: Reader, start: Start = 1, length: PageLength = 10) -> Response:
    """The pairs that await a person, the likeliest first."""
    return list_notifications_with_values(hub, {}, start, length)


@ROUTES.post("/mlSmNotifications", openapi_extra=describe_request_body("Names, each with a property to extract."))
def list_notifications_with_values(
    hub: Reader, extract: JsonPayload, start: Start = 1, length: PageLength = 20
) -> Response:
    """The same pairs, with values extracted from their records."""
    if len(extract) > 100:
        raise HttpError(400, "Ask for 100 extractions at most.")
    total, notifications_page = SmartMasteringService(hub).list_notifications(
        start - 1, length, {name: str(property_path) for name, property_path in extract.items()}
    )
    return build_json_response(
        {"total": total, "start": start, "pageLength": length, "notifications": notifications_page}
    )


@ROUTES.put("/mlSmNotifications", openapi_extra=describe_request_body("`uris` and `status`, if not parameters."))
def update_notifications(
    hub: Steward,
    body: JsonPayload,
    uris: Annotated[OptionalStrings, declare_resource_parameter("uris")] = None,
    status: Annotated[OptionalString, declare_resource_parameter("status")] = None,
) -> Response:
    """Mark notifications as read or unread."""
    status, requested_uris = status or body.get("status"), uris or body.get("uris")
    if not status:
        raise HttpError(400, "status parameter is required")
    if not requested_uris:
        raise HttpError(400, "uris parameter is required")
    return _set_notification_status(
        hub, list(map(str, requested_uris if isinstance(requested_uris, list) else [requested_uris])), str(status)
    )


@ROUTES.delete("/mlSmNotifications")
def dismiss_notifications(
    hub: Steward, uris: Annotated[OptionalStrings, declare_resource_parameter("uri")] = None
) -> Response:
    """Hide notifications for good, without deciding on their pairs."""
    if not uris:
        raise HttpError(400, "uri parameter is required")
    return _set_notification_status(hub, uris, "dismissed")


def _set_notification_status(hub: Steward, uris: list[str], status: str) -> Response:
    hub.mark(uris, status)
    return build_json_response({"success": True})


@ROUTES.get("/mlSmHistoryDocument")
def get_document_history(
    hub: Reader, uri: Annotated[OptionalString, declare_resource_parameter("uri")] = None
) -> Response:
    """The merges and unmerges that a document took part in."""
    if not uri:
        raise HttpError(400, "uri parameter is required")
    return build_json_response({"activities": SmartMasteringService(hub).get_document_history(uri)})


@ROUTES.get("/mlSmHistoryProperties")
def get_property_history(
    hub: Reader,
    uri: Annotated[OptionalString, declare_resource_parameter("uri")] = None,
    paths: Annotated[OptionalStrings, declare_resource_parameter("property")] = None,
) -> Response:
    """Which records gave each value of a merged document."""
    if not uri:
        raise HttpError(400, "uri parameter is required")
    return build_json_response(SmartMasteringService(hub).get_property_history(uri, paths or ()))
