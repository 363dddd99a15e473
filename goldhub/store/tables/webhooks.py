"""The receivers of entity events."""

from datetime import datetime

from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, TEXT, TIMESTAMPTZ, define_column


class Webhook(SQLModel, table=True):
    id: int | None = define_column(BIGINT, default=None, primary_key=True)
    url: str = define_column(TEXT, unique=True)
    secret: str = define_column(TEXT)
    cursor: str = define_column(TEXT)  # of the change feed, after the last acknowledged event
    error: str | None = define_column(TEXT, default=None)
    failing_since: datetime | None = define_column(TIMESTAMPTZ, default=None)
    retry_at: datetime | None = define_column(TIMESTAMPTZ, default=None)
