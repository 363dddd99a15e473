"""Export requests and their filter expressions. The terms are those of IBM Match 360's `data_exports`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from goldhub.common.errors import UsageError
from goldhub.common.timestamps import EPOCH, parse_timestamp
from goldhub.model.identifiers import Int64Array
from goldhub.model.request_body import RequestBody
from goldhub.model.xml import format_scalar

MAX_DEPTH = 50
MAX_PREDICATES = 500
TIME_RESOLUTION = timedelta(microseconds=1)  # the smallest difference between two timestamps

CaseInsensitive = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
ExportType = Annotated[Literal["entity", "record"], CaseInsensitive]
Condition = Literal[
    "equal",
    "not_equal",
    "greater_than",
    "greater_than_equal",
    "less_than",
    "less_than_equal",
    "starts_with",
    "ends_with",
    "contains",
    "not_contains",
    "fuzzy",
    "has_value",
    "has_no_value",
]


class StrictBody(RequestBody):
    """A request body that rejects unknown keys: ignoring a misspelled key would export the wrong rows."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def validate_model[M: BaseModel](model: type[M], raw: Any, location: str) -> M:
    try:
        return model.model_validate(raw)
    except ValidationError as error:
        messages = (": ".join([location, *map(str, detail["loc"][-4:]), detail["msg"]]) for detail in error.errors())
        raise UsageError("\n".join(messages)) from None


class Expression(StrictBody):
    """A test, or a group of `expressions`. An empty one matches everything."""

    operation: Annotated[Literal["and", "or"], CaseInsensitive] = "and"
    expressions: list[Expression] = []  # noqa: RUF012
    property: str = "*"
    condition: Annotated[Condition, CaseInsensitive] = "equal"
    value: str | int | float | bool | None = None
    record_type: str | None = None
    entity_type: str | None = None

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        predicate_fields = self.model_fields_set & {"property", "condition", "value"}
        if self.expressions and predicate_fields:
            raise ValueError("give either a test or a group of expressions")
        if predicate_fields and self.value is None and not self.condition.startswith("has_"):
            raise ValueError(f"the condition {self.condition} needs a value")
        return self

    def get_value_text(self) -> str:
        return format_scalar(self.value)

    def is_match_all(self) -> bool:
        is_wildcard = self.property in ("*", "") and self.condition == "equal" and self.value in ("*", None)
        return is_wildcard and not (self.expressions or self.record_type or self.entity_type)

    def iter_predicates(self, depth: int = 0) -> Iterator[Expression]:
        if depth > MAX_DEPTH:
            raise UsageError(f"The query is nested more than {MAX_DEPTH} deep, which is the limit.")
        for part in self.expressions:
            yield from part.iter_predicates(depth + 1)
        if not (self.expressions or self.is_match_all()):
            yield self

    def iter_conjuncts(self) -> Iterator[Expression]:
        """Yield the subexpressions that must all be true."""
        if self.expressions and (self.operation == "and" or len(self.expressions) == 1):
            yield from (conjunct for part in self.expressions for conjunct in part.iter_conjuncts())
        elif not self.is_match_all():
            yield self


def parse_predicate(text: str) -> dict[str, str]:
    """Parse `text` of the form `property condition value`."""
    conditions = get_args(Condition)
    if not (match := re.fullmatch(rf"(?is)\s*(.+?)\s+({'|'.join(conditions)})(?:\s+(.*))?", text)):
        raise UsageError(f'Write a test as "city equal Leeds". The conditions are {", ".join(conditions)}.')
    return dict(zip(("property", "condition", "value"), match.groups(), strict=True))


def parse_export_time(value: str | datetime) -> datetime:
    """Parse `value` as ISO 8601 or as milliseconds since 1970."""
    if isinstance(value, str) and re.fullmatch(r"0|\d{9,14}", value):
        return EPOCH + timedelta(milliseconds=int(value))
    return parse_timestamp(value)


def normalize_type_name(name: str) -> str:
    """Return a key that is equal for `Person`, `person` and `person_entity`."""
    return normalize_property_name(name.casefold().removesuffix("_entity"))


def normalize_property_name(name: str) -> str:
    """Return a key that is equal for `legalName.givenName` and `legal_name.given_name`."""
    return re.sub(r"[\s_-]", "", name.casefold())


@dataclass(frozen=True)
class ExportRequest:
    type: str = "entity"
    since: datetime | None = None  # only rows changed after this time
    include_deletes: bool = False
    joins: bool = False
    where: Sequence[Expression] = ()  # all must hold
    search_type: str | None = None  # the other export type, when `where` applies to the members or their entity
    types: Sequence[Sequence[str]] = ()  # a row's type must be in each of these
    sources: Sequence[Sequence[str]] = ()  # likewise its source, or that of one of its records
    ids: Int64Array | None = None  # only these entities or records
    include: Mapping[str, Sequence[str]] = field(default_factory=dict)  # attributes by type; "" is any
    exclude: Mapping[str, Sequence[str]] = field(default_factory=dict)
    limit: int | None = None
    inclusive: bool = False  # the request used "at or after", so the next cursor must be later

    def __post_init__(self) -> None:
        if self.type not in ("entity", "record"):
            raise UsageError(f'There is no export type "{self.type}". Use entity or record.')
        if len(self.predicates) > MAX_PREDICATES:
            raise UsageError(f"The query has more than {MAX_PREDICATES} tests, which is the limit.")
        if self.joins and self.type != "entity":
            raise UsageError("Joins are the merges and splits of entities. Export entities, or drop joins.")
        allowed_properties = [self.time_property, *(["record_source"] if self.type == "record" else [])]
        has_value_filter = any(predicate.property.lower() not in allowed_properties for predicate in self.predicates)
        if self.includes_deleted_rows and (
            has_value_filter or self.search_type or (self.sources and self.type == "entity")
        ):
            raise UsageError(
                f"An export with deletions or joins can only test {' and '.join(allowed_properties)}: "
                "what is deleted has no other value to test."
            )

    @property
    def predicates(self) -> list[Expression]:
        return [predicate for part in self.where for predicate in part.iter_predicates()]

    @property
    def time_property(self) -> str:
        return f"{self.type}_last_updated"

    @property
    def includes_deleted_rows(self) -> bool:
        return self.include_deletes or self.joins
