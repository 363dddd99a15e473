"""Tables for monitoring, queueing and resuming jobs."""

from datetime import datetime
from typing import Any

from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, JSON_VALUE, TEXT, TEXT_ARRAY, TIMESTAMPTZ, define_column


class Runner(SQLModel, table=True):
    """The process that runs a job. The row is deleted once both the job and its Prefect run have ended."""

    id: int | None = define_column(BIGINT, default=None, primary_key=True)  # queue order
    job_id: str = define_column(TEXT, foreign_key="job.id", ondelete="CASCADE", unique=True)
    claims: list[str] = define_column(TEXT_ARRAY)  # jobs that share a claim run serially
    host: str = define_column(TEXT)
    pid: int = define_column(BIGINT)
    seen: datetime = define_column(TIMESTAMPTZ)
    progress: dict[str, Any] | None = define_column(JSON_VALUE, default=None)
    cancel: bool = False


class Checkpoint(SQLModel, table=True):
    """The step definition, start time and lookups under which a step's committed batches were produced."""

    job_id: str = define_column(TEXT, foreign_key="job.id", ondelete="CASCADE", primary_key=True)
    step_number: str = define_column(TEXT, primary_key=True)
    definition: str = define_column(TEXT)
    began: datetime = define_column(TIMESTAMPTZ)
    reads: list[Any] = define_column(JSON_VALUE, default_factory=list)
