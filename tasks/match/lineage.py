"""The lineage plan of a match step."""

from goldhub.jobs.plan_builder import (
    PlanContext,
    build_filter_dependencies,
    build_indirect_dependencies,
)
from goldhub.lineage.plan import (
    Column,
    LineagePlan,
)
from goldhub.model.entity import Entity
from goldhub.model.match_settings import MatchSettings

CLUSTER_COLUMN = "cluster"  # the one column of a match step's result: which records belong together


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    step, (entity_type, _) = plan_context.step, get_entity_type(plan_context)
    sources = plan_context.get_source_datasets(step.source_database, step.source_query)
    key_dependencies = build_indirect_dependencies(sources, plan_context.report.lineage.match_columns, "JOIN")
    return plan_context.build_plans(
        "Match",
        sources,
        [plan_context.dataset_names.get_matches_dataset(entity_type)],
        columns=(Column(CLUSTER_COLUMN, "string"),),
        influences=key_dependencies + build_filter_dependencies(sources, step.source_query),
        params={"matcher": "auto" if MatchSettings.from_options(step.options).auto else "rules"},
    )


def get_entity_type(plan_context: PlanContext) -> tuple[str, Entity | None]:
    entity_type = plan_context.report.lineage.entity_type or plan_context.step.entity_type or ""
    return entity_type, plan_context.project.load_entity(entity_type) if entity_type and plan_context.project else None
