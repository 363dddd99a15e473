"""The Producer API's model, 1.1 and 1.2, as agents really send it."""

from collections import Counter
from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any
from uuid import UUID

from pydantic import Field, StrictBool, StrictInt, model_validator

from goldhub.common.errors import InputError
from goldhub.lineage.validation import LenientModel, NulFreeString

JsonObject = dict[str, Any]


class Reference(LenientModel):
    attribute: str | None = Field(None, alias="__attrId")
    expression: str | None = Field(None, alias="__exprId")

    @model_validator(mode="after")
    def _check_single_key(self) -> Reference:
        if (self.attribute is None) == (self.expression is None):
            raise ValueError("a reference has either __attrId or __exprId")
        return self


class Operation(LenientModel):
    id: str
    name: NulFreeString | None = None
    child_ids: list[str] = Field(default_factory=list)
    output: list[str] | None = None
    params: JsonObject = Field(default_factory=dict)
    extra: JsonObject = Field(default_factory=dict)


class ReadOperation(Operation):
    input_sources: list[NulFreeString]


class WriteOperation(Operation):
    output_source: NulFreeString
    append: StrictBool
    child_ids: list[str]


class Operations(LenientModel):
    write: WriteOperation
    reads: list[ReadOperation] = Field(default_factory=list)
    other: list[Operation] = Field(default_factory=list)


class Node(LenientModel):
    """An attribute or a function."""

    id: str
    name: str
    child_refs: list[Reference] = Field(default_factory=list)
    extra: JsonObject = Field(default_factory=dict)


class Literal(LenientModel):
    id: str
    value: Any = None


class Expressions(LenientModel):
    functions: list[Node] = Field(default_factory=list)
    constants: list[Literal] = Field(default_factory=list)


class NameAndVersion(LenientModel):
    name: NulFreeString
    version: str


class ExecutionEvent(LenientModel):
    plan_id: UUID
    timestamp: Annotated[StrictInt, Field(ge=0, lt=2**53)]
    duration_ns: StrictInt | None = None
    discriminator: NulFreeString | None = None
    labels: dict[str, list[str]] = Field(default_factory=dict)
    error: Any = None
    extra: JsonObject = Field(default_factory=dict)


class ExecutionPlan(LenientModel):
    id: UUID | None = None
    name: NulFreeString | None = None
    discriminator: NulFreeString | None = None
    labels: dict[str, list[str]] = Field(default_factory=dict)
    operations: Operations
    attributes: list[Node] = Field(default_factory=list)
    expressions: Expressions = Field(default_factory=Expressions)
    system_info: NameAndVersion
    agent_info: NameAndVersion | None = None
    extra_info: JsonObject = Field(default_factory=dict)

    def get_written_attributes(self) -> list[str]:
        """Return the attribute ids of the write's schema.

        Raises InputError for a plan that Spline would reject as inconsistent.
        """
        operations = [self.operations.write, *self.operations.reads, *self.operations.other]
        _check_unique("operation", (operation.id for operation in operations))
        _check_unique("attribute", (attribute.id for attribute in self.attributes))
        expressions: list[Node | Literal] = [*self.expressions.functions, *self.expressions.constants]
        _check_unique("expression", (expression.id for expression in expressions))
        operations_by_id = {operation.id: operation for operation in operations}
        try:
            order = list(TopologicalSorter({op.id: op.child_ids for op in operations}).static_order())
        except CycleError:
            raise InputError("Inconsistent entity: the operations' childIds form a cycle") from None
        origins: dict[str, str | None] = {}  # for each operation, the one whose schema it outputs
        for operation_id in order:
            if operation_id not in operations_by_id:
                raise InputError(f"Inconsistent entity: childIds names #{operation_id}, which is no operation")
            operation = operations_by_id[operation_id]
            inherited = {origins[child_id] for child_id in operation.child_ids}
            if operation.output is not None:
                matching_origins = (
                    origin_id
                    for origin_id in inherited
                    if origin_id is not None and operations_by_id[origin_id].output == operation.output
                )
                origins[operation_id] = min(matching_origins, default=operation_id)
            elif len(inherited) > 1:
                raise InputError(
                    f"Inconsistent entity: Cannot infer schema for operation #{operation_id}: "
                    "the input schema is ambiguous"
                )
            else:
                origins[operation_id] = next(iter(inherited), None)
        origin = origins[self.operations.write.id]
        return [] if origin is None else operations_by_id[origin].output or []


def _check_unique(entity_name: str, ids: Iterable[str]) -> None:
    if duplicates := [name for name, count in Counter(ids).items() if count > 1]:
        raise InputError(f"Inconsistent entity: duplicate {entity_name} ids: {', '.join(duplicates[:10])}")
