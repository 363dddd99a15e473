"""A store whose writes are never committed.

Its transactions are savepoints of one database transaction, which is rolled back. Later steps therefore see the output
of earlier ones, no other session sees anything, and a killed process leaves nothing behind.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa

from goldhub.model.access import FULL_ACCESS, Access
from goldhub.model.project import Project
from goldhub.store.database import Author, Store, Transaction, translate_errors


class _SharedTransaction(Transaction):
    """A transaction on a connection that other threads use too."""

    def stream_tables(
        self, query: str, columns: pa.Schema | Mapping[str, Any], /, **parameters: Any
    ) -> Iterator[pa.Table]:
        with self.driver_connection.lock:  # `copy_out` calls libpq directly, without psycopg's lock
            return iter(list(super().stream_tables(query, columns, **parameters)))

    def acquire_lock(self, name: str, *, shared: bool = False) -> None:
        """Do nothing: advisory locks order commits, and would block other writers until the dry run ends."""


class DryRunStore(Store):
    is_dry_run = True

    def __init__(self, url: str, project: Project) -> None:
        super().__init__(url, project)
        with translate_errors():
            self._connection = self.engine.connect()
        self._savepoint_lock = threading.RLock()

    @contextmanager
    def begin_transaction(self, author: Author | None = None) -> Iterator[Transaction]:
        with self._savepoint_lock, translate_errors():
            transaction = _SharedTransaction(self, self._connection, author)
            with transaction.driver_connection.transaction():
                yield transaction
                transaction._prepare_commit()

    @contextmanager
    def open_snapshot(self, access: Access = FULL_ACCESS) -> Iterator[Transaction]:
        transaction = _SharedTransaction(self, self._connection, None)
        transaction.access = access
        with translate_errors():
            yield transaction

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A DryRunStore cannot be pickled: another process would not see its writes.")


@contextmanager
def open_dry_run_store(url: str, project: Project) -> Iterator[Store]:
    """Yield a store on the database at `url` whose writes are discarded on exit."""
    with (
        closing(DryRunStore(url, project)) as store,
        translate_errors(),
        store._connection as connection,
        connection.begin(),
        Transaction(store, connection, None).driver_connection.transaction(force_rollback=True),
    ):
        yield store
