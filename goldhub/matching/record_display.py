"""A record as text, for labelling, review and reports."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

_MAX_SUMMARY_LENGTH = 100  # characters


@dataclass(frozen=True)
class DisplayedRecord:
    name: str  # SOURCE/ID, or else the URI
    values: dict[str, str]  # by property path, without missing values

    @property
    def summary(self) -> str:
        text = ", ".join(self.values.values())
        return text if len(text) <= _MAX_SUMMARY_LENGTH else f"{text[: _MAX_SUMMARY_LENGTH - 1]}…"

    def __str__(self) -> str:
        return f"{self.name}: {self.summary}" if self.values else self.name


def display_rows(names: Sequence[str], table: pa.Table) -> list[DisplayedRecord]:
    """Return a record for each of `names`, with the values of the same row of `table`."""
    rows = table.to_pylist() if table.num_columns else [{}] * len(names)
    return [
        DisplayedRecord(name, {path: text for path, value in row.items() if (text := _join_values(value))})
        for name, row in zip(names, rows, strict=True)
    ]


def _join_values(value: str | list[str | None] | None) -> str | None:
    return "; ".join(filter(None, value)) if isinstance(value, list) else value
