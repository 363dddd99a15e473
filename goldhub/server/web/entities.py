"""Entity pages: records, match explanation, timeline and steward actions."""

from collections import defaultdict
from typing import Annotated, Any, Literal

from fastapi import Form, Request, Response

from goldhub.api.hub import Hub
from goldhub.api.views.actions import ActionViews
from goldhub.api.views.entities import EntityViews
from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.common.timestamps import parse_timestamp
from goldhub.server.parameters import Offset
from goldhub.server.routing import Reader, Steward
from goldhub.server.web.formatting import build_url, format_error, format_value
from goldhub.server.web.rendering import ExpectedStates, FormText, build_redirect, create_page_router, render_page
from goldhub.server.web.search import SearchParameters, build_results_context, find_requested_entity
from goldhub.server.web.session import FlashMessage

ROUTES = create_page_router("/entities")

_RECORDS_PER_PAGE = 12
_EVENTS_PER_PAGE = 30


def _group_origins_by_path(entity: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the origins of each displayed property. A structured value has one origin for all its parts."""
    origins_by_path = defaultdict(list)
    for origin in entity["origins"]:
        origins_by_path[origin.path].append(origin)
    return {
        path: [
            origin
            for origin_path in origins_by_path
            if f"{path}.".startswith(f"{origin_path}.")
            for origin in origins_by_path[origin_path]
        ]
        for path in dict.fromkeys(
            [*entity["paths"], *(member_path for member in entity["members"] for member_path in member.values)]
        )
    }


def _resolve_as_of(as_of: str, second: str) -> str:
    """Return the time to show. The form's `second` has no fraction, so it means the end of that second.

    If it is the second of the exact time `as_of` that the page already shows, that time is kept.
    """
    if not second:
        return as_of
    start = parse_timestamp(second).replace(microsecond=0)
    if as_of and parse_timestamp(as_of).replace(microsecond=0) == start:
        return as_of
    return start.replace(microsecond=999_999).isoformat()


def _find_conflicting_action(hub: Hub, states: list[str]) -> dict[str, Any] | None:
    decision_id = ActionViews(hub).find_conflicting_decision(states)
    return ActionViews(hub).find_action(decision_id) if decision_id else None


def _render_conflict(hub: Hub, request: Request, name: str, states: list[str], error: Conflict) -> Response:
    action, entity_url = _find_conflicting_action(hub, states), build_url("/entities", name)
    return render_page(request, "error", 409, message=format_error(error), action=action, back=entity_url)


@ROUTES.get("/{name}")
def show_records(
    hub: Reader, request: Request, name: str, as_of: str = "", second: str = "", start: Offset = 0
) -> Response:
    as_of = _resolve_as_of(as_of, second)
    entity = EntityViews(hub).get_entity_details(name, as_of or None, start, _RECORDS_PER_PAGE)
    context = {"origins": _group_origins_by_path(entity), "start": start, "step": _RECORDS_PER_PAGE}
    return render_page(request, "entity", entity=entity, name=name, as_of=as_of, **context)


@ROUTES.get("/{name}/why")
def show_match_explanation(hub: Reader, request: Request, name: str, as_of: str = "") -> Response:
    entity = EntityViews(hub).get_match_links(name, as_of or None)
    return render_page(request, "why", entity=entity, name=name, as_of=as_of)


@ROUTES.get("/{name}/timeline")
def show_timeline(hub: Reader, request: Request, name: str, start: Offset = 0) -> Response:
    entity = EntityViews(hub).get_timeline(name, start, _EVENTS_PER_PAGE)
    return render_page(request, "timeline", entity=entity, name=name, as_of="", start=start, step=_EVENTS_PER_PAGE)


@ROUTES.get("/{name}/merge")
def show_merge_form(
    hub: Reader, request: Request, name: str, q: str = "", other: str = "", record: str = ""
) -> Response:
    """With `record`, only that record of the entity moves to the other entity."""
    views = EntityViews(hub)
    entity = views.get_record_outline(name, record) if record else hub.outline(name)
    if other_entity := other or find_requested_entity(hub, request, q):
        _, other_outline = views.get_merge_candidates(name, other_entity)
        return render_page(request, "merge", sides=[entity, other_outline], record=record)
    results = build_results_context(hub, SearchParameters(q, entity["type"])) if q else {}
    return render_page(request, "choose", entity=entity, record=record, **results)


@ROUTES.get("/{name}/preview")
def show_merge_preview(hub: Steward, request: Request, name: str, other: str) -> Response:
    """It loads after its page, because a trial merge waits for a flow that is merging."""
    return render_page(request, "preview", merged=hub.preview_merge(name, other))


@ROUTES.post("/{name}/merge")
def merge_entities(
    hub: Steward, request: Request, name: str, other: FormText, seen: ExpectedStates, record: FormText = ""
) -> Response:
    hub = hub.expecting(*seen)
    try:
        change = EntityViews(hub).move_record(name, record, other) if record else hub.merge(name, other)
    except Conflict as error:
        return _render_conflict(hub, request, name, seen, error)
    notice = FlashMessage(text=" ".join(["Saved.", *change.notes]), decision=change.decision)
    return build_redirect(request, build_url("/entities", change.entities[0]), notice)


@ROUTES.post("/{name}/unmerge")
def unmerge_record(hub: Steward, request: Request, name: str, record: FormText, seen: ExpectedStates) -> Response:
    try:
        change = hub.expecting(*seen).unmerge(name, record)
    except Conflict as error:
        return _render_conflict(hub, request, name, seen, error)
    notice = FlashMessage(
        text="The record left this entity, and stays apart.",
        decision=change.decision,
        separated_entity=hub.entity_of(record),
    )
    return build_redirect(request, build_url("/entities", change.entities[0]), notice)


@ROUTES.get("/{name}/pin")
def show_pin_form(hub: Reader, request: Request, name: str, path: str) -> Response:
    return _render_pin_form(hub, request, name, path, 200, typed_text=None, message=None)


def _render_pin_form(hub: Hub, request: Request, name: str, path: str, status: int, **context: Any) -> Response:
    entity = EntityViews(hub).get_entity_details(name, limit=_RECORDS_PER_PAGE * 10)
    if path not in entity["paths"]:
        raise NotFound(f'{entity["type"]} has no property "{path}" that your roles may read.')
    member_values = (member.values.get(path) for member in entity["members"])
    candidate_values = dict.fromkeys(
        format_value(item)
        for member_value in member_values
        for item in (member_value if isinstance(member_value, list) else [member_value])
    )
    offers = list(filter(None, candidate_values))
    return render_page(request, "pin", status, entity=entity, path=path, offers=offers, **context)


@ROUTES.post("/{name}/pin")
def pin_value(
    hub: Steward,
    request: Request,
    name: str,
    path: FormText,
    seen: ExpectedStates,
    do: Annotated[Literal["pin", "blank", "unpin"], Form()],
    value: FormText = "",
    many: Annotated[bool, Form()] = False,
) -> Response:
    hub, lines = hub.expecting(*seen), value.strip().splitlines()
    try:
        if do == "unpin":
            change, message = hub.unpin(name, path), "The merge rules choose this value again."
        elif do == "blank":
            change, message = hub.pin(name, path, None), "It stays empty, whatever the records say."
        elif lines:
            change = hub.pin(name, path, list(filter(str.strip, lines)) if many else "\n".join(lines))
            message = "It holds, whatever the records say."
        else:
            raise UsageError('Type a value to pin, or choose "Pin as empty".')
    except (UsageError, Conflict) as error:
        status, action = 409 if isinstance(error, Conflict) else 400, _find_conflicting_action(hub, seen)
        return _render_pin_form(
            hub, request, name, path, status, typed_text=value, message=format_error(error), action=action
        )
    return build_redirect(
        request, build_url("/entities", change.entities[0]), FlashMessage(text=message, decision=change.decision)
    )
