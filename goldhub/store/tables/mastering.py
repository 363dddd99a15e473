"""Entities, their members, decisions, notifications and matcher state."""

from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    PrimaryKeyConstraint,
    SmallInteger,
    Table,
    text,
)
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BIGINT_ARRAY, BYTEA, JSON_VALUE, TEXT, TIMESTAMPTZ, define_column


class Mastering(SQLModel, table=True):
    """The state of one entity type. Writers must hold that type's lock."""

    type: str = define_column(TEXT, primary_key=True)
    database: int = define_column(SmallInteger)
    # Matcher state, as of the last match step.
    match_step: dict[str, Any] = define_column(JSON_VALUE)
    definition: str = define_column(TEXT, default="")  # changes whenever the matching configuration changes
    # training time, record count and configuration
    training: dict[str, Any] | None = define_column(JSON_VALUE, default=None)
    indexed_at: datetime = define_column(TIMESTAMPTZ)  # records written later are not in `match_bucket`
    bucket_bits: int = define_column(SmallInteger, default=0)
    indexed: int = define_column(BIGINT, default=0)  # entries when the index was last built
    appended: int = define_column(BIGINT, default=0)  # entries appended since that build
    # Entity state, as of the last merge.
    merged_definition: str = define_column(TEXT, default="")
    merged_at: datetime = define_column(TIMESTAMPTZ)  # they reflect every record written up to this time
    merge_rules: str | None = define_column(TEXT, default=None)
    version: int = define_column(BIGINT, default=0)  # incremented on every change, for optimistic locking
    records: int = define_column(BIGINT, default=0)
    entities: int = define_column(BIGINT, default=0)


class MergeRules(SQLModel, table=True):
    """Every merge definition ever used, so that an old golden value can still be explained."""

    __tablename__ = "merge_rules"

    id: str = define_column(TEXT, primary_key=True)  # a hash
    options: dict[str, Any] = define_column(JSON_VALUE)
    collections: dict[str, Any] = define_column(JSON_VALUE)  # by event: [add, remove]
    info: dict[str, Any] = define_column(JSON_VALUE)  # the entity's title and version
    entity: dict[str, Any] | None = define_column(JSON_VALUE)  # its model
    permissions: dict[str, Any] = define_column(JSON_VALUE)
    format: str = define_column(TEXT)


# An entity type's trained `model`, in parts, and the `previous` one, which a rollback restores.
mastering_blob = Table(
    "mastering_blob",
    SQLModel.metadata,
    Column("type", TEXT, primary_key=True),
    Column("name", TEXT, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", BYTEA, nullable=False),
)

# Blocking keys, packed: a row for each key would cost more than the rest of a load together.
match_bucket = Table(
    "match_bucket",
    SQLModel.metadata,
    Column("type", TEXT, nullable=False),
    Column("bucket", BIGINT, nullable=False),
    Column("entries", BYTEA, nullable=False),
    Index("match_bucket_number", "bucket", "type"),
)

# One row per version. A deleted or merged entity keeps a live row with no members.
entity = Table(
    "entity",
    SQLModel.metadata,
    Column("id", BIGINT, nullable=False),
    Column("revision", BIGINT, nullable=False),
    Column("retired_in", BIGINT),
    Column("born", BIGINT, nullable=False),  # the revision that created the entity
    Column("component", BIGINT),  # null when it is linked to no other entity
    Column("merged_into", BIGINT),
    Column("split_from", BIGINT),
    Column("archived", Boolean),  # an unmerge ended this version, and its merged document stays visible
    Column("audit", TEXT),  # merge or rollback, when this version shows as an audit document
    Column("type", TEXT, nullable=False),
    Column("rules", TEXT),
    Column("keys", BIGINT_ARRAY, nullable=False),  # with `stamps`, the exact versions of its records
    Column("stamps", BIGINT_ARRAY, nullable=False),
    Column("golden", TEXT),
    # Parallel arrays, with an entry per referenced record: the id in `reference_property`, and its key or an alias.
    Column("reference_properties", BIGINT_ARRAY),
    Column("reference_targets", BIGINT_ARRAY),
    Column("aliases", BIGINT_ARRAY),  # hashes of its records' values of the properties that references join on
    Index("entity_id", "id", "retired_in", unique=True, postgresql_nulls_not_distinct=True),
    Index("entity_revision", "revision"),
    Index("entity_component", "component", postgresql_where=text("component is not null")),
    Index(
        "entity_reference_targets",
        "reference_targets",
        postgresql_using="gin",
        postgresql_where=text("reference_targets is not null"),
    ),
    Index(
        "entity_aliases",
        "aliases",
        postgresql_using="gin",
        postgresql_where=text("aliases is not null"),
        postgresql_with={"fastupdate": "off"},  # it is probed once per reference, and each probe scans a pending list
    ),
    Index("entity_archived", "id", postgresql_where=text("archived")),
    Index("entity_merged_into", "merged_into", postgresql_where=text("merged_into is not null")),
)

# The current entity of each record. The primary key guarantees that it has only one.
member = Table(
    "member",
    SQLModel.metadata,
    Column("key", BIGINT, nullable=False),
    Column("entity", BIGINT, nullable=False),
    Column("merged", Boolean, nullable=False),  # its entity has other members
    Column("selected", Boolean, nullable=False),  # ever selected by a match step's query, not only a candidate
    Column("type", TEXT, nullable=False),
    Column("source", TEXT),
    Column("record_id", TEXT, nullable=False),
    PrimaryKeyConstraint("key", "type"),
    Index("member_unselected", "key", postgresql_where=text("not selected")),
)

# A possible match between two entities, with their closest records. `left_entity` is the smaller id.
notification = Table(
    "notification",
    SQLModel.metadata,
    Column("id", BIGINT, primary_key=True, autoincrement=False),
    Column("revision", BIGINT, nullable=False),
    Column("left_entity", BIGINT, nullable=False, index=True),
    Column("right_entity", BIGINT, nullable=False, index=True),
    Column("left_key", BIGINT, nullable=False),
    Column("right_key", BIGINT, nullable=False),
    Column("score", Double, nullable=False),
    Column("type", TEXT, nullable=False),
    Column("label", TEXT, nullable=False),
    Column("action", TEXT, nullable=False),  # notify or custom
    Column("status", TEXT, nullable=False, server_default="unread"),  # or read, or dismissed
)


class Decision(SQLModel, table=True):
    """A steward's decision. Of two conflicting decisions, the newer applies."""

    __table_args__ = (Index("decision_keys", "keys", postgresql_using="gin"),)

    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    type: str = define_column(TEXT)
    kind: str = define_column(TEXT)  # together, apart or pin; allow and unpin only record that a decision was lifted
    keys: list[int] = define_column(BIGINT_ARRAY)
    parts: list[int] = define_column(BIGINT_ARRAY, default_factory=list)  # apart: each key's side
    path: str | None = define_column(TEXT, default=None)  # pin
    value: str | None = define_column(TEXT, default=None)  # JSON. pin: the value; audit: whether it was merged
    lasting: bool = True  # if false, the next match step lifts it
    revision: int = define_column(BIGINT)
    # no longer binding; the decisions it overrode stay overridden
    lifted_in: int | None = define_column(BIGINT, default=None)
    undone_in: int | None = define_column(BIGINT, default=None)  # as if never made
