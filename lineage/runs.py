"""Records the hub's own runs. Nothing is rendered here, so lineage is cheap when no endpoint is configured.

Each function locks the outbox until its transaction commits, so call it last.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Literal
from uuid import UUID, uuid4

from pydantic import TypeAdapter

from goldhub.lineage.plan import LineagePlan
from goldhub.store import lineage as stored
from goldhub.store import lineage_outbox as outbox
from goldhub.store.database import Transaction

RunState = Literal["COMPLETE", "FAIL", "ABORT"]


@dataclass(frozen=True)
class QualityAssertion:
    """A threshold on the completeness or validity of one column in one source, and the measured ratio."""

    measure: str
    column: str
    source: str
    minimum: float
    actual: float

    @property
    def is_met(self) -> bool:
        return self.actual >= self.minimum


@dataclass(frozen=True)
class InputQuality:
    """The quality of the new and changed records that a step read."""

    row_count: int
    null_counts: dict[str, int]  # by column
    invalid_counts: dict[str, int]  # by column, for the columns that have validation rules
    assertions: tuple[QualityAssertion, ...] = ()


@dataclass(frozen=True)
class RunOutcome:
    state: RunState = "COMPLETE"
    error: str | None = None  # the error class only: a message may contain record values
    read: int | None = None
    written: int | None = None
    failed: int = 0
    replaces: bool = False  # this run's output supersedes that of the step's earlier runs
    quality: InputQuality | None = None

    @property
    def error_description(self) -> str | None:
        return None if self.state == "COMPLETE" else self.error or _DEFAULT_ERROR_BY_STATE[self.state]


@cache
def _get_outcome_adapter() -> TypeAdapter[RunOutcome]:
    return TypeAdapter(RunOutcome)


_DEFAULT_ERROR_BY_STATE = {"FAIL": "Failed", "ABORT": "Canceled"}


@dataclass(frozen=True)
class RunMessage:
    """The start or the end of a run."""

    run_id: UUID
    name: str
    run_type: str
    job_id: str | None
    started: int
    ended: int | None = None
    outcome: RunOutcome | None = None  # None at the start
    parent: tuple[UUID, str] | None = None
    plans: Sequence[LineagePlan] = ()
    written_types: Mapping[tuple[str, str], str] = field(default_factory=dict)  # by (dataset key, column name)

    @classmethod
    def from_row(cls, row: dict[str, Any]) -> RunMessage:
        """Build a message from an outbox row, or from the row of a run that has ended."""
        outcome = _get_outcome_adapter().validate_python(row["outcome"]) if row.get("is_end", True) else None
        parent = (row["parent"], row["parent_name"]) if row.get("parent_name") else None
        plans = [LineagePlan.from_json(text) for text in row.get("plans", ())]
        run_fields = (row[key] for key in ("id", "name", "kind", "job_id", "started", "ended"))
        return cls(*run_fields, outcome=outcome, parent=parent, plans=plans)  # type: ignore[misc]


def load_message(transaction: Transaction, row: stored.Row) -> RunMessage:
    """Return the message of an outbox row, with the column types that the writers of its datasets declared."""
    message = RunMessage.from_row(row)
    datasets = {dataset.key for plan in message.plans for dataset in (plan.target, *plan.get_input_columns())}
    return (
        replace(message, written_types=stored.get_written_column_types(transaction, datasets)) if datasets else message
    )


def start_job(transaction: Transaction, job_id: str, flow: str) -> None:
    """Start the run of a job. A resumed job starts a new run."""
    end_job(transaction, job_id, RunOutcome("FAIL", "Interrupted"))
    _start_run(transaction, flow, "FLOW", job_id)


def end_job(transaction: Transaction, job_id: str, outcome: RunOutcome) -> None:
    """End the job's open runs, including steps that did not end themselves, with the plans that they started with."""
    for run in outbox.list_open_runs(transaction, job_id):
        unfinished = run["kind"] != "FLOW" and outcome.state == "COMPLETE"
        plans = [LineagePlan.from_json(text) for text in run["expected"]]
        end_step(transaction, run["id"], plans, RunOutcome("FAIL") if unfinished else outcome)


def start_step(transaction: Transaction, job_id: str, name: str, plans: Sequence[LineagePlan]) -> UUID:
    flow_run_ids = [run["id"] for run in outbox.list_open_runs(transaction, job_id) if run["kind"] == "FLOW"]
    return _start_run(transaction, name, "STEP", job_id, flow_run_ids[0] if flow_run_ids else None, plans)


def end_step(transaction: Transaction, run_id: UUID, plans: Sequence[LineagePlan], outcome: RunOutcome) -> None:
    """End the run `run_id` and store its `plans`. A later call for the same run changes nothing."""
    if (ended := outbox.end_run(transaction, run_id, asdict(outcome))) is not None:
        for plan in plans:
            plan_number = save_plan(transaction, plan)["number"]
            failed = outcome.state != "COMPLETE"
            stored.add_event(transaction, plan_number, ended, failed=failed, replaces=outcome.replaces, run_id=run_id)


def record_action(
    transaction: Transaction, plans: Sequence[LineagePlan], outcome: RunOutcome, job_id: str | None = None
) -> None:
    """Record the start and end of an instantaneous run, such as a steward's merge."""
    end_step(transaction, _start_run(transaction, plans[0].name, "ACTION", job_id), plans, outcome)


def get_job_messages(transaction: Transaction, job_id: str) -> list[RunMessage]:
    return [load_message(transaction, row) for row in outbox.list_job_messages(transaction, job_id)]


def save_plan(
    transaction: Transaction,
    plan: LineagePlan,
    plan_id: UUID | None = None,
    discriminator: str | None = None,
    received: str | None = None,
) -> stored.Row:
    """Store `plan` unless its id exists, and return the stored plan's number and discriminator."""
    plan_id = plan_id or plan.id
    while not (plan_row := stored.find_plan(transaction, plan_id)):
        outline = plan.build_outline()
        stored.add_plan(
            transaction,
            outline,
            id=plan_id,
            discriminator=discriminator,
            name=plan.name,
            system=plan.system,
            operation=plan.operation,
            sources=list(outline["reads"]),
            target=plan.target.key,
            append=plan.append,
            model=plan.to_json(),
            received=received,
        )
    return plan_row


def _start_run(
    transaction: Transaction,
    name: str,
    run_type: str,
    job_id: str | None,
    parent: UUID | None = None,
    plans: Sequence[LineagePlan] = (),
) -> UUID:
    run_id = uuid4()  # not derived from the job's id, which another hub may use too
    outbox.start_run(
        transaction,
        id=run_id,
        parent=parent,
        job_id=job_id,
        name=name,
        kind=run_type,
        started=outbox.reserve_timestamp(transaction),
        expected=[plan.to_json() for plan in plans],
    )
    return run_id
