"""Lineage: plans, events, runs and their delivery."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "lineage_plan",
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("discriminator", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("system", sa.Text(), nullable=False),
        sa.Column("operation", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("append", sa.Boolean(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("outline", sa.JSON(), nullable=False),
        sa.Column("received", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("lineage_plan_target", "lineage_plan", ["target"], postgresql_using="hash")
    op.create_table(
        "lineage_source",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("dataset", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(["plan"], ["lineage_plan.number"]),
        sa.PrimaryKeyConstraint("plan", "position"),
    )
    op.create_index("lineage_source_dataset", "lineage_source", ["dataset"], postgresql_using="hash")
    op.create_table(
        "lineage_event",
        sa.Column("plan", sa.BigInteger(), nullable=False),
        sa.Column("timestamp", sa.BigInteger(), nullable=False),
        sa.Column("failed", sa.Boolean(), nullable=False),
        sa.Column("replaces", sa.Boolean(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=True),
        sa.Column("received", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["plan"], ["lineage_plan.number"]),
        sa.PrimaryKeyConstraint("plan", "timestamp"),
    )
    op.create_index(op.f("ix_lineage_event_run_id"), "lineage_event", ["run_id"])
    op.create_table(
        "lineage_run",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("parent", sa.Uuid(), nullable=True),
        sa.Column("job_id", sa.Text(), nullable=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=True),
        sa.Column("outcome", sa.JSON(), nullable=True),
        sa.Column("expected", sa.ARRAY(sa.Text()), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_lineage_run_ended"), "lineage_run", ["ended"])
    op.create_index(op.f("ix_lineage_run_job_id"), "lineage_run", ["job_id"])
    op.create_index("lineage_run_open", "lineage_run", ["job_id"], postgresql_where=sa.text("ended is null"))
    op.create_table(
        "lineage_message",
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("is_end", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(["run_id"], ["lineage_run.id"]),
        sa.PrimaryKeyConstraint("position"),
    )
    op.create_index(op.f("ix_lineage_message_run_id"), "lineage_message", ["run_id"])
    op.create_table(
        "lineage_endpoint",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.Column("failing_since", sa.DateTime(timezone=True), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "lineage_refusal",
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("error", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("endpoint", "position"),
    )
    op.create_table(
        "lineage_heard",
        sa.Column("run_id", sa.Uuid(), nullable=False),
        sa.Column("state", sa.JSON(), nullable=False),
        sa.PrimaryKeyConstraint("run_id"),
    )
