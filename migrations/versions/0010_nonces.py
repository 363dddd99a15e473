"""The Digest requests that have been seen."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "nonce",
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("counts", postgresql.INT8MULTIRANGE(), nullable=False),
        sa.Column("used", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("value"),
    )
