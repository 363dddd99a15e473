"""The shared in-process DuckDB engine and SQL expression builders."""

from functools import cache
from typing import TYPE_CHECKING

from goldhub.common.timestamps import ZONED_DATE_PATTERN

if TYPE_CHECKING:
    import duckdb


@cache
def _get_engine() -> duckdb.DuckDBPyConnection:
    import duckdb

    # It must never download an extension, nor spill record values to disk, where erasure cannot reach.
    engine = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    engine.execute("set global TimeZone = 'UTC'")
    return engine


def connect_duckdb() -> duckdb.DuckDBPyConnection:
    """Return a connection for one thread. Connections are cheap, because all share one engine."""
    connection = _get_engine().cursor()
    connection.execute("set enable_progress_bar = false")
    return connection


def build_md5_sql(text_expression: str) -> str:
    """Return SQL for the first eight bytes of the MD5 of `text_expression`.

    `md5_number_upper` is equivalent but five times slower.
    """
    return f"(md5_number({text_expression}) & {2**64 - 1}::uhugeint)::ubigint"


def build_timestamp_sql(text_expression: str) -> str:
    """Return SQL that parses the ISO 8601 `text_expression` as a timestamp, or null. A date becomes midnight UTC."""
    no_year_pattern = r"^\s*\d{0,3}[^\d\s].*"  # DuckDB would read 13/02/24 as the year 13, and "epoch" as 1970
    return (
        rf"try_cast(regexp_replace({text_expression}, '{ZONED_DATE_PATTERN}|{no_year_pattern}', '\1') as timestamptz)"
    )
