"""The review queue, bulk verdicts, and undoing a decision."""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import Depends, Form, Query, Request, Response

from goldhub.api.hub import Hub
from goldhub.api.views.actions import ActionViews
from goldhub.api.views.review import MAX_BULK_PAIRS, PairFilter, ReviewViews
from goldhub.api.views.search import SearchViews
from goldhub.common.errors import Conflict, NotFound, UsageError
from goldhub.server.routing import Reader, Steward
from goldhub.server.web.formatting import build_url, format_count, format_error
from goldhub.server.web.rendering import (
    ExpectedStates,
    FormText,
    build_redirect,
    create_page_router,
    render_page,
    select_entity_type,
)
from goldhub.server.web.session import FlashMessage

ROUTES = create_page_router()

_CONFLICT_SKIP_COUNT = 20
_LATEST_ACTION_COUNT = 8
_MAX_HISTORY_STEPS = 10
_ALREADY_DECIDED_MESSAGE = "Someone else has just settled this pair, so your decision was not saved."
# A step is DECISION.PAIR.OFFSET, where decision 0 is a skip. The URL holds the steps, so each tab has its own.
_HISTORY_STEP_PATTERN = re.compile(r"(\d{1,18})\.(\w*)\.(\d{1,9})")

Verdict = Annotated[Literal["same", "different"], Form()]


@dataclass
class FilterParameters:
    """The filter as typed. Probabilities are percentages."""

    min_score: str = ""
    max_score: str = ""
    source: str = ""

    def to_pair_filter(self, is_probability: bool) -> PairFilter:
        return PairFilter(
            _parse_score(self.min_score, is_probability),
            _parse_score(self.max_score, is_probability),
            self.source or None,
        )


def _parse_score(text: str, is_probability: bool) -> float | None:
    try:
        score = float(text) / (100 if is_probability else 1) if text else None
    except ValueError:
        score = math.nan
    if score is not None and not math.isfinite(score):
        raise UsageError(f'A score is a number, not "{text}".')
    return score


async def _read_filter_form(
    min_score: FormText = "", max_score: FormText = "", source: FormText = ""
) -> FilterParameters:
    return FilterParameters(min_score, max_score, source)


FilterQuery = Annotated[FilterParameters, Depends()]
FilterForm = Annotated[FilterParameters, Depends(_read_filter_form)]


def _push_step(history: str, decision_id: int | None, pair_id: str, offset: int) -> str:
    steps = [*filter(None, history.split("-")), f"{decision_id or 0}.{pair_id}.{offset}"]
    return "-".join(steps[-_MAX_HISTORY_STEPS:])


def _find_last_step(hub: Hub, history: str, query: dict[str, Any]) -> dict[str, Any] | None:
    """Return the last step of `history` that can be undone: its `action` (None for a skip) and the `url` before it."""
    steps = history.split("-")[-_MAX_HISTORY_STEPS:]
    while steps and (step := _HISTORY_STEP_PATTERN.fullmatch(steps.pop())):
        action = ActionViews(hub).find_action(int(step[1])) if int(step[1]) else None
        if not int(step[1]) or (action and action["state"] == "in force" and action["user"] == hub.user):
            url = build_url("/review", **query, pair=step[2], skip=step[3], history="-".join(steps))
            return {"action": action, "url": url}
    return None


def _build_filter_context(hub: Hub, entity_type: str, filters: FilterParameters) -> dict[str, Any]:
    return {
        "filters": vars(filters),
        "sources": SearchViews(hub).list_sources(entity_type),
        "is_probability": ReviewViews(hub).has_probability_scores(entity_type),
    }


@ROUTES.get("/review")
def show_review_queue(
    hub: Reader,
    request: Request,
    filters: FilterQuery,
    type: str | None = None,
    skip: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
    pair: str | None = None,
    history: str = "",
) -> Response:
    context = select_entity_type(hub, type)
    if not context["types"]:
        return render_page(request, "review", **context, waiting=0)
    views, offset = ReviewViews(hub), skip or 0
    pair_filter = filters.to_pair_filter(views.has_probability_scores(context["type"]))
    context |= views.get_next_review_pair(context["type"], offset, pair, pair_filter)
    query, pair_id = {"type": context["type"], **vars(filters)}, context["pair"]["id"] if context["pair"] else ""
    next_offset = 0 if pair == pair_id and skip is None else offset + 1  # a linked pair has no offset in the queue
    return render_page(
        request,
        "review",
        **context,
        **_build_filter_context(hub, context["type"], filters),
        skip=offset,
        history=history,
        is_pair_gone=bool(pair) and pair != pair_id,
        skip_url=build_url("/review", **query, skip=next_offset, history=_push_step(history, None, pair_id, offset)),
        last_step=_find_last_step(hub, history, query),
        actions=ActionViews(hub).list_latest_actions(context["type"], _LATEST_ACTION_COUNT),
    )


@ROUTES.post("/review")
def submit_decision(
    hub: Steward,
    request: Request,
    pair: FormText,
    verdict: Verdict,
    seen: ExpectedStates,
    filters: FilterForm,
    type: FormText = "",
    skip: Annotated[int, Form(ge=0, lt=2**31)] = 0,
    history: FormText = "",
) -> Response:
    query, notice = {"type": type, **vars(filters)}, None
    try:
        change = hub.expecting(*seen).accept(pair) if verdict == "same" else hub.expecting(*seen).reject(pair)
        history = _push_step(history, change.decision, pair, skip)
        notice = FlashMessage(text=" ".join(change.notes), warning=True) if change.notes else None
    except (Conflict, NotFound) as error:
        message = format_error(error) if isinstance(error, Conflict) else _ALREADY_DECIDED_MESSAGE
        decision_id = ActionViews(hub).find_conflicting_decision(seen)
        notice = FlashMessage(text=message, warning=True, decision=decision_id, can_undo=False)
        # Two stewards at the same queue offset would conflict on every pair.
        views = ReviewViews(hub)
        pair_filter = filters.to_pair_filter(views.has_probability_scores(type))
        if views.get_next_review_pair(type, skip + 2 * _CONFLICT_SKIP_COUNT, None, pair_filter)["pair"]:
            skip += _CONFLICT_SKIP_COUNT
    return build_redirect(request, build_url("/review", **query, skip=skip, history=history), notice)


@ROUTES.get("/review/pairs")
def show_review_pairs(hub: Reader, request: Request, filters: FilterQuery, type: str | None = None) -> Response:
    context = select_entity_type(hub, type)
    if context["types"]:
        context |= _build_filter_context(hub, context["type"], filters)
        context |= ReviewViews(hub).list_pairs(context["type"], filters.to_pair_filter(context["is_probability"]))
    return render_page(request, "review_pairs", **context)


@ROUTES.post("/review/pairs")
def submit_bulk_decision(
    hub: Steward,
    request: Request,
    verdict: Verdict,
    filters: FilterForm,
    states: Annotated[list[str] | None, Form(max_length=MAX_BULK_PAIRS)] = None,
    type: FormText = "",
) -> Response:
    if not states:
        raise UsageError("Check at least one pair.")
    result = ReviewViews(hub).decide_pairs(type, states, is_match=verdict == "same")
    message = f"{'Merged' if verdict == 'same' else 'Kept apart'} {format_count(result.decided_count, 'pair')}."
    if skipped_count := len(states) - result.decided_count:
        message += f" Skipped {skipped_count:,} that had changed or would contradict an earlier decision."
    notice = FlashMessage(text=message, warning=bool(skipped_count), decision=result.decision)
    return build_redirect(request, build_url("/review/pairs", type=type, **vars(filters)), notice)


@ROUTES.post("/undo")
def undo_decision(
    hub: Steward, request: Request, decision: Annotated[int, Form(ge=0, lt=2**63)], back: FormText = "/"
) -> Response:
    notes = hub.undo(decision).notes
    notice = FlashMessage(text=" ".join(notes) or "Undone.", warning=bool(notes), decision=decision, can_undo=False)
    return build_redirect(request, back, notice)
