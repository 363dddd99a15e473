"""Backup and restore of a hub as one zip file: a manifest, and each table as COPY text.

pg_dump's output does not load into an older server, and the local server is newer than most. This format does, and
requires no client program and no privilege beyond owning the database.
"""

import json
import pkgutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from psycopg import sql
from sqlmodel import SQLModel

from goldhub.common.errors import Conflict, InputError, NeedsConfirmation
from goldhub.common.progress import ProgressCallback, discard_progress
from goldhub.store import schema, tables
from goldhub.store.database import Transaction
from goldhub.store.hub_identity import preserve_hub_id

TableColumns = dict[str, list[str]]  # column names by table; each table follows the tables that it references

_MANIFEST_NAME = "goldhub-backup.json"
_BLOCK_BYTES = 1 << 20
_EXCLUDED_TABLES = ("webhook",)  # a restored copy of a hub must not send to the receivers of the original

RESTORE_ACTION = "restore"  # the `step` of the revision that marks a restore

# A remembered export that the backup lacks would start again without deletions, so its outdated cursor is retained.
_SAVE_EXPORT_CURSORS = """
create temporary table export_cursor on commit drop as
select * from step_state where flow = 'export' and notes -> 'nextSince' is not null
"""
_RETAIN_EXPORT_CURSORS = "insert into step_state select * from export_cursor on conflict do nothing"

# serial_columns: the id sequences, which must continue from their last values after a restore.
_SERIAL_COLUMNS = """
select name || '.' || attname, sequence, last_value
from unnest(%(names)s::text[]) as name
join pg_attribute on attrelid = quote_ident(name)::regclass and attnum > 0 and not attisdropped
cross join pg_get_serial_sequence(quote_ident(name), attname) as sequence
join pg_sequences on sequence = quote_ident(schemaname) || '.' || quote_ident(sequencename)
"""


def write_backup(tx: Transaction, stream: IO[bytes], progress: ProgressCallback) -> int:
    """Write the snapshot of `tx` to `stream` and return the row count."""
    table_columns, row_count = _get_table_columns(), 0
    # Lock before the first query takes the snapshot: a snapshot older than a restore's TRUNCATE sees empty tables.
    tx.execute(sql.SQL("lock table {} in access share mode").format(_join_identifiers(table_columns)))
    with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for table_index, (table, columns) in enumerate(table_columns.items()):
            progress("Backing up tables", table_index, len(table_columns))
            row_count += _dump_table(tx, table, columns, archive)
        manifest = {
            "release": version("goldhub"),
            "format": schema.list_revisions()[-1],
            "tables": table_columns,
            "sequences": {column: last_value for column, _, last_value in _get_sequences(tx, table_columns)},
        }
        archive.writestr(_MANIFEST_NAME, json.dumps(manifest, indent=2))
    return row_count


def restore_backup(
    tx: Transaction, path: Path | str, progress: ProgressCallback, *, replace: bool, stream: IO[bytes] | None = None
) -> int:
    """Replace the hub's contents with the backup at `path` and return the row count.

    With `stream`, the backup is read from it and `path` only names it. The author of `tx` must have the step
    RESTORE_ACTION.
    """
    if running_job_id := tx.fetch_value("select job_id from runner join job on job.id = job_id where ended is null"):
        raise Conflict(f'Job "{running_job_id}" is running on this hub. Wait for it, or cancel it.')
    tx.execute(sql.SQL("lock table {}").format(_join_identifiers(_get_table_columns())))
    if not replace and tx.fetch_value("select exists (select from revision union select from job)"):
        raise NeedsConfirmation("This hub is not empty. Add `replace=True` to discard what it holds.")
    tx.execute(_SAVE_EXPORT_CURSORS)
    try:
        with preserve_hub_id(tx), _open_migrated_archive(tx, path, stream, progress) as archive:
            row_count = _load_archive(tx, archive, progress)
    except (BadZipFile, KeyError, EOFError, zlib.error, json.JSONDecodeError) as error:
        raise InputError(f"{path} is damaged, or `goldhub backup` did not write it: {error}") from None
    tx.execute(_RETAIN_EXPORT_CURSORS)
    _ = tx.revision  # marks the restore, so that change exports that span it are refused
    tx.execute(sql.SQL("analyze {}").format(_join_identifiers(_get_table_columns())))
    return row_count


@contextmanager
def _open_migrated_archive(
    tx: Transaction, path: Path | str, stream: IO[bytes] | None, progress: ProgressCallback
) -> Iterator[ZipFile]:
    """Open the backup at `path`, migrated to the current schema revision.

    An older backup is migrated in a temporary schema, so that the hub keeps its views and grants.
    """
    with ZipFile(stream or path) as archive:
        manifest = _read_manifest(archive)
        if manifest["format"] == schema.list_revisions()[-1]:
            yield archive
            return
        if manifest["format"] not in schema.list_revisions():
            raise InputError(f"{path} was written by a newer Goldhub ({manifest['release']}). Upgrade to restore it.")
        with TemporaryFile() as file:
            with tx.driver_connection.transaction(force_rollback=True):
                tx.execute("create schema goldhub_restore; set local search_path = goldhub_restore")
                schema.upgrade_schema(tx.connection, manifest["format"])
                _load_archive(tx, archive, progress)
                schema.upgrade_schema(tx.connection)
                write_backup(tx, file, discard_progress)
            with ZipFile(file) as migrated_archive:
                yield migrated_archive


def _read_manifest(archive: ZipFile) -> dict[str, Any]:
    return json.loads(archive.read(_MANIFEST_NAME))


def _load_archive(tx: Transaction, archive: ZipFile, progress: ProgressCallback) -> int:
    manifest = _read_manifest(archive)
    table_columns, row_count = manifest["tables"], 0
    tx.execute(sql.SQL("truncate {} restart identity").format(_join_identifiers(table_columns)))
    for table_index, (table, columns) in enumerate(table_columns.items()):
        progress("Restoring tables", table_index, len(table_columns))
        row_count += _load_table(tx, table, columns, archive)
    for column, sequence, _ in _get_sequences(tx, table_columns):
        last_value = manifest["sequences"][column]
        tx.execute("select setval(%(name)s::regclass, %(last)s::bigint)", name=sequence, last=last_value)
    return row_count


def _get_table_columns() -> TableColumns:
    for module in pkgutil.iter_modules(tables.__path__):
        import_module(f"{tables.__name__}.{module.name}")
    return {
        table.name: table.columns.keys()
        for table in SQLModel.metadata.sorted_tables
        if table.name not in _EXCLUDED_TABLES
    }


def _get_sequences(tx: Transaction, table_names: Iterable[str]) -> list[tuple[str, str, int | None]]:
    return tx.execute(_SERIAL_COLUMNS, names=list(table_names)).fetchall()


def _join_identifiers(names: Iterable[str]) -> sql.Composed:
    return sql.SQL(", ").join(map(sql.Identifier, names))


def _build_copy_statement(table: str, columns: list[str], direction: str) -> sql.Composed:
    return sql.SQL("copy {} ({}) {}").format(sql.Identifier(table), _join_identifiers(columns), sql.SQL(direction))


def _dump_table(tx: Transaction, table: str, columns: list[str], archive: ZipFile) -> int:
    cursor, block = tx.driver_connection.cursor(), bytearray()
    with archive.open(f"{table}.copy", "w", force_zip64=True) as file:
        with cursor.copy(_build_copy_statement(table, columns, "to stdout")) as copy_stream:
            for row in copy_stream:
                block += row
                if len(block) > _BLOCK_BYTES:
                    file.write(block)
                    block.clear()
        file.write(block)
    return cursor.rowcount


def _load_table(tx: Transaction, table: str, columns: list[str], archive: ZipFile) -> int:
    cursor = tx.driver_connection.cursor()
    with (
        archive.open(f"{table}.copy") as file,
        cursor.copy(_build_copy_statement(table, columns, "from stdin")) as copy_stream,
    ):
        while block := file.read(_BLOCK_BYTES):
            copy_stream.write(block)
    return cursor.rowcount
