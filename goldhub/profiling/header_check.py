"""Detection of a table whose first row was read as the header but is a record."""

import re
from functools import cache

from goldhub.io.header_detection import UNNAMED_COLUMN
from goldhub.io.row_batches import RowBatch
from goldhub.profiling.column_names import infer_semantic_type, rank_id_column

_SAMPLE_SIZE = 1_000


def is_header_a_record(batch: RowBatch) -> bool:
    """Return whether the column names of `batch` are values of their columns.

    That holds if none is a known column name, each has the shape of one of its values, and one gives further evidence:
    it has a digit, is a given name above given names, or occurs again in its column.
    """
    names = [name for name in batch.table.column_names if not UNNAMED_COLUMN.fullmatch(name)]
    if not names or any(infer_semantic_type(name) or rank_id_column(name) is not None for name in names):
        return False
    columns = {name: [value.strip() for value in batch.table[name][:_SAMPLE_SIZE].to_pylist()] for name in names}
    if not all(_get_shape(name) in map(_get_shape, values) for name, values in columns.items()):
        return False
    return batch.has_repeated_header or any(
        name in values or re.search(r"\d", name) or (_is_given_name(name) and any(map(_is_given_name, values)))
        for name, values in columns.items()
    )


def _get_shape(text: str) -> str:
    """Return the character classes of `text` in order of first occurrence: "Aa9" for "Flat 2"."""
    classes = ("9" if char.isdigit() else "A" if char.isupper() else "a" for char in text if char.isalnum())
    return "".join(dict.fromkeys(classes))


def _is_given_name(text: str) -> bool:
    return text.partition(" ")[0].lower() in _load_given_names()


@cache
def _load_given_names() -> set[str]:
    from nicknames import NickNamer

    return {name for full_name, forms in NickNamer().nickname_lookup.items() for name in (full_name, *forms)}
