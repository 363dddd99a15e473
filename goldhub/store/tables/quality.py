"""The data quality of each load."""

from datetime import datetime
from typing import Any

from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, JSON_VALUE, TEXT, TIMESTAMPTZ, define_column


class LoadQuality(SQLModel, table=True):
    """The new and changed records that one merge step mastered. It holds no record values."""

    __tablename__ = "load_quality"

    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    type: str = define_column(TEXT)
    job_id: str = define_column(TEXT)
    measured_at: datetime = define_column(TIMESTAMPTZ)
    record_count: int = define_column(BIGINT)  # this and `entity_count` are the type's totals after the load
    entity_count: int = define_column(BIGINT)
    counts: list[dict[str, Any]] = define_column(JSON_VALUE)  # `source`, `property` and the fields of PropertyCounts
