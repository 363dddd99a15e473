"""The content of large documents, stored in parts so that it is never loaded into memory at once."""

from collections.abc import Iterable, Iterator
from itertools import count

from goldhub.model.identifiers import Int64Array
from goldhub.store.database import Transaction

PART_BYTES = 1 << 20

_SELECT_PART = "select data from document_part where (key, digest, part) = (%(key)s, %(digest)s, %(part)s)"
_INSERT_PART = "insert into document_part values (%(key)s, %(digest)s, %(part)s, %(data)s)"
_DELETE_UNREFERENCED = """
delete from document_part p
where not exists (select from document d where d.key = p.key and d.body = p.digest)
"""


def add_content(tx: Transaction, key: int, digest: bytes, content: Iterable[bytes]) -> None:
    """Store `content`, unless the document `key` already has content with this `digest`."""
    # The lock stops `prune_content` from deleting the parts before the new row that references them is visible.
    tx.execute("lock table document_part in row exclusive mode")
    if next(iter_parts(tx, key, digest), None) is None:
        for part_number, data in enumerate(content):
            tx.execute(_INSERT_PART, key=key, digest=digest, part=part_number, data=data)


def iter_parts(tx: Transaction, key: int, digest: bytes) -> Iterator[bytes]:
    for part_number in count():
        row = tx.driver_connection.execute(
            _SELECT_PART, {"key": key, "digest": digest, "part": part_number}, binary=True
        ).fetchone()
        if row is None:
            return
        yield row[0]


def erase_content(tx: Transaction, keys: Int64Array) -> None:
    tx.execute("delete from document_part where key = any(%(keys)s)", keys=keys)


def prune_content(tx: Transaction) -> None:
    """Delete content that no remaining document version references."""
    tx.execute("lock table document_part in share row exclusive mode")
    tx.execute(_DELETE_UNREFERENCED)
