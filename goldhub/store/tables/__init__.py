"""The hub's tables, one module for each topic. A test checks that the migrations match them."""

from typing import Any

from sqlalchemy import BigInteger, DateTime, LargeBinary, Text
from sqlalchemy.dialects.postgresql import ARRAY, JSON
from sqlmodel import Field

BIGINT, TEXT, BYTEA, TIMESTAMPTZ = BigInteger(), Text(), LargeBinary(), DateTime(timezone=True)
BIGINT_ARRAY, TEXT_ARRAY = ARRAY(BigInteger), ARRAY(Text)
JSON_VALUE = JSON(none_as_null=True)  # not jsonb, which reorders keys


def define_column(sql_type: Any, **options: Any) -> Any:
    """Return a SQLModel field with exactly `sql_type`."""
    return Field(sa_type=sql_type, **options)
