"""Jobs, their batches and failed items, and the state that each step persists between runs."""

from datetime import datetime
from typing import Any

from sqlalchemy import Index
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BYTEA, JSON_VALUE, TEXT, TIMESTAMPTZ, define_column


class Job(SQLModel, table=True):
    id: str = define_column(TEXT, primary_key=True)
    flow: str = define_column(TEXT, index=True)
    user: str = define_column(TEXT)
    status: str = define_column(TEXT, default="started")
    last_attempted_step: str = define_column(TEXT, default="0")
    last_completed_step: str = define_column(TEXT, default="0")
    started: datetime = define_column(TIMESTAMPTZ, index=True)
    ended: datetime | None = define_column(TIMESTAMPTZ, default=None)
    step_responses: dict[str, Any] = define_column(JSON_VALUE, default_factory=dict)
    steps: dict[str, Any] = define_column(JSON_VALUE, default_factory=dict)  # by step number, in batch document format
    hidden: bool = False  # disableJobOutput
    continuable: bool = False  # created by a REST call; later calls may append to it
    request: dict[str, Any] | None = define_column(JSON_VALUE, default=None)  # null if the job cannot be resumed
    attempt: int = define_column(BIGINT, default=1)  # incremented on each resume
    flow_run_id: str | None = define_column(TEXT, default=None)  # in Prefect
    flow_run_url: str | None = define_column(TEXT, default=None)


class Batch(SQLModel, table=True):
    __table_args__ = (Index("batch_job", "job_id", "step_number"),)

    id: str = define_column(TEXT, primary_key=True)
    job_id: str = define_column(TEXT, foreign_key="job.id")
    step_number: str = define_column(TEXT)
    position: int = define_column(BIGINT)  # of its first item in the step
    status: str = define_column(TEXT)
    keys: bytes = define_column(BYTEA)  # little-endian int64; not URIs, so erasure need not redact them
    started: datetime = define_column(TIMESTAMPTZ)
    ended: datetime = define_column(TIMESTAMPTZ)
    host: str = define_column(TEXT)
    revision: int | None = define_column(BIGINT)
    hidden: bool = False  # enableBatchOutput


class FailedItem(SQLModel, table=True):
    __tablename__ = "failed_item"
    __table_args__ = (Index("failed_item_job", "job_id", "step_number"),)

    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    job_id: str = define_column(TEXT, foreign_key="job.id")
    step_number: str = define_column(TEXT)
    batch_id: str | None = define_column(TEXT, default=None)  # with `key`, null when the whole step failed
    key: int | None = define_column(BIGINT, default=None)
    item: str = define_column(TEXT)
    kind: str = define_column(TEXT)
    message: str = define_column(TEXT)
    content: str | None = define_column(TEXT, default=None)
    stack: str | None = define_column(TEXT, default=None)


class StepState(SQLModel, table=True):
    """The incremental state of a step, so that its next run processes only changed inputs."""

    __tablename__ = "step_state"

    flow: str = define_column(TEXT, primary_key=True)
    step_id: str = define_column(TEXT, primary_key=True)
    definition: str = define_column(TEXT)  # a hash
    reads: dict[str, Any] = define_column(JSON_VALUE)  # the lookups that it read, and their versions
    watermark: datetime = define_column(TIMESTAMPTZ)
    retry: bytes = define_column(BYTEA)  # the keys of the items that failed
    notes: dict[str, Any] = define_column(JSON_VALUE)  # step-specific state; no record values
