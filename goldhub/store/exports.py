"""Stored exports: their state, and their files in parts."""

from collections.abc import Sequence
from datetime import timedelta

import orjson
from sqlmodel import col, func, select

from goldhub.store.database import ERASURE_LOCK, Transaction
from goldhub.store.tables.exports import Export

RETENTION_PERIOD = timedelta(days=7)

_UNFINISHED_CONDITION = "status in ('queued', 'running')"
_END = f"""
update export set status = %(status)s, info = %(info)s, size = %(size)s, ended = clock_timestamp()
where id = %(id)s and {_UNFINISHED_CONDITION}
"""
# The export's job has ended or never started, and no final status was recorded: the server crashed.
_FAIL_ABANDONED = f"""
update export e set status = 'failed', ended = now(), info = '{{"error": "It broke off. Ask for it again."}}'
where {_UNFINISHED_CONDITION} and coalesce(
    (select coalesce(j.ended < now() - interval '5 seconds', false) from job j where j.id = e.id),
    e.started < now() - interval '1 hour')
"""
_EXPIRE = """
with expired as (update export set expired = true where not expired and {} returning id)
delete from export_part where export_id in (select id from expired)
"""


def create_export(tx: Transaction, export: Export) -> None:
    # An erasure in progress cannot see this row, so wait for it: the export then reads only the remaining data.
    tx.acquire_lock(ERASURE_LOCK, shared=True)
    tx.session.add(export)


def find_export(tx: Transaction, export_id: str) -> Export | None:
    return tx.session.get(Export, export_id)


def get_export_page(
    tx: Transaction, user: str | None, include_expired: bool, offset: int, limit: int
) -> tuple[int, Sequence[Export]]:
    """Return the total count and up to `limit` exports from `offset`, newest first."""
    conditions = [
        *([col(Export.user) == user] if user else []),
        *([] if include_expired else [~col(Export.expired)]),
    ]
    total_count = tx.session.exec(select(func.count()).select_from(Export).where(*conditions)).one()
    query = select(Export).where(*conditions).order_by(col(Export.started).desc()).offset(offset).limit(limit)
    return total_count, tx.session.exec(query).all()


def start_export(tx: Transaction, export_id: str) -> bool:
    """Mark the export as running. Return False if it has been stopped."""
    return bool(
        tx.execute(
            f"update export set status = 'running' where id = %(id)s and {_UNFINISHED_CONDITION}", id=export_id
        ).rowcount
    )


def finish_export(tx: Transaction, export_id: str, status: str, info: dict[str, str], size_bytes: int = 0) -> bool:
    """Record the export's final `status`. Return False if it had already ended."""
    return bool(
        tx.execute(_END, id=export_id, status=status, info=orjson.dumps(info).decode(), size=size_bytes).rowcount
    )


def add_part(tx: Transaction, export_id: str, part_number: int, data: bytes) -> None:
    tx.execute("insert into export_part values (%(id)s, %(part)s, %(data)s)", id=export_id, part=part_number, data=data)


def read_part(tx: Transaction, export_id: str, part_number: int) -> bytes | None:
    query = "select data from export_part where export_id = %s and part = %s"
    row = tx.driver_connection.execute(query, (export_id, part_number), binary=True).fetchone()
    return row[0] if row else None


def expire_export(tx: Transaction, export_id: str) -> None:
    tx.execute(_EXPIRE.format("id = %(id)s"), id=export_id)


def clean_up_exports(tx: Transaction) -> None:
    """Fail abandoned exports, and expire those older than RETENTION_PERIOD."""
    tx.execute(_FAIL_ABANDONED)
    tx.execute(_EXPIRE.format("ended < now() - %(kept)s"), kept=RETENTION_PERIOD)


def erase_exports(tx: Transaction) -> None:
    """Expire every export, since any file, query or error may contain erased values. Unfinished exports fail."""
    tx.execute(
        f"""update export set expired = true, criteria = '{{}}', ended = coalesce(ended, now()),
        status = case when {_UNFINISHED_CONDITION} then 'failed' else status end,
        info = '{{"error": "A record was erased after this export began. Ask for it again."}}'"""
    )
    tx.execute("delete from export_part")
