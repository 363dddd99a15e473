"""Labelling pairs, with the accuracy estimate, and previewing and applying a retrained model."""

from typing import Annotated, Literal

from fastapi import Form, Query, Request, Response

from goldhub.api.views.retraining import Retraining
from goldhub.server.routing import Operator, Reader, Steward
from goldhub.server.web.formatting import build_url
from goldhub.server.web.rendering import FormText, build_redirect, create_page_router, render_page, select_entity_type
from goldhub.server.web.session import FlashMessage

ROUTES = create_page_router("/review/labels")

_MAX_SKIPPED_COUNT = 50  # the latest skipped records, which the address carries


@ROUTES.get("")
def show_next_pair(
    hub: Reader, request: Request, type: str | None = None, audit: bool = False, skip: Annotated[str, Query()] = ""
) -> Response:
    selection, skipped = select_entity_type(hub, type), skip.split()[-_MAX_SKIPPED_COUNT:]
    pair = evaluation = None
    if selection["type"] is not None and Retraining(hub).has_trained_model(selection["type"]):
        evaluation = hub.evaluate(selection["type"])
        pair = next(iter(hub.label_queue(selection["type"], 1, audit=audit, skip=skipped)), None)
    return render_page(
        request, "labels", **selection, pair=pair, evaluation=evaluation, audit=audit, skip=" ".join(skipped)
    )


@ROUTES.post("")
def submit_label(
    hub: Steward,
    request: Request,
    left: FormText,
    right: FormText,
    verdict: Annotated[Literal["same", "different"], Form()],
    audit: Annotated[bool, Form()] = False,
    type: FormText = "",
    skip: FormText = "",
) -> Response:
    change = hub.label(left, right, verdict == "same", audit=audit)
    return build_redirect(
        request,
        build_url("/review/labels", type=type, audit=audit, skip=skip),
        FlashMessage(text=" ".join([f"Labelled as {verdict}.", *change.notes]), decision=change.decision),
    )


@ROUTES.post("/preview")
def preview_retraining(hub: Operator, request: Request, type: FormText) -> Response:
    return render_page(request, "retraining", type=type, **Retraining(hub).preview_retraining(type))


@ROUTES.post("/apply")
def start_retraining(hub: Operator, request: Request, type: FormText) -> Response:
    return build_redirect(request, build_url("/jobs", Retraining(hub).start_retraining(type)))
