"""The word index."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "word_segment",
        sa.Column("id", sa.BigInteger(), nullable=False),
        sa.Column("shelf", sa.SmallInteger(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("versions", sa.LargeBinary(), nullable=False),
        sa.Column("fields", sa.JSON(), nullable=True),
        sa.Column("buckets", sa.Integer(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "word_bucket",
        sa.Column("segment", sa.BigInteger(), nullable=False),
        sa.Column("bucket", sa.Integer(), nullable=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["segment"], ["word_segment.id"], ondelete="CASCADE"),
    )
    op.create_index("word_bucket_number", "word_bucket", ["segment", "bucket"])
    # Beyond the tables: hashes do not compress, and a bucket should stay in its row.
    op.execute("alter table word_bucket alter entries set storage external, set (toast_tuple_target = 8160)")
    op.execute("alter table word_segment alter versions set storage external")
