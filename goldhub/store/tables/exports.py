"""Data stored in parts: the content of large documents, and stored exports."""

from datetime import datetime
from typing import Any

from sqlalchemy import Column, Integer, Table
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, BYTEA, JSON_VALUE, TEXT, TIMESTAMPTZ, define_column

# The row of a large document holds its content's SHA-256 as its body.
document_part = Table(
    "document_part",
    SQLModel.metadata,
    Column("key", BIGINT, primary_key=True),
    Column("digest", BYTEA, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", BYTEA, nullable=False),
)


class Export(SQLModel, table=True):
    """An export whose file is stored in the hub for download, so that erasure can delete it."""

    id: str = define_column(TEXT, primary_key=True)  # also the job id
    user: str = define_column(TEXT)
    status: str = define_column(TEXT, default="queued")
    type: str = define_column(TEXT)
    file_name: str = define_column(TEXT)
    extension: str = define_column(TEXT)
    criteria: dict[str, Any] = define_column(JSON_VALUE)  # as requested; can contain record values
    info: dict[str, str] = define_column(JSON_VALUE, default_factory=dict)
    size: int = define_column(BIGINT, default=0)
    started: datetime = define_column(TIMESTAMPTZ, index=True)
    ended: datetime | None = define_column(TIMESTAMPTZ, default=None)
    expired: bool = False


export_part = Table(
    "export_part",
    SQLModel.metadata,
    Column("export_id", TEXT, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("data", BYTEA, nullable=False),
)
