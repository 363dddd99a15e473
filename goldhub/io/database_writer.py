"""Synchronization of a table in an external database with a stream of rows."""

import datetime as dt
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations
from sqlalchemy.dialects import mysql

from goldhub.common.errors import Conflict, ServiceError, UsageError
from goldhub.io.database_connection import MYSQL_DIALECTS, open_connection
from goldhub.io.database_reader import split_table_name
from goldhub.io.output_types import to_flat_text
from goldhub.io.row_batches import iter_slices

_BATCH_ROWS = 10_000
_KEY_LENGTH = 64
_TYPE_FAMILIES = (sa.Boolean | mysql.TINYINT, sa.Integer, sa.Float, sa.Numeric, sa.DateTime, sa.Date, sa.String)

Row = tuple[Any, ...]


@dataclass
class SyncCounts:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0


def sync_table(url: str, table_name: str, owner: str, tables: Iterable[pa.Table]) -> SyncCounts:
    """Make the table hold exactly the rows of `tables`, whose first column is the key, in one transaction.

    Only rows that differ are written. A new table is marked with `owner`, and any other table raises Conflict.
    """
    remaining_tables = iter(tables)
    first_table, counts = next(remaining_tables), SyncCounts()
    with open_connection(url, f"The table {table_name}", read_only=False, error_type=ServiceError) as connection:
        table = _define_table(connection, table_name, owner, first_table.schema)
        _prepare_table(connection, table, owner)
        key = table.c[0]
        with connection.execute(sa.select(table), execution_options={"yield_per": _BATCH_ROWS}) as stored_rows:
            stored_hashes = {row[0]: hash(tuple(row)) for row in stored_rows}
        for rows in _iter_row_batches(chain([first_table], remaining_tables), connection.dialect.name):
            new_rows = [row for row in rows if row[0] not in stored_hashes]
            changed_rows = [row for row in rows if row[0] in stored_hashes and stored_hashes.pop(row[0]) != hash(row)]
            _insert_rows(connection, table, new_rows)
            if changed_rows:
                names = ["row_key", *table.c.keys()[1:]]
                parameters = [dict(zip(names, row, strict=True)) for row in changed_rows]
                connection.execute(table.update().where(key == sa.bindparam("row_key")), parameters)
            counts.inserted, counts.updated = counts.inserted + len(new_rows), counts.updated + len(changed_rows)
        for keys in batched(stored_hashes, 1_000, strict=False):  # Oracle's limit for a list
            connection.execute(table.delete().where(key.in_(keys)))
        counts.deleted = len(stored_hashes)
        connection.commit()
    return counts


def _define_table(connection: sa.Connection, table_name: str, owner: str, schema: pa.Schema) -> sa.Table:
    dialect = connection.dialect
    if long_name := next((name for name in schema.names if len(name.encode()) > dialect.max_identifier_length), None):
        raise UsageError(f'The column name "{long_name}" is too long for this database. Add `exclude_attributes=`.')
    columns = [
        # A name with a dot or a percent sign cannot be a parameter's name, so each column has a key.
        sa.Column(
            field.name, _get_sql_type(field.type, dialect.name) if index else sa.String(_KEY_LENGTH), key=f"c{index}"
        )
        for index, field in enumerate(schema)
    ]
    schema_name, name = split_table_name(connection, table_name)
    return sa.Table(
        name,
        sa.MetaData(),
        *columns,
        sa.PrimaryKeyConstraint("c0", name=None if dialect.supports_comments else owner),
        schema=schema_name,
        comment=f"Written by Goldhub: {owner}",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )


def _get_sql_type(data_type: pa.DataType, dialect_name: str) -> sa.types.TypeEngine[Any]:
    is_mysql = dialect_name in MYSQL_DIALECTS
    if pa.types.is_timestamp(data_type):
        return mysql.DATETIME(fsp=6) if is_mysql else sa.DateTime(timezone=dialect_name == "postgresql")
    if pa.types.is_decimal(data_type) and dialect_name != "sqlite":  # SQLite would round it to a double
        return sa.Numeric(data_type.precision, data_type.scale)
    scalar_types = {pa.int64(): sa.BigInteger, pa.float64(): sa.Double, pa.bool_(): sa.Boolean, pa.date32(): sa.Date}
    return scalar_types.get(data_type, mysql.LONGTEXT if is_mysql else sa.UnicodeText)()


def _prepare_table(connection: sa.Connection, table: sa.Table, owner: str) -> None:
    """Create `table`, or check that `owner` created it and give it the columns of `table`."""
    inspector = sa.inspect(connection)
    if not inspector.has_table(table.name, table.schema):
        table.create(connection)
        return
    if connection.dialect.supports_comments:
        mark = inspector.get_table_comment(table.name, table.schema)["text"]
    else:
        mark = inspector.get_pk_constraint(table.name, table.schema)["name"]
    if owner not in (mark or ""):
        raise Conflict(
            f'The table "{table.fullname}" exists, and this hub did not create it for this type of export. '
            "Name another table with `table=`, or drop that one."
        )
    stored_columns = {
        (column["name"], _get_type_family(column["type"])) for column in inspector.get_columns(table.name, table.schema)
    }
    operations = Operations(MigrationContext.configure(connection))
    for name, _ in stored_columns - {(column.name, _get_type_family(column.type)) for column in table.c}:
        operations.drop_column(table.name, name, schema=table.schema)
    for column in table.c:
        if (column.name, _get_type_family(column.type)) not in stored_columns:
            operations.add_column(table.name, sa.Column(column.name, column.type), schema=table.schema)


def _get_type_family(sql_type: Any) -> int | None:
    return next((index for index, family in enumerate(_TYPE_FAMILIES) if isinstance(sql_type, family)), None)


def _iter_row_batches(tables: Iterable[pa.Table], dialect_name: str) -> Iterator[list[Row]]:
    for table in tables:
        for rows in iter_slices(table, _BATCH_ROWS):
            yield list(zip(*(_to_python_values(column, dialect_name) for column in rows.columns), strict=True))


def _to_python_values(column: pa.ChunkedArray, dialect_name: str) -> list[Any]:
    """Return the values of `column` as they are read back from the type that `_get_sql_type` gives it."""
    if pa.types.is_timestamp(column.type):
        encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")  # a revision's rows share a time
        zone = dt.UTC if dialect_name == "postgresql" else None
        times = [time and time.replace(tzinfo=zone) for time in encoded.dictionary.to_pylist()]
        return [times[index] for index in encoded.indices.to_pylist()]
    if pa.types.is_decimal(column.type) and dialect_name == "sqlite":
        column = pc.replace_substring_regex(to_flat_text(column), r"\.?0+$", "")
    elif pa.types.is_nested(column.type):
        column = to_flat_text(column)
    elif pa.types.is_floating(column.type) and dialect_name in MYSQL_DIALECTS:  # it has no NaN or infinity
        column = pc.if_else(pc.is_finite(column), column, None)
    return column.to_pylist()


def _insert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
    if rows and connection.dialect.driver == "psycopg":
        from goldhub.store.external_database import copy_rows

        driver_connection: Any = connection.connection.driver_connection
        copy_rows(driver_connection, table.schema, table.name, [column.name for column in table.c], rows)
    elif rows and connection.dialect.positional:
        # SQLAlchemy would spend longer on each row's parameters than the database does on the row.
        dialect = connection.dialect
        for index, column in enumerate(table.c):
            if convert := column.type.dialect_impl(dialect).bind_processor(dialect):
                rows = [(*row[:index], convert(row[index]), *row[index + 1 :]) for row in rows]
        connection.exec_driver_sql(str(table.insert().compile(connection)), list(rows))
    elif rows:
        keys = table.c.keys()
        connection.execute(table.insert(), [dict(zip(keys, row, strict=True)) for row in rows])
