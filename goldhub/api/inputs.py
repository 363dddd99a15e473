"""The input options that `master` and `resolve` share."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from goldhub.common.errors import InputError, UsageError
from goldhub.io.data_sources import create_data_source
from goldhub.io.row_batches import ReadOptions, concatenate_tables
from goldhub.profiling.record_loading import InputOptions


def build_input_options(
    id: str | Sequence[str] = (),
    source: str | Sequence[str] = (),
    source_column: str | None = None,
    columns: Mapping[str, str] | None = None,
    **read_options: Any,
) -> InputOptions:
    """Return the options for these keywords. `id`, `source` and `read_options` take one value, or one per input."""
    ids, sources = ([value] if isinstance(value, str) else value or () for value in (id, source))
    return InputOptions(ids, sources, source_column, read_options, columns or {})


def open_secret_session(values: Iterable[Any]) -> AbstractContextManager[None]:
    """Return a context in which the Prefect Secret blocks that `values` name can be loaded."""
    if not any(isinstance(value, str) and "${secret:" in value for value in values):
        return nullcontext()
    from goldhub.flows.session import open_prefect_session

    return open_prefect_session()


def read_whole_table(file_or_frame: Any, frame_name: str) -> tuple[pa.Table, str]:
    """Return all rows of an input, and its name for messages. Raises InputError if a row cannot be read."""
    data_source = create_data_source(file_or_frame, ReadOptions(), frame_name)
    batches = list(data_source.read_batches())
    if failed_rows := [row for batch in batches for row in batch.failed]:
        raise InputError(str(failed_rows[0]))
    return concatenate_tables(batch.table for batch in batches) if batches else pa.table({}), data_source.label


def check_report_path(path: str | Path) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path}: a report's name must end in .html.")
