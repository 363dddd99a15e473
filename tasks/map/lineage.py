"""The lineage plan of a mapping step, built from the syntax trees of its expressions."""

from collections.abc import Callable
from decimal import Decimal

from goldhub.jobs.plan_builder import PlanContext, build_column_union, build_filter_dependencies
from goldhub.lineage.plan import Column, Constant, Expression, FunctionCall, LineagePlan, iter_column_references
from goldhub.model.database import Database
from goldhub.model.mapping_compiler import CompiledMapping, MappedColumn
from goldhub.model.xpath.origins import FunctionApplication, Origin
from goldhub.model.xpath.terms import Literal

_MAX_EXPRESSION_DEPTH = 40  # below this only an expression's columns are kept, since JSON readers limit nesting


def build_plans(plan_context: PlanContext) -> list[LineagePlan]:
    assert plan_context.project
    step, mapping = plan_context.step, CompiledMapping.from_step(plan_context.project, plan_context.step)
    sources = plan_context.get_source_datasets(step.source_database, step.source_query)
    # A mapped record is nested under its entity type's name, which is not part of its column names.
    is_mapped_input = step.source_database == Database.FINAL
    entity_types = {entity.title for entity in plan_context.project.entities} if is_mapped_input else set()

    def resolve_path(path: str) -> Expression:
        first, _, rest = path.partition(".")
        return build_column_union(sources, rest if rest and first in entity_types else path)

    return [
        plan
        for target in mapping.targets
        for plan in plan_context.build_plans(
            "Map",
            sources,
            plan_context.get_target_datasets(step.target_database, target.collections),
            columns=tuple(_build_column(mapped, resolve_path) for mapped in target.get_mapped_columns()),
            influences=build_filter_dependencies(sources, step.source_query),
            params={"entity": target.entity.title},
        )
    ]


def _build_column(mapped: MappedColumn, resolve_path: Callable[[str], Expression]) -> Column:
    entity_property, expression = (
        mapped.property,
        _limit_depth(_convert_origin(mapped.origin, resolve_path), _MAX_EXPRESSION_DEPTH),
    )
    return Column(
        mapped.path,
        f"array<{entity_property.datatype}>" if entity_property.many else entity_property.datatype,
        expression,
        mapped.text,
    )


def _convert_origin(origin: Origin, resolve_path: Callable[[str], Expression]) -> Expression:
    match origin:
        case Literal(value):
            needs_string = isinstance(value, Decimal) or (isinstance(value, int) and abs(value) >= 2**53)
            return Constant(str(value) if needs_string else value)  # type: ignore[arg-type]
        case FunctionApplication(name, arguments):
            return FunctionCall(name, tuple(_convert_origin(argument, resolve_path) for argument in arguments))
    return resolve_path(origin.name) if origin.name else FunctionCall("select", ())


def _limit_depth(expression: Expression, depth: int) -> Expression:
    if not isinstance(expression, FunctionCall):
        return expression
    if not depth:
        return FunctionCall(expression.name, tuple(iter_column_references(expression)))
    return FunctionCall(expression.name, tuple(_limit_depth(argument, depth - 1) for argument in expression.arguments))
