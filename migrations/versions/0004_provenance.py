"""What steps' own code says of its documents' origins."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "stated_provenance",
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("database", sa.SmallInteger(), nullable=False),
        sa.Column("flow", sa.Text(), nullable=False),
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("stated", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("key", "database", "flow", "step"),
    )
    # Beyond the tables. The planner's samples would keep values where erasure cannot reach.
    op.execute("alter table stated_provenance alter stated set statistics 0")
