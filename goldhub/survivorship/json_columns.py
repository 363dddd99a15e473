"""Split and join columns of JSON text one nesting level at a time, without decoding the values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.common.json_spans import JsonSpans

TEXT = pa.large_string()


@dataclass(frozen=True)
class JsonChildren:
    """The properties of objects or the items of arrays, in their order."""

    parent: IntArray
    names: pa.Array  # JSON text, with the quotes; empty for an item
    values: pa.Array


def split_children(texts: pa.Array) -> JsonChildren:
    """Split valid JSON `texts` into their direct children. A scalar has none."""
    parent, names, values = JsonSpans.from_texts(texts).get_children()
    return JsonChildren(parent, names.to_json(TEXT).fill_null(""), values.to_json(TEXT))


def find_values(texts: pa.Array, keys: Sequence[str]) -> tuple[IntArray, pa.Array]:
    """Return the rows of `texts` that have a value at `keys`, and those values."""
    values = JsonSpans.from_texts(texts)
    for key in keys:
        [values] = values.get_properties([key])
    rows = np.flatnonzero(values.ends > values.starts)
    return rows, values.take(rows).to_json(TEXT)


def has_opening_bracket(texts: pa.Array, bracket: str) -> BoolArray:
    return JsonSpans.from_texts(texts).starts_with(ord(bracket))


def encode_json(value: Any) -> str:
    return orjson.dumps(value, default=str).decode()


def join_runs(texts: pa.Array, starts: IntArray) -> pa.Array:
    """Join with commas each run of `texts` that begins at one of `starts`."""
    runs = pa.LargeListArray.from_arrays(np.append(starts, len(texts)), texts)
    return pc.binary_join(runs, pa.scalar(",", TEXT))


def concatenate_text(*fragments: pa.Array | str) -> pa.Array:
    parts = (pa.scalar(fragment, TEXT) if isinstance(fragment, str) else fragment for fragment in (*fragments, ""))
    return pc.binary_join_element_wise(*parts)
