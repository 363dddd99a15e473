"""Updates from an input that lacks some of its source's known columns: an absent column keeps its stored value."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import orjson
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.common.errors import AmbiguousInputError, NeedsConfirmation
from goldhub.jobs.step_run import StepRun
from goldhub.profiling.record_ids import IdentifiedBatch
from goldhub.tasks.ingest.mapped_columns import get_expressions, reads_path, split_alternatives
from goldhub.tasks.ingest.settings import IngestSettings
from goldhub.tasks.ingest.stored_rows import flatten_record, read_stored_rows


class AbsentColumns:
    """Compares each batch's columns with the step's `knownColumns`."""

    def __init__(self, context: StepRun, settings: IngestSettings) -> None:
        self._context, self._settings = context, settings
        self._known_columns: list[str] = list(context.step.options.get("knownColumns") or ())

    def fill_from_store(self, batch: IdentifiedBatch) -> IdentifiedBatch:
        """Return `batch` with the stored values of its absent columns added to each row's JSON."""
        absent_columns, partly_replaced_columns = self._classify_columns(batch)
        if not absent_columns:
            return batch
        stored_texts = read_stored_rows(self._context, self._settings, batch)
        for name in partly_replaced_columns:
            if any(name in flatten_record(text) for text in stored_texts if text):
                raise AmbiguousInputError(
                    f'The stored records of "{self._settings.id_scheme.source}" have the column "{name}", and this '
                    "input replaces only a part of it. Add that column, or columns for all of its parts."
                )
        texts = [
            _merge_texts(text, stored_text, absent_columns) if stored_text else text
            for text, stored_text in zip(batch.rows.to_json().to_pylist(), stored_texts, strict=True)
        ]
        return replace(batch, rows=replace(batch.rows, nested=pa.array(texts, pa.string())))

    def confirm_snapshot(self, batches: Iterable[IdentifiedBatch]) -> Iterator[IdentifiedBatch]:
        """Yield `batches`, but raise NeedsConfirmation if they would clear a column that they lack."""
        cleared_columns, nested_columns = set[str](), set[str]()
        for batch in batches:
            if batch.rows.nested is not None:  # a key that few records have may be absent from a whole batch
                nested_columns.update(batch.rows.table.column_names)
                cleared_columns -= nested_columns
            if absent_columns := self._classify_columns(batch)[0] - cleared_columns - nested_columns:
                for text in filter(None, read_stored_rows(self._context, self._settings, batch)):
                    cleared_columns |= absent_columns & flatten_record(text).keys()
            if cleared_columns and batch.rows.nested is None:
                break
            yield batch
        if cleared_columns:
            raise NeedsConfirmation(
                f'This snapshot of "{self._settings.id_scheme.source}" lacks these columns, and would clear their '
                f"values: {', '.join(sorted(cleared_columns))}. If that is meant, add `confirmed=True`."
            )

    def _classify_columns(self, batch: IdentifiedBatch) -> tuple[set[str], set[str]]:
        """Return the absent columns that no other column of `batch` replaces in full, and those replaced in part.

        After a column is renamed, its property reads `(old, new)[1]`, so a retained old value would hide the new one.
        """
        present_columns = batch.rows.table.column_names
        absent_columns, partly_replaced_columns = set(), set()
        for name in self._known_columns if len(batch.ids) else ():
            if name in present_columns:
                continue
            is_replaced = [
                any(
                    not _reads_column(alternative, name)
                    and any(_reads_column(alternative, other) for other in present_columns)
                    for alternative in alternatives
                )
                for alternatives in self._alternatives
                if any(_reads_column(alternative, name) for alternative in alternatives)
            ]
            if not (is_replaced and all(is_replaced)):
                absent_columns.add(name)
                partly_replaced_columns |= {name} if any(is_replaced) else set()
        return absent_columns, partly_replaced_columns

    @cached_property
    def _alternatives(self) -> list[list[str]]:
        """The alternatives of each property's mapping expression."""
        return list(map(split_alternatives, get_expressions(self._context.project, self._context.step).values()))


def _reads_column(expression: str, name: str) -> bool:
    return reads_path(expression, [name]) or ("." in name and reads_path(expression, name.split(".")))


def _merge_texts(text: str, stored_text: str, absent_columns: set[str]) -> str:
    record, stored_record = exact_json.decode_with_fragments(text), exact_json.decode_with_fragments(stored_text)
    merged_text = orjson.dumps(_merge_objects(record, stored_record, absent_columns, ""))
    # The stored text may differ in spacing or escapes, which is no change.
    return stored_text if merged_text == orjson.dumps(stored_record) else merged_text.decode()


def _merge_objects(record: dict[str, Any], stored: dict[str, Any], absent_columns: set[str], prefix: str) -> Any:
    """Return `record` with the members of `stored` that lie on the paths of `absent_columns`, in the stored order."""
    merged = {}
    for key, stored_value in stored.items():
        path = prefix + key
        if isinstance(stored_value, dict) and isinstance(record.get(key, {}), dict) and not key.startswith("$"):
            if (
                value := _merge_objects(record.get(key, {}), stored_value, absent_columns, f"{path}.")
            ) or key in record:
                merged[key] = value
        elif key in record:
            merged[key] = record[key]
        elif key.startswith("$") or path in absent_columns or _has_absent_child(path, stored_value, absent_columns):
            merged[key] = stored_value
    return merged | {key: value for key, value in record.items() if key not in merged}


def _has_absent_child(path: str, value: Any, absent_columns: set[str]) -> bool:
    return isinstance(value, list) and any(name.startswith(f"{path}.") for name in absent_columns)
