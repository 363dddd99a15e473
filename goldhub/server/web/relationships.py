"""An entity's Relationships tab: its links in both directions, its hierarchies and its household."""

from typing import Annotated, Literal

from fastapi import Form, Request, Response

from goldhub.common.errors import UsageError
from goldhub.server.parameters import Offset
from goldhub.server.routing import Reader, Steward
from goldhub.server.web.formatting import build_url
from goldhub.server.web.rendering import ExpectedStates, build_redirect, create_page_router, render_page
from goldhub.server.web.session import FlashMessage

ROUTES = create_page_router("/entities")

_ENTITIES_PER_PAGE = 20


@ROUTES.get("/{name}/related")
def show_relationships(hub: Reader, request: Request, name: str, as_of: str = "", start: Offset = 0) -> Response:
    entity = hub.outline(name, as_of or None)
    related = hub.related(entity["id"], as_of or None, offset=start, limit=_ENTITIES_PER_PAGE)
    context = {"entity": entity, "related": related, "start": start, "step": _ENTITIES_PER_PAGE}
    return render_page(request, "relationships", name=name, as_of=as_of, **context)


@ROUTES.post("/{name}/household")
def move_person(
    hub: Steward,
    request: Request,
    name: str,
    seen: ExpectedStates,
    action: Annotated[Literal["join", "alone", "reset"], Form()],
    other: Annotated[str, Form()] = "",
) -> Response:
    if action == "join" and not other.strip():
        raise UsageError("Enter the entity id, or a record's SOURCE/ID, of a person in the household to join.")
    hub = hub.expecting(*seen)
    if action == "reset":
        change = hub.reset_household(name)
    else:
        change = hub.move_to_household(name, other.strip() if action == "join" else None)
    notice = FlashMessage(text="The household is updated.", decision=change.decision)
    return build_redirect(request, build_url("/entities", change.entities[0], "related"), notice)
