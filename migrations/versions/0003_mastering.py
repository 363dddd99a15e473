"""Entities, the match index and people's decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "mastering",
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("database", sa.SmallInteger(), nullable=False),
        sa.Column("match_step", sa.JSON(), nullable=False),
        sa.Column("definition", sa.Text(), nullable=False),
        sa.Column("training", sa.JSON(), nullable=True),
        sa.Column("indexed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("bucket_bits", sa.SmallInteger(), nullable=False),
        sa.Column("indexed", sa.BigInteger(), nullable=False),
        sa.Column("appended", sa.BigInteger(), nullable=False),
        sa.Column("merged_definition", sa.Text(), nullable=False),
        sa.Column("merged_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("merge_rules", sa.Text(), nullable=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("records", sa.BigInteger(), nullable=False),
        sa.Column("entities", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("type"),
    )
    op.create_table(
        "merge_rules",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("collections", sa.JSON(), nullable=False),
        sa.Column("info", sa.JSON(), nullable=False),
        sa.Column("entity", sa.JSON(), nullable=True),
        sa.Column("permissions", sa.JSON(), nullable=False),
        sa.Column("format", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "mastering_blob",
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("part", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("type", "name", "part"),
    )
    op.create_table(
        "match_bucket",
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("bucket", sa.BigInteger(), nullable=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
    )
    op.create_index("match_bucket_number", "match_bucket", ["bucket", "type"])
    op.create_table(
        "entity",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("retired_in", sa.BigInteger(), nullable=True),
        sa.Column("born", sa.BigInteger(), nullable=False),
        sa.Column("component", sa.BigInteger(), nullable=True),
        sa.Column("merged_into", sa.BigInteger(), nullable=True),
        sa.Column("split_from", sa.BigInteger(), nullable=True),
        sa.Column("archived", sa.Boolean(), nullable=True),
        sa.Column("audit", sa.Text(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("rules", sa.Text(), nullable=True),
        sa.Column("keys", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("stamps", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("golden", sa.Text(), nullable=True),
    )
    op.create_index("entity_archived", "entity", ["id"], postgresql_where=sa.text("archived"))
    op.create_index("entity_component", "entity", ["component"], postgresql_where=sa.text("component is not null"))
    op.create_index("entity_id", "entity", ["id", "retired_in"], unique=True, postgresql_nulls_not_distinct=True)
    op.create_index(
        "entity_merged_into", "entity", ["merged_into"], postgresql_where=sa.text("merged_into is not null")
    )
    op.create_index("entity_revision", "entity", ["revision"])
    op.create_table(
        "member",
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("entity", sa.BigInteger(), nullable=False),
        sa.Column("merged", sa.Boolean(), nullable=False),
        sa.Column("selected", sa.Boolean(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=True),
        sa.Column("record_id", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", "type"),
    )
    op.create_index("member_unselected", "member", ["key"], postgresql_where=sa.text("not selected"))
    op.create_table(
        "notification",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("left_entity", sa.BigInteger(), nullable=False),
        sa.Column("right_entity", sa.BigInteger(), nullable=False),
        sa.Column("left_key", sa.BigInteger(), nullable=False),
        sa.Column("right_key", sa.BigInteger(), nullable=False),
        sa.Column("score", sa.Double(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), server_default="unread", nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_notification_left_entity"), "notification", ["left_entity"])
    op.create_index(op.f("ix_notification_right_entity"), "notification", ["right_entity"])
    op.create_table(
        "decision",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("keys", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("parts", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("value", sa.Text(), nullable=True),
        sa.Column("lasting", sa.Boolean(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("lifted_in", sa.BigInteger(), nullable=True),
        sa.Column("undone_in", sa.BigInteger(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("decision_keys", "decision", ["keys"], postgresql_using="gin")
    # Beyond the tables. The planner's samples would keep values where erasure cannot reach.
    for table, name in (
        ("entity", "golden"),
        ("entity", "keys"),
        ("entity", "stamps"),
        ("member", "record_id"),
        ("decision", "value"),
        ("match_bucket", "entries"),
        ("mastering_blob", "data"),
    ):
        op.execute(f"alter table {table} alter {name} set statistics 0")
    # Hashes do not compress.
    op.execute("alter table match_bucket alter entries set storage external, set (toast_tuple_target = 8160)")
    op.execute("alter table mastering_blob alter data set storage external")
    op.execute(
        """
        create function public_id(prefix text, number bigint) returns text
        language sql immutable parallel safe return prefix || lpad(to_hex(number), 16, '0');

        create view crosswalk as
        select source, record_id as id, public_id('e', entity) as entity_id, type as entity_type from member;

        create view review_queue as
        select public_id('n', id) as notification_id, type as entity_type,
               public_id('e', left_entity) as left_entity_id, public_id('e', right_entity) as right_entity_id,
               score, label, status
        from notification where action = 'notify' and status <> 'dismissed'
        """
    )
