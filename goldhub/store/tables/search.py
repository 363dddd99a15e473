"""The word index, which can be rebuilt from the documents and entities."""

from sqlalchemy import Column, ForeignKey, Index, Integer, SmallInteger, Table
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BYTEA, JSON_VALUE

# An immutable index of some versions of one database's documents, or of entities.
word_segment = Table(
    "word_segment",
    SQLModel.metadata,
    Column("id", BIGINT, primary_key=True),
    Column("shelf", SmallInteger, nullable=False),
    Column("size", Integer, nullable=False),
    Column("versions", BYTEA, nullable=False),  # little-endian int64 pairs: key and stamp, or id and revision
    Column("fields", JSON_VALUE),
    Column("buckets", Integer, nullable=False),  # 0 once erasure has emptied the segment
)

word_bucket = Table(
    "word_bucket",
    SQLModel.metadata,
    Column("segment", BIGINT, ForeignKey("word_segment.id", ondelete="CASCADE"), nullable=False),
    Column("bucket", Integer, nullable=False),
    Column("entries", BYTEA, nullable=False),
    Index("word_bucket_number", "segment", "bucket"),
)
