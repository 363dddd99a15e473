"""The lineage plans of steward actions."""

from collections.abc import Sequence

from goldhub.jobs.client_write_lineage import build_record_plans
from goldhub.lineage.dataset_names import DatasetNames
from goldhub.lineage.plan import (
    Column,
    ColumnReference,
    Dataset,
    IndirectDependency,
    LineagePlan,
    PlanInput,
)
from goldhub.model.database import Database

DECISIONS_DATASET = Dataset("goldhub://hub", "decisions")


def build_action_plans(
    dataset_names: DatasetNames, action: str, entity_types: Sequence[str], path: str | None
) -> list[LineagePlan]:
    """Return the plans of a steward's `action`. `path` is the pinned property; the pinned value is not included."""
    if action == "resolve":
        return build_record_plans(get_changed_datasets(dataset_names, entity_types))
    columns = (Column(path, None, ColumnReference(DECISIONS_DATASET, "value")),) if path else ()
    row_dependencies = () if path else (IndirectDependency(ColumnReference(DECISIONS_DATASET, "records"), "GROUP_BY"),)
    return [
        LineagePlan(
            f"stewardship.{action}",
            action.capitalize(),
            (PlanInput(DECISIONS_DATASET),),
            target,
            columns,
            row_dependencies,
        )
        for target in get_changed_datasets(dataset_names, entity_types)
    ]


def get_changed_datasets(dataset_names: DatasetNames, entity_types: Sequence[str]) -> list[Dataset]:
    return [dataset_names.get_golden_dataset(entity_type) for entity_type in entity_types] or [
        dataset_names.get_collection_dataset(Database.FINAL)
    ]
