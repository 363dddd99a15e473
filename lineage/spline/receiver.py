"""The Producer API's operations, over the hub's plans and events."""

from graphlib import CycleError, TopologicalSorter
from typing import Any
from uuid import UUID, uuid4

import orjson
from pydantic import TypeAdapter

from goldhub.common.errors import Conflict, InputError, NotFound
from goldhub.lineage.plan import Column, ColumnReference, Dataset, FunctionCall, LineagePlan, PlanInput
from goldhub.lineage.runs import RunMessage, save_plan
from goldhub.lineage.spline.model import ExecutionEvent, ExecutionPlan, Node
from goldhub.lineage.spline.render import render_event, render_plan
from goldhub.lineage.validation import check_edge_count, parse_json_body, validate_payload
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction

_PLAN_ADAPTER, _EVENTS_ADAPTER = TypeAdapter(ExecutionPlan), TypeAdapter(list[ExecutionEvent])
_NodeKey = tuple[bool, str]  # whether it is an attribute, and its id


def receive_plan(transaction: Transaction, body: bytes) -> UUID:
    """Store the plan in `body` and return its id. If a plan with the same id and discriminator exists, it is kept."""
    payload = parse_json_body(body)
    execution_plan = validate_payload(_PLAN_ADAPTER, payload)
    plan, plan_id = _convert_plan(execution_plan), execution_plan.id or uuid4()
    text = orjson.dumps(payload | {"id": plan_id}).decode()
    stored_plan = save_plan(transaction, plan, plan_id, execution_plan.discriminator, text)
    _check_discriminator(plan_id, stored_plan, execution_plan.discriminator)
    return plan_id


def receive_events(transaction: Transaction, body: bytes) -> None:
    """Store the events in `body` atomically. Duplicates are ignored, so an agent may retry."""
    payload = parse_json_body(body)
    events = validate_payload(_EVENTS_ADAPTER, payload)
    plans = {plan_id: stored.find_plan(transaction, plan_id) for plan_id in {item.plan_id for item in events}}
    if unknown_ids := sorted(str(plan_id) for plan_id, plan in plans.items() if not plan):
        raise InputError(f"Unresolved execution plan IDs: {', '.join(unknown_ids[:10])}. Send each plan first.")
    # Sorted, so that two requests with the same events cannot deadlock.
    for event, raw_event in sorted(
        zip(events, payload, strict=True), key=lambda item: (item[0].plan_id, item[0].timestamp)
    ):
        plan = plans[event.plan_id] or {}
        _check_discriminator(event.plan_id, plan, event.discriminator)
        failed, text = event.error is not None, orjson.dumps(raw_event).decode()
        stored.add_event(transaction, plan["number"], event.timestamp, failed=failed, received=text)


def list_plan_ids(transaction: Transaction, offset: int, limit: int | None) -> list[UUID]:
    return stored.list_plan_ids(transaction, offset, limit)


def get_plan(transaction: Transaction, plan_id: UUID) -> dict[str, Any]:
    plan = _get_plan_row(transaction, plan_id)
    return orjson.loads(plan["received"]) if plan["received"] else render_plan(LineagePlan.from_json(plan["model"]))


def get_events(transaction: Transaction, plan_id: UUID, offset: int, limit: int | None) -> list[dict[str, Any]]:
    return [
        orjson.loads(row["received"]) if row["received"] else render_event(plan_id, RunMessage.from_row(row))
        for row in stored.list_plan_events(transaction, _get_plan_row(transaction, plan_id)["number"], offset, limit)
    ]


def _get_plan_row(transaction: Transaction, plan_id: UUID) -> stored.Row:
    if not (plan := stored.get_plan_texts(transaction, plan_id)):
        raise NotFound(f"There is no execution plan {plan_id}.")
    return plan


def _check_discriminator(plan_id: UUID, plan: stored.Row, discriminator: str | None) -> None:
    if plan["discriminator"] != discriminator:
        raise Conflict(f"UUID collision detected: plan {plan_id} is stored with another discriminator.")


def _convert_plan(execution_plan: ExecutionPlan) -> LineagePlan:
    """Convert to a LineagePlan, keeping only the input attributes that each written attribute derives from."""
    written_ids = execution_plan.get_written_attributes()
    names = {attribute.id: attribute.name for attribute in execution_plan.attributes}
    reads: list[PlanInput] = []
    origins: dict[_NodeKey, set[ColumnReference]] = {}
    check_edge_count(sum(len(read.input_sources) * len(read.output or ()) for read in execution_plan.operations.reads))
    for read in execution_plan.operations.reads:
        attribute_ids = [attribute for attribute in read.output or () if attribute in names]
        columns = tuple(Column(names[attribute]) for attribute in attribute_ids)
        for uri in read.input_sources:
            reads.append(PlanInput(Dataset("", uri), columns))
            for attribute in attribute_ids:
                origins.setdefault((True, attribute), set()).add(ColumnReference(Dataset("", uri), names[attribute]))
    computed = _propagate_origins(execution_plan, origins)
    outputs = []
    for attribute in filter(names.__contains__, dict.fromkeys(written_ids)):
        fields = sorted(
            origins.get((True, attribute), ()), key=lambda reference: (reference.dataset.name, reference.column)
        )
        is_copy = len(fields) == 1 and (True, attribute) not in computed
        expression = fields[0] if is_copy else FunctionCall("", tuple(fields))
        outputs.append(Column(names[attribute], None, expression if fields else None))
    write = execution_plan.operations.write
    return LineagePlan(
        execution_plan.name or execution_plan.system_info.name,
        write.name or "Write",
        tuple(reads),
        Dataset("", write.output_source),
        tuple(outputs),
        append=write.append,
        system=execution_plan.system_info.name,
    )


def _propagate_origins(execution_plan: ExecutionPlan, origins: dict[_NodeKey, set[ColumnReference]]) -> set[_NodeKey]:
    """Fill `origins` for each node from those of its children. Return the nodes that derive from a function."""

    def get_child_keys(node: Node) -> list[_NodeKey]:
        return [
            (reference.attribute is not None, reference.attribute or reference.expression or "")
            for reference in node.child_refs
        ]

    graph = {(True, node.id): get_child_keys(node) for node in execution_plan.attributes}
    graph |= {(False, node.id): get_child_keys(node) for node in execution_plan.expressions.functions}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise InputError("Inconsistent entity: the childRefs form a cycle") from None
    computed, edge_count = set(), 0
    for key in order:
        child_keys = graph.get(key, [])
        if not key[0] or any(child in computed for child in child_keys):
            computed.add(key)
        edge_count += sum(len(origins[child]) for child in child_keys)
        check_edge_count(edge_count)
        origins[key] = origins.get(key, set()).union(*(origins[child] for child in child_keys))
    return computed
