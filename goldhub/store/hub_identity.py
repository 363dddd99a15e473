"""The id that binds Prefect deployments to one database. A restore keeps the target's id, not the backup's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from goldhub.store.database import Transaction
from goldhub.store.local.hubs import get_external_url, read_hub_name

_INSERT_ID = "insert into setting values ('hub_id', %(id)s) on conflict (name) do nothing"
_SELECT_ID = "select value from setting where name = 'hub_id'"


def has_hub(project_root: Path) -> bool:
    """Return whether GOLDHUB_DATABASE_URL or the project at `project_root` names a hub."""
    return bool(get_external_url() or read_hub_name(project_root))


def ensure_hub_id(tx: Transaction) -> str:
    tx.execute(_INSERT_ID, id=uuid4().hex[:16])
    return tx.fetch_value(_SELECT_ID)


@contextmanager
def preserve_hub_id(tx: Transaction) -> Iterator[None]:
    """Give the hub its current id, or none, after the block has replaced its tables."""
    hub_id = tx.fetch_value(_SELECT_ID)
    yield
    tx.execute("delete from setting where name = 'hub_id'")
    if hub_id:
        tx.execute(_INSERT_ID, id=hub_id)
