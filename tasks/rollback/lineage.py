"""The lineage plans of a rollback."""

from goldhub.jobs.plan_builder import (
    PlanContext,
)
from goldhub.jobs.steward_lineage import get_changed_datasets
from goldhub.lineage.plan import (
    Dataset,
    LineagePlan,
)
from goldhub.store import lineage as stored

HISTORY_DATASET = Dataset("goldhub://hub", "history")


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    entity_types = stored.list_changed_entity_types(
        plan_context.tx, stored.list_job_revisions(plan_context.tx, plan_context.job_id)
    )
    return plan_context.build_plans(
        "Rollback", [HISTORY_DATASET], get_changed_datasets(plan_context.dataset_names, entity_types)
    )
