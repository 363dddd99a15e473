"""Documents and their history."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "revision",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("job_id", sa.Text(), nullable=True),
        sa.Column("flow", sa.Text(), nullable=True),
        sa.Column("step", sa.Text(), nullable=True),
        sa.Column("step_id", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        sa.UniqueConstraint("at"),
    )
    op.create_index(op.f("ix_revision_job_id"), "revision", ["job_id"])
    op.create_table(
        "stamp",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("database", sa.SmallInteger(), nullable=False),
        sa.Column("collections", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("entity_type", sa.Text(), nullable=True),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("parent", sa.BigInteger(), nullable=True),
        sa.Column("origin", sa.BigInteger(), nullable=True),
        sa.Column("permissions", sa.JSON(), nullable=False),
        sa.Column("shared", sa.JSON(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("weight", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_stamp_entity_type"), "stamp", ["entity_type"])
    op.create_index(op.f("ix_stamp_parent"), "stamp", ["parent"])
    op.create_index(op.f("ix_stamp_revision"), "stamp", ["revision"])
    op.create_index("stamp_collections", "stamp", ["collections"], postgresql_using="gin")
    op.create_table(
        "document",
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("stamp", sa.BigInteger(), nullable=False),
        sa.Column("retired_in", sa.BigInteger(), nullable=True),
        sa.Column("parent_key", sa.BigInteger(), nullable=True),
        sa.Column("line", sa.BigInteger(), nullable=True),
        sa.Column("database", sa.SmallInteger(), nullable=False),
        sa.Column("uri", sa.Text(), nullable=False),
        sa.Column("record_id", sa.Text(), nullable=True),
        sa.Column("file", sa.Text(), nullable=True),
        sa.Column("content", sa.Text(), nullable=True),
        sa.Column("body", sa.LargeBinary(), nullable=True),
    )
    op.create_index(
        "document_key",
        "document",
        ["key", "database", "retired_in"],
        unique=True,
        postgresql_nulls_not_distinct=True,
    )
    op.create_index("document_parent", "document", ["parent_key"], postgresql_where=sa.text("parent_key is not null"))
    op.create_index("document_retired", "document", ["retired_in"], postgresql_where=sa.text("retired_in is not null"))
    op.create_index("document_stamp", "document", ["stamp"])
    op.create_table(
        "tombstone",
        sa.Column("hash", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("hash"),
    )
    op.create_table(
        "setting",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    # Beyond the tables. The planner's samples would keep values where erasure cannot reach.
    for name in ("uri", "record_id", "file", "content", "body"):
        op.execute(f"alter table document alter {name} set statistics 0")
    op.execute("insert into setting values ('secret', gen_random_uuid()::text || gen_random_uuid()::text)")
