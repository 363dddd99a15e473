"""Receives other systems' OpenLineage events. A run's events accumulate into one plan for each output."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import NAMESPACE_URL, UUID, uuid5

import orjson
from pydantic import Field as Default
from pydantic import TypeAdapter

from goldhub.common.errors import InputError
from goldhub.lineage.plan import (
    DIRECT_TRANSFORMATION_TYPES,
    Column,
    ColumnReference,
    Dataset,
    FunctionCall,
    IndirectDependency,
    LineagePlan,
    PlanInput,
)
from goldhub.lineage.runs import save_plan
from goldhub.lineage.validation import LenientModel, NulFreeString, check_edge_count, parse_json_body, validate_payload
from goldhub.store import lineage as stored
from goldhub.store.database import Transaction
from goldhub.store.lineage_outbox import is_internal_run

_TERMINAL_EVENT_TYPES = ("COMPLETE", "FAIL", "ABORT")
_OVERWRITE_STATE_CHANGES = ("OVERWRITE", "TRUNCATE", "CREATE", "DROP")


class _QualifiedName(LenientModel):
    namespace: NulFreeString
    name: NulFreeString

    @property
    def dataset(self) -> Dataset:
        return Dataset(self.namespace, self.name)


class _Transformation(LenientModel):
    type: str = "DIRECT"
    subtype: str | None = None
    description: str | None = None


class _InputField(_QualifiedName):
    field: str
    transformations: list[_Transformation] = Default(default_factory=list)


class _ColumnInputs(LenientModel):
    input_fields: list[_InputField] = Default(default_factory=list)


class _ColumnLineage(LenientModel):
    fields: dict[str, _ColumnInputs] = Default(default_factory=dict)
    dataset: list[_InputField] = Default(default_factory=list)


class _SchemaField(LenientModel):
    name: str
    type: str | None = None


class _Schema(LenientModel):
    fields: list[_SchemaField] = Default(default_factory=list)


class _Lifecycle(LenientModel):
    lifecycle_state_change: str | None = None


class _Facets(LenientModel):
    columns: _Schema = Default(default_factory=_Schema, alias="schema")
    column_lineage: _ColumnLineage = Default(default_factory=_ColumnLineage)
    lifecycle_state_change: _Lifecycle = Default(default_factory=_Lifecycle)


class _Dataset(_QualifiedName):
    facets: _Facets = Default(default_factory=_Facets)


class _Run(LenientModel):
    run_id: UUID


class _Event(LenientModel):
    """A run event, a job event (no run) or a dataset event, with only the facets that the graph uses."""

    event_type: Literal["START", "RUNNING", "COMPLETE", "ABORT", "FAIL", "OTHER"] = "OTHER"
    event_time: datetime
    producer: NulFreeString
    run: _Run | None = None
    job: _QualifiedName | None = None
    dataset: _QualifiedName | None = None
    inputs: list[_Dataset] = Default(default_factory=list)
    outputs: list[_Dataset] = Default(default_factory=list)


_EVENT_ADAPTER = TypeAdapter(_Event)
_BATCH_ADAPTER = TypeAdapter(list[_Event])


def receive_event(transaction: Transaction, body: bytes) -> None:
    """Store the event in `body`. Events may arrive twice or out of order."""
    _store_event(transaction, validate_payload(_EVENT_ADAPTER, parse_json_body(body)))


def receive_event_batch(transaction: Transaction, body: bytes) -> None:
    """Store the array of events in `body`. An error names the index of the invalid event."""
    for index, event in enumerate(validate_payload(_BATCH_ADAPTER, parse_json_body(body))):
        try:
            _store_event(transaction, event)
        except InputError as error:
            raise InputError(f"{index}: {error}") from None


def _store_event(transaction: Transaction, event: _Event) -> None:
    if not event.job:
        if event.dataset and not event.run:
            return  # a dataset event adds no edges
        raise InputError("job: Field required")
    if not event.run:  # a job event states a job's lineage, as a run that completed would
        name = f"{event.job.dataset.uri} {event.event_time}"
        event.run, event.event_type = _Run.model_construct(run_id=uuid5(NAMESPACE_URL, name)), "COMPLETE"
    run_id, job = event.run.run_id, event.job
    if is_internal_run(transaction, run_id):
        return
    if stored_event := stored.lock_external_run_state(transaction, run_id):
        event = _merge_events(_EVENT_ADAPTER.validate_python(stored_event), event)
    stored.replace_external_run_state(
        transaction, run_id, event.model_dump(mode="json", by_alias=True, exclude_unset=True)
    )
    if event.event_type not in _TERMINAL_EVENT_TYPES:
        return
    event_time = event.event_time if event.event_time.tzinfo else event.event_time.replace(tzinfo=UTC)
    timestamp, failed = round(event_time.timestamp() * 1000), event.event_type != "COMPLETE"
    for plan in sorted(_build_plans(job, event), key=lambda plan: plan.target.uri):
        spline_event: dict[str, Any] = {"planId": plan.id, "timestamp": timestamp, "extra": {"runId": run_id}}
        text = orjson.dumps(spline_event | ({"error": event.event_type} if failed else {})).decode()
        plan_number = save_plan(transaction, plan)["number"]
        stored.add_event(transaction, plan_number, timestamp, failed=failed, run_id=run_id, received=text)


def _merge_events(stored_event: _Event, new_event: _Event) -> _Event:
    """Merge two events of one run.

    The first terminal event sets the state and time, and the newer copy of a facet wins.
    """
    first, last = (
        (new_event, stored_event) if stored_event.event_type in _TERMINAL_EVENT_TYPES else (stored_event, new_event)
    )
    merged = {}
    for attribute_name in ("inputs", "outputs"):
        datasets: dict[Dataset, _Dataset] = {}
        for event_dataset in (*getattr(first, attribute_name), *getattr(last, attribute_name)):
            facets = {name: getattr(event_dataset.facets, name) for name in event_dataset.facets.model_fields_set}
            earlier = datasets.setdefault(event_dataset.dataset, event_dataset)
            earlier.facets = earlier.facets.model_copy(update=facets)
        merged[attribute_name] = list(datasets.values())
    return last.model_copy(update=merged)


def _build_plans(job: _QualifiedName, event: _Event) -> Iterator[LineagePlan]:
    reads = tuple(
        PlanInput(
            event_dataset.dataset,
            tuple(Column(field.name, field.type) for field in event_dataset.facets.columns.fields),
        )
        for event_dataset in sorted(event.inputs, key=lambda event_dataset: event_dataset.dataset.uri)
    )
    check_edge_count(len(event.outputs) * sum(1 + len(read.columns) for read in reads))
    if reads and not event.outputs:  # a report or a check still depends on its inputs
        yield LineagePlan(job.name, "Read", reads, Dataset(f"job://{job.namespace}", job.name), system=job.namespace)
    for output in event.outputs:
        lineage = output.facets.column_lineage
        types = {field.name: field.type for field in output.facets.columns.fields}
        columns, dependencies = [], [_build_indirect_dependency(input_field, None) for input_field in lineage.dataset]
        for name in types | dict.fromkeys(lineage.fields):
            inputs = lineage.fields[name].input_fields if name in lineage.fields else []
            columns.append(
                _build_column(name, types.get(name), [input_field for input_field in inputs if _is_direct(input_field)])
            )
            dependencies += [
                _build_indirect_dependency(input_field, name) for input_field in inputs if not _is_direct(input_field)
            ]
        append = output.facets.lifecycle_state_change.lifecycle_state_change not in _OVERWRITE_STATE_CHANGES
        yield LineagePlan(
            job.name,
            "Write",
            reads,
            output.dataset,
            tuple(columns),
            tuple(dependencies),
            append,
            system=job.namespace,
        )


def _is_direct(input_field: _InputField) -> bool:
    return not input_field.transformations or any(
        transformation.type != "INDIRECT" for transformation in input_field.transformations
    )


def _build_column(name: str, column_type: str | None, inputs: list[_InputField]) -> Column:
    if not inputs:
        return Column(name, column_type)
    fields = tuple(ColumnReference(input_field.dataset, input_field.field) for input_field in inputs)
    direct_transformations = [
        transformation
        for input_field in inputs
        for transformation in input_field.transformations
        if transformation.type != "INDIRECT"
    ]
    subtypes, text = (
        {transformation.subtype for transformation in direct_transformations},
        next(
            (transformation.description for transformation in direct_transformations if transformation.description),
            None,
        ),
    )
    is_copy = len(fields) == 1 and subtypes == {"IDENTITY"}
    return Column(
        name, column_type, fields[0] if is_copy else FunctionCall("", fields, "AGGREGATION" in subtypes), text
    )


def _build_indirect_dependency(input_field: _InputField, column: str | None) -> IndirectDependency:
    subtypes = (
        transformation.subtype
        for transformation in input_field.transformations
        if transformation.subtype and transformation.subtype not in DIRECT_TRANSFORMATION_TYPES
    )
    return IndirectDependency(ColumnReference(input_field.dataset, input_field.field), next(subtypes, "FILTER"), column)
