"""Conversions between Arrow arrays and NumPy arrays."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def get_text_buffers(texts: pa.Array) -> tuple[NDArray[np.uint8], IntArray]:
    """Return the UTF-8 bytes of `texts` and their `len(texts) + 1` offsets."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    # One array type each, so that a kernel is compiled once.
    return np.frombuffer(memoryview(data or b"").toreadonly(), np.uint8), bounds.copy()


def build_lists(rows: IntArray, values: IntArray | pa.Array, row_count: int) -> pa.Array:
    """Return a list for each of `row_count` rows, with its `values` in their order."""
    offsets = np.append(0, np.cumsum(np.bincount(rows, minlength=row_count))).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, pa.array(values).take(np.argsort(rows, kind="stable")))
