"""Keys, URIs and ids. All are deterministic and must not change, because stored hubs depend on them."""

import re
from collections.abc import Sequence
from hashlib import md5
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from goldhub.common.duckdb_engine import build_md5_sql, connect_duckdb

Int64Array = NDArray[np.int64]
EMPTY_KEYS: Int64Array = np.empty(0, np.int64)

MASTERING_URI_PREFIX = "/com.marklogic.smart-mastering/"
MERGED_URI_PREFIX = f"{MASTERING_URI_PREFIX}merged/"
NOTIFICATION_URI_PREFIX = f"{MASTERING_URI_PREFIX}matcher/notifications/"
AUDIT_URI_PREFIX = f"{MASTERING_URI_PREFIX}auditing/merge/"

_HEX_PAIRS = np.array([f"{byte:02x}" for byte in range(256)], "S2")


def hash_uri(uri: str) -> int:
    """Return the 64-bit key of the document at `uri`. On a hash collision the store rejects the second URI."""
    return int.from_bytes(md5(uri.encode(), usedforsecurity=False).digest()[:8], "little", signed=True)


def hash_uris(uris: Sequence[str] | pa.Array | pa.ChunkedArray) -> Int64Array:
    """Return `hash_uri` of each of `uris`."""
    if isinstance(uris, Sequence):
        return np.array([hash_uri(uri) for uri in uris], np.int64)
    keys = connect_duckdb().from_arrow(pa.table({"uri": uris})).select(build_md5_sql("uri"))
    return keys.to_arrow_table().column(0).to_numpy().view(np.int64)


def find_key_indices(keys: Int64Array, reference_keys: Int64Array) -> Int64Array:
    """Return the index of the first occurrence of each of `keys` in `reference_keys`, or -1."""
    if not len(keys) or not len(reference_keys):  # as in a first load; avoids hashing the other array
        return np.full(len(keys), -1)
    return pc.index_in(keys, pa.array(reference_keys, pa.int64())).fill_null(-1).to_numpy().astype(np.int64)


def build_record_uris(
    entity_type: str, sources: pa.Array | pa.ChunkedArray, ids: pa.Array | pa.ChunkedArray
) -> pa.Array:
    """Return `/<entity_type>/<source>/<id>.json` for each record, escaped so that different records never share a
    URI.
    """
    with connect_duckdb() as connection:
        connection.register("records", pa.table({"source": sources, "id": ids}))
        query = "select '/' || ? || '/' || url_encode(source) || '/' || url_encode(id) || '.json' from records"
        return connection.sql(query, params=[entity_type]).to_arrow_table().column(0).combine_chunks()


def parse_record_id(uri: str, entity_type: str, source: str | None) -> str | None:
    """Return the record id from which `build_record_uris` built `uri`, or None if it did not."""
    match = re.fullmatch(r"/([^/]+)/([^/]+)/([^/]+)\.json", uri)
    is_record_uri = match and (match[1], unquote(match[2])) == (entity_type, source) and "%00" not in uri
    return unquote(match[3]) if match and is_record_uri else None


def format_public_id(prefix: str, number: int) -> str:
    """Return the user-facing id of `number`.

    `prefix` (e: entity, r: record, n: notification) makes spreadsheets treat it as text.
    """
    return f"{prefix}{number & (2**64 - 1):016x}"


def format_entity_ids(numbers: Int64Array) -> pa.Array:
    """Return the public ids of entity `numbers`. A new entity's number is its minimum record key."""
    return format_public_ids("e", numbers)


def format_public_ids(prefix: str, numbers: Int64Array) -> pa.Array:
    """Return `format_public_id` of each of `numbers`."""
    text = np.full((len(numbers), 17), ord(prefix), np.uint8)
    text[:, 1:] = _HEX_PAIRS[numbers.astype(">i8").view(np.uint8)].view(np.uint8).reshape(-1, 16)
    fixed_width_ids = pa.Array.from_buffers(pa.binary(17), len(numbers), [None, pa.py_buffer(text.reshape(-1))])
    return fixed_width_ids.cast(pa.binary()).view(pa.string())


def parse_public_id(prefix: str, text: str) -> int | None:
    """Return the number encoded in the public id `text`, or None if `text` is not an id with `prefix`."""
    if not re.fullmatch(f"{prefix}[0-9a-f]{{16}}", text):
        return None
    return int.from_bytes(bytes.fromhex(text[1:]), "big", signed=True)
