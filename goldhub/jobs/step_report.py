"""What a step run reports to its job document and to lineage."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from goldhub.common.job_status import StepStatus
from goldhub.common.timestamps import format_timestamp
from goldhub.jobs.outcome import StepTotals
from goldhub.lineage.plan import Dataset
from goldhub.lineage.runs import InputQuality
from goldhub.model.document import Document
from goldhub.model.entity import LeafProperty
from goldhub.model.step import Step


@dataclass
class LineageFacts:
    """What a step read and wrote, where its options do not say. Holds no record values."""

    input_columns: dict[Dataset, dict[str, None]] = field(default_factory=dict)  # each value is an ordered set
    target_collections: set[str] = field(default_factory=set)
    entity_type: str | None = None  # None: the step's targetEntityType
    match_columns: Sequence[str] = ()
    exported_leaves: Mapping[str, Sequence[LeafProperty]] = field(default_factory=dict)  # by entity type
    exported_column_names: Mapping[str, str] = field(default_factory=dict)  # by property path
    input_quality: InputQuality | None = None
    written_count: int | None = None  # None: the number of new and changed documents
    is_snapshot: bool = False  # the input replaces everything that the step loaded before


@dataclass
class StepReport:
    """Only `output` may hold record values: the other fields are stored where erasure does not reach."""

    status: StepStatus = StepStatus.RUNNING
    error_type: str | None = None  # the class name of the exception that failed the step
    totals: StepTotals = field(default_factory=StepTotals)
    expected_item_count: int | None = None  # for progress reporting; None if unknown
    messages: list[str] = field(default_factory=list)  # for the user
    summary: dict[str, Any] = field(default_factory=dict)  # JSON for the job document; no step reads it
    output: dict[str, Document] = field(default_factory=dict)  # by URI, under fullOutput
    lineage: LineageFacts = field(default_factory=LineageFacts)

    def build_response(self, step: Step, start_time: str) -> dict[str, Any]:
        """Return the report as a step response of Data Hub's job document."""
        totals = self.totals
        return {
            "flowName": step.flow_name,
            "stepName": step.name,
            "stepDefinitionName": step.definition_name,
            "stepDefinitionType": step.type,
            "targetEntityType": step.options.get("targetEntityType") or step.options.get("targetEntity"),
            "targetDatabase": step.options.get("targetDatabase") or step.target_database.label,
            "stepOutput": None,
            "fullOutput": None,
            "status": self.status.format_for_step(step.number),
            "success": self.status is StepStatus.COMPLETED,
            "totalEvents": totals.item_count,
            "successfulEvents": totals.succeeded_count,
            "failedEvents": totals.failed_count,
            "successfulBatches": totals.batch_count - totals.failed_batch_count,
            "failedBatches": totals.failed_batch_count,
            "stepStartTime": start_time,
            "stepEndTime": format_timestamp(datetime.now(UTC)),
            "summary": {"documents": asdict(totals.write_counts)} | self.summary,
            "messages": self.messages,
        }
