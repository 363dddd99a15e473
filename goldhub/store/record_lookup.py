"""Lookup of records by key or by source record id."""

from dataclasses import dataclass

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction

_SELECT_RECORDS = """
select distinct on (d.key)
       d.key, d.database, d.uri, d.record_id, s.source, s.entity_type, d.retired_in is null
from document d join stamp s on s.id = d.stamp + 0 where d.uri <> '' and {where}
order by d.key, d.retired_in is null desc, s.entity_type is null, d.database desc, d.stamp desc
"""


@dataclass(frozen=True)
class RecordIdentity:
    """The identifiers of a document, preferring its live version, and then a version that has an entity type."""

    key: int
    database: int
    uri: str
    id: str | None
    source: str | None
    type: str | None
    live: bool

    def __str__(self) -> str:
        return f"{self.source}/{self.id}" if self.source and self.id else self.uri


def find_by_keys(tx: Transaction, keys: Int64Array) -> list[RecordIdentity]:
    return [
        RecordIdentity(*row) for row in tx.execute(_SELECT_RECORDS.format(where="d.key = any(%(keys)s)"), keys=keys)
    ]


def find_by_record_ids(tx: Transaction, record_ids: list[str]) -> list[RecordIdentity]:
    """Return the records with `record_ids`. Scans the whole table."""
    return [
        RecordIdentity(*row)
        for row in tx.execute(_SELECT_RECORDS.format(where="d.record_id = any(%(ids)s)"), ids=record_ids)
    ]


def get_sample_record(tx: Transaction, stamp_id: int) -> RecordIdentity | None:
    """Return any one record that was written with the stamp `stamp_id`."""
    query = "select key from document where stamp = %(stamp)s and uri <> '' limit 1"
    return next(iter(find_by_keys(tx, tx.fetch_ints(query, stamp=stamp_id))), None)


def list_sources(tx: Transaction) -> list[str]:
    query = "select distinct source from stamp where source is not null limit 1000"
    return [source for (source,) in tx.execute(query)]
