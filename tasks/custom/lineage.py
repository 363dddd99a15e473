"""The lineage plan of a step that runs the project's code."""

from goldhub.jobs.plan_builder import PlanContext, build_filter_dependencies, parse_declared_columns
from goldhub.lineage.plan import LineagePlan


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    step = plan_context.step
    sources = (
        [] if step.source_query_is_script else plan_context.get_source_datasets(step.source_database, step.source_query)
    )
    columns = parse_declared_columns(step, sources)
    return plan_context.build_plans(
        "Custom",
        sources,
        plan_context.get_target_datasets(step.target_database, step.collections),
        columns=columns,
        # Without declared columns, a filter would be mistaken for the step's complete column lineage.
        influences=build_filter_dependencies(sources, step.source_query) if columns and sources else (),
        params={"module": step.module_path},
    )
