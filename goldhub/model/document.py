"""Single documents and columnar chunks of documents.

In a chunk, a row holds the per-document fields and a stamp holds the metadata shared by many rows. The envelope module
converts between the two forms.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.model.database import Database
from goldhub.model.identifiers import Int64Array, hash_uris
from goldhub.model.xsd import serialize_decimal

DocumentFormat = Literal["json", "xml", "text", "binary", "none"]  # none: only properties, and excluded from search
Permissions = dict[str, list[str]]  # role: capabilities

# plain: the row holds the whole document. ingested and mapped: it holds the instance of an envelope.
RowShape = Literal["plain", "ingested", "mapped"]

ROW_SCHEMA = pa.schema(
    {
        "key": pa.int64(),
        "stamp": pa.int64(),  # a key of the chunk's `stamps`
        "uri": pa.string(),
        # As JSON, for steps and queries: an entity's own properties, else the instance, else the document.
        "content": pa.string(),  # null for text and binary
        "body": pa.binary(),  # the exact bytes of the document or instance, if they differ from `content`
        "record_id": pa.string(),  # the id in its source
        "file": pa.string(),  # null unless it differs from the stamp's `file`
        "line": pa.int64(),
        "parent_key": pa.int64(),  # the key of the source document; null if equal to `key`
    }
)


@dataclass(frozen=True)
class WriteInfo:
    """The revision, time and author of the write that stored a stamp's documents."""

    revision: int
    timestamp: datetime
    user: str
    job_id: str | None = None
    flow: str | None = None
    step: str | None = None


@dataclass(frozen=True)
class Stamp:
    """Metadata shared by many document rows."""

    database: Database
    shape: RowShape = "plain"
    format: DocumentFormat = "json"
    collections: Sequence[str] = ()
    permissions: Permissions = field(default_factory=dict)
    # Placeholders such as "currentDateTime" are filled in on read, as is a blank `createdUsingFile`.
    headers: dict[str, Any] = field(default_factory=dict)
    triples: list[Any] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    properties: str | None = None  # prop:properties, as XML
    quality: int = 0
    info: dict[str, str] | None = None  # an entity instance's title, version and baseUri
    source: str | None = None
    file: str | None = None
    parent: int | None = None  # the stamp id of the source documents
    derived: bool = False  # the parent is in the other database, so a new parent is a change
    attach: bool = False  # the envelope's attachments are the parent
    large: bool = False  # `body` is a digest of the content, which is in `store.large`
    jobs: Sequence[str] = ()  # with `steps`, the runs that produced it; set by the step's commit
    steps: Sequence[str] = ()
    origin: int | None = None  # after a rollback, the revision that first wrote it, which `written` describes
    restores: int | None = None  # after a rollback, its original stamp id
    parent_restores: int | None = None  # after a rollback, the parent's original stamp id
    id: int | None = None  # this and `written` are set by the store
    written: WriteInfo | None = None

    @property
    def entity_type(self) -> str | None:
        return self.info["title"] if self.info else None

    def compute_signature(self) -> str:
        """Return a hash that is equal for two stamps if rewriting a row with the second would change nothing."""
        fields = vars(self) | dict.fromkeys(("id", "written", "origin", "file", "jobs", "steps"))
        fields["collections"] = sorted(self.collections)
        del fields["restores"]
        # a restored parent does not count as a new parent
        fields["parent"] = fields.pop("parent_restores") or self.parent
        if self.shape != "mapped" and not self.derived:
            fields["parent"] = None  # otherwise a step that rewrites its input would never reach a fixed point
        return sha256(orjson.dumps(fields, serialize_decimal, orjson.OPT_SORT_KEYS)).hexdigest()[:32]


@dataclass(frozen=True)
class Chunk:
    """A table of document rows with their stamps.

    `stamps` is keyed by stored id after a read; a write accepts any keys.
    """

    rows: pa.Table  # has ROW_SCHEMA
    stamps: Mapping[int, Stamp]

    @classmethod
    def from_columns(cls, stamps: Stamp | Mapping[int, Stamp], **columns: Any) -> Chunk:
        """Build a chunk from `columns` of ROW_SCHEMA. `key` defaults to the hash of `uri`, `stamp` is implied by a
        single stamp, and other columns default to null.
        """
        row_count = len(columns["uri"])
        if isinstance(stamps, Stamp):
            stamps, columns["stamp"] = {0: stamps}, np.zeros(row_count, np.int64)
        if "key" not in columns:
            columns["key"] = hash_uris(columns["uri"])
        null_columns = {column.name: pa.nulls(row_count, column.type) for column in ROW_SCHEMA}
        return cls(pa.table(null_columns | columns, schema=ROW_SCHEMA), stamps)

    @classmethod
    def from_chunks(cls, chunks: Iterable[Chunk]) -> Chunk:
        """Concatenate `chunks` that were read from the store."""
        parts = list(chunks)
        stamps = {stamp_id: stamp for part in parts for stamp_id, stamp in part.stamps.items()}
        return cls(pa.concat_tables([part.rows for part in parts] or [ROW_SCHEMA.empty_table()]), stamps)

    def __len__(self) -> int:
        return self.rows.num_rows

    @property
    def keys(self) -> Int64Array:
        return self.rows["key"].to_numpy()

    @property
    def stamp_ids(self) -> Int64Array:
        return self.rows["stamp"].to_numpy()

    def take(self, indices: Any) -> Chunk:
        return Chunk(self.rows.take(indices), self.stamps)

    def filter(self, mask: Any) -> Chunk:
        return Chunk(self.rows.filter(mask), self.stamps)

    def expand_stamp_values(self, values: Mapping[int, Any], data_type: pa.DataType) -> pa.Array:
        """Return a column of `data_type` with each row's entry in `values`, which is keyed by stamp id."""
        stamp_ids = np.array(sorted(values), np.int64)
        ordered_values = pa.array([values[stamp_id] for stamp_id in stamp_ids.tolist()], data_type)
        return ordered_values.take(np.searchsorted(stamp_ids, self.rows["stamp"].to_numpy()))

    def get_used_stamps(self) -> dict[int, Stamp]:
        return {stamp_id: self.stamps[stamp_id] for stamp_id in np.unique(self.rows["stamp"].to_numpy()).tolist()}

    def get_parent_keys(self) -> Int64Array:
        return pc.coalesce(self.rows["parent_key"], self.rows["key"]).to_numpy()

    def get_sources(self) -> pa.Array:
        return self.expand_stamp_values(
            {stamp_id: stamp.source for stamp_id, stamp in self.stamps.items()}, pa.string()
        )


@dataclass
class Document:
    """One whole document, as a client or a project's code sees it."""

    uri: str
    value: bytes
    format: DocumentFormat = "json"
    collections: list[str] = field(default_factory=list)
    permissions: Permissions = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    properties: str | None = None
    quality: int = 0


@dataclass(frozen=True)
class Failure:
    """One failed item. Only `kind` may leave the hub, because the other fields can contain record values."""

    position: int  # index in the batch of attempted items
    item: str  # a URI, or a file and line
    kind: str
    message: str
    content: str | None = None  # the unparsable input, kept so that no data is lost
    stack: str | None = None
