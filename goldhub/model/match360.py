"""The body of IBM Match 360's `POST /mdm/v1/data_exports`, in every form that its guide documents."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from goldhub.common.errors import UsageError
from goldhub.model.export_request import (
    TIME_RESOLUTION,
    CaseInsensitive,
    ExportRequest,
    ExportType,
    Expression,
    StrictBody,
    parse_export_time,
)

Joins = Annotated[bool | None, BeforeValidator(lambda value: None if value == [] else value)]
EmptyList = Annotated[list[object], Field(max_length=0)]  # for features that Goldhub does not support


class Filter(StrictBody):
    type: Annotated[Literal["record", "entity", "source"], CaseInsensitive]
    values: Annotated[list[str], Field(min_length=1)]
    data_quality_issues: EmptyList = []  # noqa: RUF012


class Criteria(StrictBody):
    search_type: ExportType | None = None
    query: Expression | None = None
    filters: list[Filter] = []  # noqa: RUF012
    include_deletes: bool | None = None
    joins: Joins = None


class TypeAttributes(StrictBody):
    record_type: str = ""
    entity_type: str = ""
    attribute_names: list[str]


class Attributes(StrictBody):
    record_attributes: list[TypeAttributes] = []  # noqa: RUF012
    entity_attributes: list[TypeAttributes] = []  # noqa: RUF012
    relationship_attributes: EmptyList = []  # noqa: RUF012

    def group_by_type(self) -> dict[str, list[str]]:
        """Return attribute names by type.

        A golden record has its records' attributes, so both lists apply to both export types.
        """
        names: dict[str, list[str]] = {}
        for attributes in (*self.record_attributes, *self.entity_attributes):
            names.setdefault(attributes.record_type or attributes.entity_type, []).extend(attributes.attribute_names)
        return names


class Payload(StrictBody):
    export_type: ExportType
    format: Annotated[Literal["csv", "tsv", "psv", "json", "parquet", "xlsx"], CaseInsensitive]
    search_criteria: Criteria
    file_name: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-][A-Za-z0-9_. -]{0,63}$")] = "export"
    include_deletes: bool | None = None
    joins: Joins = None
    include_attributes: Attributes | None = None
    exclude_attributes: Attributes | None = None
    raw: bool = False

    def to_export_request(self, limit: int | None = None) -> ExportRequest:
        criteria = self.search_criteria
        request = ExportRequest(
            self.export_type,
            include_deletes=self._resolve_flag("include_deletes"),
            joins=self._resolve_flag("joins"),
            where=list(criteria.query.iter_conjuncts()) if criteria.query else [],
            types=[criteria_filter.values for criteria_filter in criteria.filters if criteria_filter.type != "source"],
            sources=[
                criteria_filter.values for criteria_filter in criteria.filters if criteria_filter.type == "source"
            ],
            include=self.include_attributes.group_by_type() if self.include_attributes else {},
            exclude=self.exclude_attributes.group_by_type() if self.exclude_attributes else {},
            limit=limit,
        )
        has_time_predicate = any(
            predicate.property.lower() == request.time_property for predicate in request.predicates
        )
        if request.include_deletes and not has_time_predicate:
            raise UsageError(f"include_deletes needs a test of {request.time_property} in the query.")
        request = _extract_since(request)
        if criteria.search_type not in (None, self.export_type) and request.where and not has_time_predicate:
            return replace(request, search_type=criteria.search_type)
        return request

    def _resolve_flag(self, name: str) -> bool:
        values = {getattr(self, name), getattr(self.search_criteria, name)} - {None}
        if len(values) > 1:
            raise UsageError(f"{name} is given twice, with different values. Give it once.")
        return any(values)


def _extract_since(request: ExportRequest) -> ExportRequest:
    """Move a lower bound on the update time from `where` to `since`, which the store evaluates with an index."""
    for predicate in request.where:
        if predicate.property.lower() == request.time_property and predicate.condition.startswith("greater"):
            inclusive = predicate.condition == "greater_than_equal"
            since = (
                max(parse_export_time(predicate.get_value_text()), parse_export_time("0")) - inclusive * TIME_RESOLUTION
            )
            where = [other for other in request.where if other is not predicate]
            types = [*request.types, *([name] for name in (predicate.record_type, predicate.entity_type) if name)]
            return replace(request, since=since, where=where, types=types, inclusive=inclusive)
    return request
