"""The one part of provenance that cannot be derived from documents and jobs."""

from sqlalchemy import Column, SmallInteger, Table
from sqlmodel import SQLModel

from goldhub.store.tables import BIGINT, TEXT

# The provenance that a step's code last declared for a document, as JSON: its origins, or false.
stated_provenance = Table(
    "stated_provenance",
    SQLModel.metadata,
    Column("key", BIGINT, primary_key=True),
    Column("database", SmallInteger, primary_key=True),
    Column("flow", TEXT, primary_key=True),
    Column("step", TEXT, primary_key=True),
    Column("stated", TEXT, nullable=False),
)
