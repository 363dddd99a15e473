"""The lineage plan of an export of entities or records."""

from goldhub.jobs.plan_builder import PlanContext, build_indirect_dependencies
from goldhub.lineage.plan import Column, ColumnReference, Dataset, IndirectDependency, LineagePlan, build_union
from goldhub.model.database import Database
from goldhub.model.export_request import ExportRequest
from goldhub.tasks.export import attribute_selection

REST_EXPORT_DATASET = Dataset("goldhub://rest", "mdm/v1/data_exports")


def build_export_plans(
    plan_context: PlanContext, request: ExportRequest, target: Dataset, append: bool
) -> list[LineagePlan]:
    facts = plan_context.report.lineage
    leaves_by_type = facts.exported_leaves
    sources = {
        entity_type: _get_export_sources(plan_context, request.type, entity_type) for entity_type in leaves_by_type
    }
    references_by_column: dict[tuple[str, str], list[ColumnReference]] = {}
    filter_dependencies: list[IndirectDependency] = []
    for entity_type, leaves in leaves_by_type.items():
        for leaf in leaves:
            column = facts.exported_column_names[leaf.path], leaf.datatype
            references_by_column.setdefault(column, []).extend(
                ColumnReference(source, leaf.path) for source in sources[entity_type]
            )
        paths = {
            leaf.path
            for condition in request.predicates
            for leaf in attribute_selection.find_leaves(condition.property, leaves)
        }
        filter_dependencies += build_indirect_dependencies(sources[entity_type], sorted(paths), "FILTER")
    return plan_context.build_plans(
        "Export",
        [source for items in sources.values() for source in items],
        [target],
        columns=tuple(
            Column(name, column_type, build_union(items)) for (name, column_type), items in references_by_column.items()
        ),
        influences=tuple(filter_dependencies),
        append=append,
        params={"type": request.type},
    )


def _get_export_sources(plan_context: PlanContext, export_type: str, entity_type: str) -> list[Dataset]:
    if export_type == "entity":
        return [plan_context.dataset_names.get_golden_dataset(entity_type)]
    return plan_context.get_record_datasets(entity_type) or [
        plan_context.dataset_names.get_collection_dataset(Database.FINAL, entity_type)
    ]
