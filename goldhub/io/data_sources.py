"""Data sources: files, a database table or query, or a data frame."""

import codecs
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader, BytesIO
from itertools import groupby
from pathlib import Path
from typing import IO, Any, cast

import pyarrow as pa

from goldhub.common.errors import InputError, UsageError
from goldhub.common.urls import get_scheme, is_database_url, redact_url
from goldhub.io import arrow_reader, csv_reader, file_discovery, json_reader, nested_records
from goldhub.io.file_discovery import FORMATS_BY_SUFFIX, InputFile
from goldhub.io.object_storage import FilePath, RemotePath, parse_path
from goldhub.io.row_batches import FailedRow, ReadOptions, RowBatch
from goldhub.io.secret_references import resolve_secrets
from goldhub.io.summary_rows import drop_units_and_totals

_NESTED_FORMATS = ("json", "jsonl", "xml")
_SQLITE_SUFFIXES = (".db", ".db3", ".sqlite", ".sqlite3")
_MAX_SOURCES_PER_DIRECTORY = 30  # a directory with more files is treated as one source


class DataSource(ABC):
    options: ReadOptions

    @property
    @abstractmethod
    def name(self) -> str:
        """The default source name."""

    @property
    @abstractmethod
    def label(self) -> str:
        """The name used in messages. It never contains a password."""

    @abstractmethod
    def read_batches(self) -> Iterator[RowBatch]: ...

    @property
    def is_single_table(self) -> bool:
        """Whether all rows share one header."""
        return True

    @property
    def has_header_row(self) -> bool:
        """Whether the column names come from a row that was detected as the header."""
        return False

    def split_by_source(self) -> Sequence[DataSource]:
        """Return one data source per file if the files are separate sources, otherwise `[self]`."""
        return [self]


def create_data_source(value: Any, options: ReadOptions, name: str = "frame") -> DataSource:
    """Return the data source for a path, glob, URL, pandas frame or object with the Arrow stream interface."""
    if database_url := parse_database_input(value):
        return DatabaseSource(database_url, options)
    if options.cursor_column:
        raise UsageError("`cursor_column=` applies only to a database. For other inputs, give an empty name.")
    if isinstance(value, str | os.PathLike):
        return FileSource(parse_path(value), options)
    if isinstance(value, BytesIO):
        if not (file_name := os.path.basename(getattr(value, "name", ""))):  # noqa: PTH119
            raise UsageError('An in-memory file needs a `name`, such as "crm.csv", which gives its format.')
        return MemoryFileSource(file_name, value.getvalue(), options)
    if hasattr(value, "iloc") and hasattr(value, "columns"):
        return FrameSource(arrow_reader.convert_frame(value), name, options)
    if hasattr(value, "__arrow_c_stream__"):
        return FrameSource(arrow_reader.convert_arrow_stream(name, value), name, options)
    raise UsageError(
        f"Give a path, a URL, or a frame of pandas, Polars, DuckDB or PyArrow, not a {type(value).__name__}."
    )


def parse_database_input(value: Any, root: Path | None = None) -> str | None:
    """Return the URL of the database that `value` names, or None. A relative SQLite path starts at `root`."""
    if isinstance(value, str | os.PathLike) and not get_scheme(value) and Path(value).suffix in _SQLITE_SUFFIXES:
        value = f"sqlite:///{parse_path(value)}"
    if not is_database_url(value):
        return None
    if match := re.fullmatch(r"(sqlite:///)(?!/|file:|:memory:)(.+)", value):
        return f"{match[1]}{parse_path(match[2], root or Path.cwd())}"
    return value


class _FileListSource(DataSource):
    @cached_property
    @abstractmethod
    def input_files(self) -> list[InputFile]: ...

    def read_batches(self) -> Iterator[RowBatch]:
        return read_input_files(self.input_files, self.options)

    @property
    def is_single_table(self) -> bool:
        return len(self.input_files) == 1

    @property
    def has_header_row(self) -> bool:
        formats = {FORMATS_BY_SUFFIX.get(input_file.suffix, "csv") for input_file in self.input_files}
        return self.options.header_row is None and formats <= {"csv", "xlsx"}


@dataclass(frozen=True)
class FileSource(_FileListSource):
    path: FilePath  # a file, directory, glob or zip file
    options: ReadOptions

    @cached_property
    def input_files(self) -> list[InputFile]:
        input_files = file_discovery.find_input_files(self.path)
        if not input_files:
            raise InputError(f"{self.path} holds no file that we read: {', '.join(sorted(FORMATS_BY_SUFFIX))}.")
        return input_files

    @property
    def name(self) -> str:
        if isinstance(self.path, RemotePath):
            if self.path.is_glob_pattern and not self.path.is_file():
                return re.split(r"[*?\[]", str(self.path))[0].rstrip("/").rpartition("/")[2].rstrip("-_. ")
            return file_discovery.make_raw_input(self.path.name.removesuffix(".zip")).stem
        if file_discovery.is_glob_pattern(self.path):
            directory, pattern = file_discovery.split_existing_prefix(self.path.absolute())
            return (directory / re.split(r"[*?\[]", pattern)[0]).name.rstrip("-_. ") or "files"
        path = Path(os.path.normpath(self.path.absolute()))
        return path.name if path.is_dir() else file_discovery.make_raw_input(str(path).removesuffix(".zip")).stem

    @property
    def label(self) -> str:
        return str(self.path)

    def split_by_source(self) -> Sequence[DataSource]:
        # crm_*.csv, part-1.csv with part-2.csv, and a directory of documents each form one source.
        path = self.path
        is_glob = path.is_glob_pattern if isinstance(path, RemotePath) else file_discovery.is_glob_pattern(path)
        has_name_prefix = is_glob and not path.name.startswith("*")
        stems = {re.sub(r"\d+", "", input_file.stem) for input_file in self.input_files}
        all_documents = all(input_file.suffix in (".json", ".xml") for input_file in self.input_files)
        if (
            has_name_prefix
            or all_documents
            or any(item.remote_path and item.name != item.file for item in self.input_files)  # members of a remote zip
            or not 1 < len(stems) == len(self.input_files) <= _MAX_SOURCES_PER_DIRECTORY
        ):
            return [self]
        return [FileSource(item.remote_path or Path(item.name), self.options) for item in self.input_files]


@dataclass(frozen=True, eq=False)
class MemoryFileSource(_FileListSource):
    """A file that exists only in memory, such as an upload."""

    file_name: str
    data: bytes = field(repr=False)
    options: ReadOptions

    @cached_property
    def input_files(self) -> list[InputFile]:
        return file_discovery.unpack_memory_file(self.file_name, self.data)

    @property
    def name(self) -> str:
        return file_discovery.make_raw_input(self.file_name.removesuffix(".zip")).stem

    @property
    def label(self) -> str:
        return self.file_name


@dataclass(frozen=True)
class DatabaseSource(DataSource):
    url: str = field(repr=False)  # may hold a password, or secret references
    options: ReadOptions
    cursor_start: Any = None  # the least value of `options.cursor_column` to read

    def __post_init__(self) -> None:
        if bool(self.options.table) == bool(self.options.query):
            raise UsageError(f"Say what to read from {self.label}, with either `table=` or `query=`.")

    @property
    def name(self) -> str:
        database = self.label.partition("?")[0].partition("//")[2].partition("/")[2]
        return self.options.table or (Path(database).stem if self.label.startswith("sqlite") else database) or "query"

    @property
    def label(self) -> str:
        return redact_url(self.url)

    @cached_property
    def resolved_url(self) -> str:
        return resolve_secrets(self.url)

    def read_batches(self) -> Iterator[RowBatch]:
        from goldhub.io.database_reader import read_database

        tables = read_database(self.resolved_url, self.options, self.cursor_start)
        return arrow_reader.iter_text_batches(f"{self.label}#{self.options.table or 'query'}", tables)


@dataclass(frozen=True, eq=False)
class FrameSource(DataSource):
    table: pa.Table
    frame_name: str
    options: ReadOptions

    @property
    def name(self) -> str:
        return self.frame_name

    @property
    def label(self) -> str:
        return self.frame_name

    def read_batches(self) -> Iterator[RowBatch]:
        return arrow_reader.iter_text_batches(self.frame_name, [self.table])


def read_input_files(
    input_files: Sequence[InputFile],
    options: ReadOptions,
    file_format: str | None = None,
    *,
    has_other_files: bool = False,
) -> Iterator[RowBatch]:
    """Read each file as `file_format`, or by its extension.

    If there are several files, or the source `has_other_files`, an unreadable one becomes a failed row instead of an
    exception.
    """
    is_only_file = len(input_files) == 1 and not has_other_files
    for group_format, group in groupby(
        input_files, lambda input_file: file_format or FORMATS_BY_SUFFIX.get(input_file.suffix, "csv")
    ):
        if group_format in _NESTED_FORMATS:  # many small files share a batch
            yield from nested_records.iter_batches(
                event
                for input_file in group
                for event in _read_nested_file(input_file, group_format, options, is_only_file)
            )
            continue
        for input_file in group:
            try:
                yield from _read_tabular_file(input_file, group_format, options)
            except InputError as error:
                if is_only_file:
                    raise
                yield from nested_records.iter_batches([FailedRow(input_file.name, 0, str(error))])


def _read_tabular_file(input_file: InputFile, file_format: str, options: ReadOptions) -> Iterator[RowBatch]:
    if file_format == "csv":
        with _open_text_file(input_file, options) as (stream, text_options):
            batches = csv_reader.read_csv(input_file.name, stream, text_options)
            yield from drop_units_and_totals(batches, options.totals_row)
        return
    with input_file.open() as stream:
        if file_format == "xlsx":
            from goldhub.io.spreadsheet_reader import read_spreadsheet

            yield from drop_units_and_totals(read_spreadsheet(input_file.name, stream, options), options.totals_row)
        elif file_format == "arrow":
            yield from arrow_reader.read_ipc(input_file.name, stream)
        else:
            yield from arrow_reader.read_parquet(input_file.name, stream)


def _read_nested_file(
    input_file: InputFile, file_format: str, options: ReadOptions, is_only_file: bool
) -> Iterator[nested_records.ReaderEvent]:
    reader = json_reader.read_json if file_format == "json" else json_reader.read_json_lines
    if file_format == "xml":
        from goldhub.io.xml_reader import read_xml as reader
    try:
        with _open_text_file(input_file, options) as (stream, text_options):
            yield from reader(input_file.name, stream, text_options)
    except InputError as error:
        if is_only_file:
            raise
        yield FailedRow(input_file.name, 0, str(error))


@contextmanager
def _open_text_file(input_file: InputFile, options: ReadOptions) -> Iterator[tuple[IO[bytes], ReadOptions]]:
    """Yield the byte stream of `input_file`, and `options` with its encoding."""
    with input_file.open() as stream:
        options = options.apply_byte_order_mark(cast(BufferedReader, stream).peek(3))
        with translate_decoding_errors(input_file.name, options):
            yield stream, options


@contextmanager
def translate_decoding_errors(file: str, options: ReadOptions) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {codecs.lookup(options.encoding or 'utf-8').name.upper()} text. Name its encoding with "
            '`encoding=` (in a step file, "encoding"), such as cp1252 for a Western Windows file.'
        ) from error
