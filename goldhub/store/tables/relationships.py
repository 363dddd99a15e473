"""The declarations of references, and household membership."""

from sqlalchemy import Boolean, Column, Index, Table, text
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BIGINT_ARRAY, TEXT

# Every reference ever declared. `entity.reference_properties` holds these ids.
reference_property = Table(
    "reference_property",
    SQLModel.metadata,
    Column("id", BIGINT, primary_key=True, autoincrement=False),
    Column("type", TEXT, nullable=False),
    Column("name", TEXT, nullable=False),
    Column("target_type", TEXT, nullable=False),
    Column("is_array", Boolean, nullable=False),
    Column("by_alias", Boolean, nullable=False),  # its targets are in `entity.aliases`; otherwise they are record keys
    Column("is_current", Boolean, nullable=False),
)

# One row per version of a person's membership.
household_member = Table(
    "household_member",
    SQLModel.metadata,
    Column("entity", BIGINT, nullable=False),
    Column("household", BIGINT, nullable=False),
    Column("revision", BIGINT, nullable=False),
    Column("retired_in", BIGINT),
    Column("type", TEXT, nullable=False),
    Column("addresses", BIGINT_ARRAY),  # hashes; null once retired, so that erasure need not rewrite past rows
    Index("household_member_entity", "entity"),
    Index("household_member_household", "household", postgresql_where=text("household <> entity")),
    Index("household_member_addresses", "addresses", postgresql_using="gin"),
)
