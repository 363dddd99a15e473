"""Documents and their history. The bulk tables have no foreign keys, which would double a load's time."""

from datetime import datetime
from typing import Any

from sqlalchemy import Column, Index, SmallInteger, Table, text
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BYTEA, JSON_VALUE, TEXT, TEXT_ARRAY, TIMESTAMPTZ, define_column


class Revision(SQLModel, table=True):
    """One transaction that changed documents, entities or decisions."""

    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    at: datetime | None = define_column(TIMESTAMPTZ, unique=True)  # in commit order, unlike `id`
    user: str = define_column(TEXT)
    job_id: str | None = define_column(TEXT, index=True)
    flow: str | None = define_column(TEXT)
    step: str | None = define_column(TEXT)
    step_id: str | None = define_column(TEXT)


class StampRow(SQLModel, table=True):
    """A stored `Stamp`. Fields that queries filter on have columns; the rest are in `shared`."""

    __tablename__ = "stamp"
    __table_args__ = (Index("stamp_collections", "collections", postgresql_using="gin"),)

    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    revision: int = define_column(BIGINT, index=True)
    database: int = define_column(SmallInteger)
    collections: list[str] = define_column(TEXT_ARRAY)
    entity_type: str | None = define_column(TEXT, index=True)
    format: str = define_column(TEXT)
    source: str | None = define_column(TEXT)
    file: str | None = define_column(TEXT)
    parent: int | None = define_column(BIGINT, index=True)
    origin: int | None = define_column(BIGINT)
    permissions: dict[str, Any] = define_column(JSON_VALUE)
    shared: dict[str, Any] = define_column(JSON_VALUE)
    signature: str = define_column(TEXT)
    size: int = define_column(BIGINT)  # row count, for partitioning reads evenly
    weight: int = define_column(BIGINT)  # total size of the rows, in bytes


# One row per version, identified by (key, stamp). Erasure leaves the row with an empty URI and no values.
document = Table(
    "document",
    SQLModel.metadata,
    Column("key", BIGINT, nullable=False),
    Column("stamp", BIGINT, nullable=False),
    Column("retired_in", BIGINT),  # the revision that replaced or deleted it; null while it is live
    Column("parent_key", BIGINT),
    Column("line", BIGINT),
    Column("database", SmallInteger, nullable=False),
    Column("uri", TEXT, nullable=False),
    Column("record_id", TEXT),
    Column("file", TEXT),
    Column("content", TEXT),
    Column("body", BYTEA),
    Index("document_key", "key", "database", "retired_in", unique=True, postgresql_nulls_not_distinct=True),
    Index("document_stamp", "stamp"),
    Index("document_retired", "retired_in", postgresql_where=text("retired_in is not null")),
    Index("document_parent", "parent_key", postgresql_where=text("parent_key is not null")),
)


class Tombstone(SQLModel, table=True):
    """A keyed hash of an erased document's key. Later writes of that document are rejected."""

    hash: int = define_column(BIGINT, primary_key=True, sa_column_kwargs={"autoincrement": False})
    revision: int = define_column(BIGINT)


class Setting(SQLModel, table=True):
    """A hub-wide setting, such as the secret or the prune horizon."""

    name: str = define_column(TEXT, primary_key=True)
    value: str = define_column(TEXT)
