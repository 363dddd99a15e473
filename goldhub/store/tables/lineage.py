"""Lineage tables: plans, their events, the hub's own runs, and each endpoint's delivery cursor."""

from datetime import datetime
from typing import Any
from uuid import UUID

from sqlalchemy import Index, Uuid, text
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, JSON_VALUE, TEXT, TEXT_ARRAY, TIMESTAMPTZ, define_column


class LineagePlan(SQLModel, table=True):
    __tablename__ = "lineage_plan"
    # Hash indexes, because a URI may be longer than a B-tree allows.
    __table_args__ = (Index("lineage_plan_target", "target", postgresql_using="hash"),)

    number: int | None = define_column(BIGINT, default=None, primary_key=True)
    id: UUID = define_column(Uuid, unique=True)
    discriminator: str | None = define_column(TEXT)
    name: str = define_column(TEXT)
    system: str = define_column(TEXT)
    operation: str = define_column(TEXT)
    target: str = define_column(TEXT)
    append: bool
    model: str = define_column(TEXT)  # a serialized lineage plan
    outline: dict[str, Any] = define_column(JSON_VALUE)  # its columns and their edges, ready for graph queries
    received: str | None = define_column(TEXT)  # as a Spline agent sent it


class LineageSource(SQLModel, table=True):
    __tablename__ = "lineage_source"
    __table_args__ = (Index("lineage_source_dataset", "dataset", postgresql_using="hash"),)

    plan: int = define_column(BIGINT, primary_key=True, foreign_key="lineage_plan.number")
    position: int = define_column(BIGINT, primary_key=True)
    dataset: str = define_column(TEXT)


class LineageEvent(SQLModel, table=True):
    """One execution of a plan. As in Spline, a plan has at most one in a millisecond."""

    __tablename__ = "lineage_event"

    plan: int = define_column(BIGINT, primary_key=True, foreign_key="lineage_plan.number")
    timestamp: int = define_column(BIGINT, primary_key=True)  # epoch milliseconds, at its end
    failed: bool
    replaces: bool  # overwrites what earlier runs of the same step wrote to the target
    run_id: UUID | None = define_column(Uuid, index=True)
    received: str | None = define_column(TEXT)  # in Spline's format; only for external events


class LineageRun(SQLModel, table=True):
    """A job, a step or a steward's action of this hub."""

    __tablename__ = "lineage_run"
    __table_args__ = (Index("lineage_run_open", "job_id", postgresql_where=text("ended is null")),)

    id: UUID = define_column(Uuid, primary_key=True)
    parent: UUID | None = define_column(Uuid)
    job_id: str | None = define_column(TEXT, index=True)
    name: str = define_column(TEXT)
    kind: str = define_column(TEXT)  # FLOW, STEP or ACTION
    started: int = define_column(BIGINT)  # epoch milliseconds
    ended: int | None = define_column(BIGINT, index=True)
    outcome: dict[str, Any] | None = define_column(JSON_VALUE)
    expected: list[str] | None = define_column(TEXT_ARRAY)  # while running: the plans to report if it crashes


class LineageMessage(SQLModel, table=True):
    """The outbox: each run's start and end, in commit order."""

    __tablename__ = "lineage_message"

    position: int | None = define_column(BIGINT, default=None, primary_key=True)
    run_id: UUID = define_column(Uuid, foreign_key="lineage_run.id", index=True)
    is_end: bool


class LineageEndpoint(SQLModel, table=True):
    __tablename__ = "lineage_endpoint"

    name: str = define_column(TEXT, primary_key=True)
    position: int = define_column(BIGINT)  # every message up to this one was accepted or rejected
    error: str | None = define_column(TEXT)
    failing_since: datetime | None = define_column(TIMESTAMPTZ)


class LineageRejection(SQLModel, table=True):
    __tablename__ = "lineage_refusal"

    endpoint: str = define_column(TEXT, primary_key=True)
    position: int = define_column(BIGINT, primary_key=True)
    error: str = define_column(TEXT)


class LineageExternalRun(SQLModel, table=True):
    """The state accumulated from the OpenLineage events of an external run."""

    __tablename__ = "lineage_heard"

    run_id: UUID = define_column(Uuid, primary_key=True)
    state: dict[str, Any] = define_column(JSON_VALUE)
