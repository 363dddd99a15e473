"""A plan and a run's end in the Producer API's model, 1.2. Without `labels` it is 1.1."""

from importlib.metadata import version
from typing import Any
from uuid import NAMESPACE_OID, UUID, uuid5

from goldhub.lineage.plan import SYSTEM_NAME, ColumnReference, Constant, Dataset, Expression, LineagePlan
from goldhub.lineage.runs import RunMessage

Json = dict[str, Any]


def render_plan(plan: LineagePlan) -> Json:
    elements = _PlanElements()
    reads = [
        {
            "id": f"op-{number}",
            "name": "Read",
            "inputSources": [dataset.uri],
            "output": [
                elements.add_input_attribute(ColumnReference(dataset, name), column_type)
                for name, column_type in columns.items()
            ],
            "extra": {"sourceType": _get_source_type(dataset)},
        }
        for number, (dataset, columns) in enumerate(plan.get_input_columns().items(), start=2)
    ]
    dependencies = [
        {"kind": dependency.kind, "attribute": elements.build_reference(dependency.field)}
        for dependency in plan.influences
    ]
    operation = {
        "id": "op-1",
        "name": plan.operation,
        "childIds": [read["id"] for read in reads],
        # Always given, even when empty: Spline would otherwise infer columns that the step never declared.
        "output": [elements.add_attribute(column.name, column.type, column.expression) for column in plan.columns],
        "params": plan.params | ({"influences": dependencies} if dependencies else {}),
    }
    write = {
        "id": "op-0",
        "name": "Write",
        "childIds": ["op-1"],
        "outputSource": plan.target.uri,
        "append": plan.append,
        "extra": {"destinationType": _get_source_type(plan.target)},
    }
    agent = {"name": SYSTEM_NAME, "version": version("goldhub")}
    return {
        "id": str(plan.id),
        "name": plan.name,
        "labels": {"operation": [plan.operation]},
        "operations": {"write": write, "reads": reads, "other": [operation]},
        "attributes": elements.attributes,
        "expressions": {"functions": elements.functions, "constants": elements.constants},
        "systemInfo": agent if plan.system == SYSTEM_NAME else {"name": plan.system, "version": ""},
        "agentInfo": agent,
        "extraInfo": {"appName": plan.name, "dataTypes": list(elements.types.values())},
    }


def render_event(plan_id: UUID, end_message: RunMessage) -> Json:
    assert end_message.outcome and end_message.ended
    counts = {
        "read": end_message.outcome.read,
        "written": end_message.outcome.written,
        "failed": end_message.outcome.failed,
    }
    extra = {"jobId": end_message.job_id, "runId": str(end_message.run_id), "state": end_message.outcome.state} | counts
    return {
        "planId": str(plan_id),
        "timestamp": end_message.ended,
        "durationNs": (end_message.ended - end_message.started) * 1_000_000,
        "labels": {"jobId": [end_message.job_id]} if end_message.job_id else {},
        "extra": {key: value for key, value in extra.items() if value is not None},
    } | ({"error": error_description} if (error_description := end_message.outcome.error_description) else {})


def render_run_end(message: RunMessage) -> list[tuple[Json, Json]]:
    """Return each plan of a run with its event. Nothing is sent to Spline for the start of a run."""
    return [(render_plan(plan), render_event(plan.id, message)) for plan in message.plans if message.outcome]


def _get_source_type(dataset: Dataset) -> str:
    return dataset.uri.partition(":")[0]


class _PlanElements:
    """Numbers attributes and expressions in traversal order, so that equal plans get equal ids."""

    def __init__(self) -> None:
        self.attributes: list[Json] = []
        self.functions: list[Json] = []
        self.constants: list[Json] = []
        self.types: dict[str, Json] = {}
        self._input_attribute_ids: dict[ColumnReference, str] = {}

    def add_input_attribute(self, field: ColumnReference, column_type: str | None) -> str:
        self._input_attribute_ids[field] = self.add_attribute(field.column, column_type)
        return self._input_attribute_ids[field]

    def add_attribute(self, name: str, column_type: str | None, expression: Expression | None = None) -> str:
        attribute: Json = {"id": f"attr-{len(self.attributes)}", "name": name}
        if column_type:
            # Spline's UI looks a type up by its id in the plan's `dataTypes`.
            attribute["dataType"] = type_id = str(uuid5(NAMESPACE_OID, column_type))
            self.types[column_type] = {"_typeHint": "dt.Simple", "id": type_id, "name": column_type, "nullable": True}
        if expression:
            attribute["childRefs"] = [self.build_reference(expression)]
        self.attributes.append(attribute)
        return attribute["id"]

    def build_reference(self, expression: Expression) -> Json:
        if isinstance(expression, ColumnReference):
            return {"__attrId": self._input_attribute_ids[expression]}
        node: Json
        if isinstance(expression, Constant):
            node, nodes = {"value": expression.value}, self.constants
        else:
            children = [self.build_reference(argument) for argument in expression.arguments]
            node, nodes = {"name": expression.name, "childRefs": children}, self.functions
        node["id"] = f"expr-{len(self.functions) + len(self.constants)}"
        nodes.append(node)
        return {"__exprId": node["id"]}
