"""User accounts, tokens and Digest nonces."""

from datetime import datetime

from sqlalchemy import Column, Table
from sqlalchemy.dialects.postgresql import INT8MULTIRANGE
from sqlmodel import SQLModel

from goldhub.store.tables import TEXT, TEXT_ARRAY, TIMESTAMPTZ, define_column


class Account(SQLModel, table=True):
    name: str = define_column(TEXT, primary_key=True)
    roles: list[str] = define_column(TEXT_ARRAY)
    password: str | None = define_column(TEXT, default=None)  # salted scrypt; null for a user with only tokens
    digest: str | None = define_column(TEXT, default=None)  # MD5(name:realm:password), which Digest needs


class Token(SQLModel, table=True):
    """A bearer token, or a session of the web page."""

    hash: str = define_column(TEXT, primary_key=True)
    account: str = define_column(TEXT, foreign_key="account.name", ondelete="CASCADE", index=True)
    expires: datetime | None = define_column(TIMESTAMPTZ, default=None)


# The counts used with each Digest nonce, to prevent replay.
nonce = Table(
    "nonce",
    SQLModel.metadata,
    Column("value", TEXT, primary_key=True),
    Column("counts", INT8MULTIRANGE, nullable=False),
    Column("used", TIMESTAMPTZ, nullable=False),
)
