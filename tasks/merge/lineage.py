"""The lineage plans of a merge step."""

from goldhub.jobs.plan_builder import (
    PlanContext,
    build_column_union,
    build_indirect_dependencies,
)
from goldhub.lineage.plan import (
    Column,
    ColumnReference,
    FunctionCall,
    LineagePlan,
)
from goldhub.model.merge_settings import MergeSettings, MergeStrategy
from goldhub.model.references import build_household_leaf, list_reference_properties
from goldhub.model.rule_target import to_dotted_path
from goldhub.tasks.match.lineage import CLUSTER_COLUMN, get_entity_type


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    """Return a merge step's plans. Its inputs are those of the last match step, regardless of its own query."""
    step, (entity_type, entity) = plan_context.step, get_entity_type(plan_context)
    sources = plan_context.get_record_datasets(entity_type)
    matches, settings = (
        plan_context.dataset_names.get_matches_dataset(entity_type),
        MergeSettings.from_options(step.options),
    )
    rules = {to_dotted_path(entity, keys): rule for keys, rule in settings.get_instance_strategies(entity).items()}
    columns = []
    for leaf in entity.get_leaves() if entity else ():
        rule_paths = [path for path in rules if f"{leaf.path}.".startswith(f"{path}.")]
        strategy = rules[max(rule_paths, key=len)] if rule_paths else settings.default
        function = strategy.code.name if strategy.code else "survivorship"
        call = FunctionCall(function, (build_column_union(sources, leaf.path),), aggregates=True)
        column_type = f"array<{leaf.datatype}>" if leaf.many else leaf.datatype
        columns.append(Column(leaf.path, column_type, call, f"{function}({_describe_strategy(strategy)})"))
    link_inputs = []
    for prop in list_reference_properties(entity):
        arguments = [build_column_union(sources, prop.name)]
        if prop.reference.target_type != entity_type:  # a dataset as its own input would be a cycle
            link_inputs.append(plan_context.dataset_names.get_golden_dataset(prop.reference.target_type))
            arguments.append(ColumnReference(link_inputs[-1], prop.reference.join_property or "entity_id"))
        link_type = "array<string>" if prop.leaf.many else "string"
        text = f"reference({prop.reference.target_type})"
        columns.append(Column(prop.link_leaf.path, link_type, FunctionCall("reference", tuple(arguments)), text))
    if (options := settings.households) and (household_leaf := build_household_leaf(entity, options)):
        call = FunctionCall("household", tuple(build_column_union(sources, path) for path in options.paths), True)
        columns.append(Column(household_leaf.path, "string", call, "household"))
    step_collections = step.collections if step.type == "merging" else ()
    grouping = build_indirect_dependencies([matches], [CLUSTER_COLUMN], "GROUP_BY")
    if step.type == "mastering":  # it matches too
        grouping = build_indirect_dependencies(sources, plan_context.report.lineage.match_columns, "JOIN")
    return plan_context.build_plans(
        "Merge",
        [*sources, *dict.fromkeys(link_inputs)],
        [
            plan_context.dataset_names.get_golden_dataset(entity_type),
            *(
                plan_context.dataset_names.get_collection_dataset(step.target_database, name)
                for name in step_collections
            ),
        ],
        columns=tuple(columns),
        influences=grouping,
        copies=not entity,
    )


def _describe_strategy(strategy: MergeStrategy) -> str:
    weights = {
        "source": strategy.source_weights,
        "recency": strategy.time_weight,
        "length": strategy.length_weight,
        "frequency": strategy.frequency_weight,
    }
    order = ", ".join(name for name, weight in weights.items() if weight)
    return "" if strategy.code else f"{strategy.max_values or 'all'} by {order or 'recency'}"
