"""The context that plan builders receive, and their shared helpers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from goldhub.jobs.step_report import StepReport
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import (
    Column,
    ColumnReference,
    Dataset,
    Expression,
    FunctionCall,
    IndirectDependency,
    LineagePlan,
    PlanInput,
    build_union,
)
from goldhub.model.database import Database
from goldhub.model.option_keys import parse_strictly
from goldhub.model.options.steps import LineageOptions
from goldhub.model.project import Project
from goldhub.model.query import MATCH_ALL, And, Collections, Not, Or, PropertyValue, Query, parse_query
from goldhub.model.step import Step
from goldhub.store import lineage as stored
from goldhub.store import mastering
from goldhub.store.database import Transaction

_MAX_TARGETS = 20  # more collections than this may be named after records, so the database is reported instead


@dataclass(frozen=True)
class PlanContext:
    tx: Transaction
    dataset_names: DatasetNames
    project: Project | None
    job_id: str
    step: Step
    report: StepReport = field(default_factory=StepReport)  # empty when the step starts

    @property
    def run_name(self) -> str:
        return format_run_name(self.step)

    def get_source_datasets(self, database: Database, query: Query) -> list[Dataset]:
        """Return the collections that `query` selects from, or the whole `database` if it names none."""
        database_dataset = self.dataset_names.get_collection_dataset(database)
        if query == MATCH_ALL:
            collection_datasets = (
                Dataset(database_dataset.namespace, key[len(database_dataset.namespace) + 1 :])
                for key in self._list_dataset_keys(database_dataset)
            )
            return [database_dataset, *collection_datasets]
        collection_names = (
            name for part in _iter_leaf_queries(query, False) if isinstance(part, Collections) for name in part.names
        )
        return list(
            dict.fromkeys(self.dataset_names.get_source_dataset(database, name) for name in collection_names)
        ) or [database_dataset]

    def get_record_datasets(self, entity_type: str) -> list[Dataset]:
        """Return the datasets that the last match step of `entity_type` read, or [] if none has run."""
        if not ((state := mastering.get_state(self.tx, entity_type)) and state.match_step):
            return []
        query_text = state.match_step["options"].get("sourceQuery")
        return self.get_source_datasets(Database(state.database), parse_query(query_text) if query_text else MATCH_ALL)

    def get_target_datasets(self, database: Database, collections: Iterable[str]) -> list[Dataset]:
        datasets = [self.dataset_names.get_collection_dataset(database, name) for name in collections]
        return datasets if 0 < len(datasets) <= _MAX_TARGETS else [self.dataset_names.get_collection_dataset(database)]

    def build_plans(
        self, operation: str, sources: Sequence[Dataset | PlanInput], targets: Iterable[Dataset], **plan_fields: Any
    ) -> list[LineagePlan]:
        """Return one plan for each target. `plan_fields` are the other fields of LineagePlan."""
        reads = tuple(source if isinstance(source, PlanInput) else PlanInput(source) for source in sources)
        return [LineagePlan(self.run_name, operation, reads, target, **plan_fields) for target in targets]

    def _list_dataset_keys(self, database: Dataset) -> list[str]:
        return sorted(key for key in stored.list_datasets(self.tx) if key.startswith(database.uri + "."))


type PlanBuilder = Callable[[PlanContext], list[LineagePlan]]


def format_run_name(step: Step) -> str:
    return f"{step.flow_name}.{step.type if step.name == step.flow_name else step.name}"


def build_column_union(sources: Sequence[Dataset], name: str) -> Expression:
    return build_union([ColumnReference(source, name) for source in sources])


def build_filter_dependencies(sources: Sequence[Dataset], query: Query) -> tuple[IndirectDependency, ...]:
    """Return a FILTER dependency for each property that `query` tests. The query's values are never included."""
    names = dict.fromkeys(part.name for part in _iter_leaf_queries(query, True) if isinstance(part, PropertyValue))
    return build_indirect_dependencies(sources, names, "FILTER")


def build_indirect_dependencies(
    sources: Sequence[Dataset], columns: Iterable[str], dependency_type: str
) -> tuple[IndirectDependency, ...]:
    return tuple(
        IndirectDependency(ColumnReference(source, name), dependency_type) for name in columns for source in sources
    )


def parse_declared_columns(step: Step, sources: Sequence[Dataset] = ()) -> tuple[Column, ...]:
    """Parse the columns that a step declares for its code: `"lineage": {"columns": {"name": ["first", "last"]}}`."""
    options = parse_strictly(LineageOptions, step.options.get("lineage"), step.format_location("lineage"))
    columns = []
    for name, inputs in options.columns.items():
        call = FunctionCall(step.definition_name, tuple(build_column_union(sources, column) for column in inputs))
        columns.append(Column(name, None, call))
    return tuple(columns)


def _iter_leaf_queries(query: Query, include_negated: bool) -> Iterator[Query]:
    if isinstance(query, And | Or):
        for part in query.parts:
            yield from _iter_leaf_queries(part, include_negated)
    elif not isinstance(query, Not):
        yield query
    elif include_negated:
        yield from _iter_leaf_queries(query.part, include_negated)
