"""Renders a run's start or end as an OpenLineage event. This module imports the client, which is slow."""

import os
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

from openlineage.client import event_v2 as events
from openlineage.client.facet_v2 import (
    column_lineage_dataset,
    data_quality_assertions_dataset,
    data_quality_metrics_input_dataset,
    datasource_dataset,
    error_message_run,
    input_statistics_input_dataset,
    job_type_job,
    lifecycle_state_change_dataset,
    output_statistics_output_dataset,
    parent_run,
    processing_engine_run,
    schema_dataset,
    tags_run,
)
from openlineage.client.serde import Serde

from goldhub.common.timestamps import format_epoch_milliseconds
from goldhub.lineage.plan import (
    DIRECT_TRANSFORMATION_TYPES,
    SYSTEM_NAME,
    ColumnReference,
    Dataset,
    LineagePlan,
    iter_column_references,
)
from goldhub.lineage.runs import RunMessage, RunOutcome

_UNKNOWN_TYPE = "UNKNOWN"  # Marquez stores a field without a type again on every event
_VERSION = version("goldhub")
_PRODUCER = f"urn:goldhub:{_VERSION}"
_PRODUCER_KWARGS: dict[str, Any] = {"producer": _PRODUCER}  # not `set_producer`, which would change the whole process


def render_event(message: RunMessage) -> events.RunEvent:
    namespace = os.environ.get("OPENLINEAGE_NAMESPACE") or "default"
    outcome = message.outcome
    timestamp = message.ended if outcome and message.ended else message.started
    job_type = job_type_job.JobTypeJobFacet("BATCH", SYSTEM_NAME.upper(), message.run_type, **_PRODUCER_KWARGS)
    return events.RunEvent(
        eventType=events.RunState[outcome.state if outcome else "START"],
        eventTime=format_epoch_milliseconds(timestamp),
        run=events.Run(str(message.run_id), _build_run_facets(message, namespace)),
        job=events.Job(namespace, message.name, {"jobType": job_type}),
        inputs=_build_input_datasets(message),
        outputs=[_build_output_dataset(message, plan) for plan in message.plans],
        **_PRODUCER_KWARGS,
    )


def render_json(message: RunMessage) -> dict[str, Any]:
    return Serde.to_dict(render_event(message))


def _build_run_facets(message: RunMessage, namespace: str) -> dict[str, Any]:
    engine = processing_engine_run.ProcessingEngineRunFacet(_VERSION, SYSTEM_NAME, _VERSION, **_PRODUCER_KWARGS)
    facets: dict[str, Any] = {"processing_engine": engine}
    if message.job_id:
        tag = tags_run.TagsRunFacetFields("jobId", message.job_id, SYSTEM_NAME.upper())
        facets["tags"] = tags_run.TagsRunFacet([tag], **_PRODUCER_KWARGS)
    if message.parent:
        run, job = parent_run.Run(str(message.parent[0])), parent_run.Job(namespace, message.parent[1])
        facets["parent"] = parent_run.ParentRunFacet(run, job, **_PRODUCER_KWARGS)
    if message.outcome and (error_description := message.outcome.error_description):
        facets["errorMessage"] = error_message_run.ErrorMessageRunFacet(error_description, "python", **_PRODUCER_KWARGS)
    return facets


def _build_input_datasets(message: RunMessage) -> list[events.InputDataset]:
    outcome = message.outcome
    columns_by_dataset: dict[Dataset, dict[str, str | None]] = {}
    for plan in message.plans:
        for dataset, columns in plan.get_input_columns().items():
            columns_by_dataset.setdefault(dataset, {}).update(
                (name, message.written_types.get((dataset.key, name), read_type)) for name, read_type in columns.items()
            )
    facets: dict[str, Any] = {}
    if outcome and outcome.read is not None and len(columns_by_dataset) == 1:  # the count is of all inputs together
        statistics = input_statistics_input_dataset.InputStatisticsInputDatasetFacet
        facets["inputStatistics"] = statistics(rowCount=outcome.read, **_PRODUCER_KWARGS)
    if outcome and outcome.quality and len(columns_by_dataset) == 1:
        metrics, quality = data_quality_metrics_input_dataset, outcome.quality
        column_metrics = {name: metrics.ColumnMetrics(nullCount=count) for name, count in quality.null_counts.items()}
        facets["dataQualityMetrics"] = metrics.DataQualityMetricsInputDatasetFacet(
            column_metrics, rowCount=quality.row_count, **_PRODUCER_KWARGS
        )
    if outcome and (assertions := _build_assertions(outcome)):
        facets["dataQualityAssertions"] = data_quality_assertions_dataset.DataQualityAssertionsDatasetFacet(
            assertions, **_PRODUCER_KWARGS
        )
    return [
        events.InputDataset(
            dataset.namespace, dataset.name, facets=_build_dataset_facets(dataset, columns.items()), inputFacets=facets
        )
        for dataset, columns in columns_by_dataset.items()
    ]


def _build_assertions(outcome: RunOutcome) -> list[data_quality_assertions_dataset.Assertion]:
    assertion, quality = data_quality_assertions_dataset.Assertion, outcome.quality
    assertions = [assertion("no_failed_items", False, expected="0", actual=str(outcome.failed))] * bool(outcome.failed)
    if quality:
        assertions += [
            assertion("no_invalid_values", not count, column, severity="warn", expected="0", actual=str(count))
            for column, count in quality.invalid_counts.items()
        ]
        assertions += [
            assertion(
                f"min_{item.measure}",
                item.is_met,
                item.column,
                severity="error",
                expected=str(item.minimum),
                actual=str(item.actual),
                params={"source": item.source},
            )
            for item in quality.assertions
        ]
    return assertions


def _build_output_dataset(message: RunMessage, plan: LineagePlan) -> events.OutputDataset:
    outcome, target_key = message.outcome, plan.target.key
    columns = [
        (column.name, column.type or message.written_types.get((target_key, column.name))) for column in plan.columns
    ]
    facets = _build_dataset_facets(plan.target, columns)
    if plan.influences or any(column.expression for column in plan.columns):
        facets["columnLineage"] = _build_column_lineage(plan)
    if outcome and not outcome.error_description and not plan.append:
        lifecycle = lifecycle_state_change_dataset
        overwrite = lifecycle.LifecycleStateChange.OVERWRITE
        facets["lifecycleStateChange"] = lifecycle.LifecycleStateChangeDatasetFacet(overwrite, **_PRODUCER_KWARGS)
    output_facets: dict[str, Any] = {}
    if outcome and outcome.written is not None:
        statistics = output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
        output_facets["outputStatistics"] = statistics(rowCount=outcome.written, **_PRODUCER_KWARGS)
    return events.OutputDataset(plan.target.namespace, plan.target.name, facets=facets, outputFacets=output_facets)


def _build_dataset_facets(dataset: Dataset, columns: Iterable[tuple[str, str | None]]) -> dict[str, Any]:
    uri = "file:///" if dataset.namespace == "file" else dataset.namespace
    source = datasource_dataset.DatasourceDatasetFacet(dataset.namespace, uri, **_PRODUCER_KWARGS)
    fields = [
        schema_dataset.SchemaDatasetFacetFields(name, column_type or _UNKNOWN_TYPE) for name, column_type in columns
    ]
    schema = {"schema": schema_dataset.SchemaDatasetFacet(fields, **_PRODUCER_KWARGS)} if fields else {}
    return {"dataSource": source, **schema}


def _build_column_lineage(plan: LineagePlan) -> column_lineage_dataset.ColumnLineageDatasetFacet:
    fields = {
        column.name: column_lineage_dataset.Fields(
            [_build_input_field(reference, column.transformation_type, column.text) for reference in references]
        )
        for column in plan.columns
        if (references := dict.fromkeys(iter_column_references(column.expression)))
    }
    indirect_fields = [_build_input_field(dependency.field, dependency.kind) for dependency in plan.influences]
    return column_lineage_dataset.ColumnLineageDatasetFacet(fields, indirect_fields, **_PRODUCER_KWARGS)


def _build_input_field(
    reference: ColumnReference, transformation_type: str, description: str | None = None
) -> column_lineage_dataset.InputField:
    transformation = column_lineage_dataset.Transformation(
        "DIRECT" if transformation_type in DIRECT_TRANSFORMATION_TYPES else "INDIRECT", transformation_type, description
    )
    return column_lineage_dataset.InputField(
        reference.dataset.namespace, reference.dataset.name, reference.column, [transformation]
    )
