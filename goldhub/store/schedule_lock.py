"""A shared lock that each server holds while it runs a project's schedules, so that only the last one pauses them."""

from contextlib import suppress

import psycopg

from goldhub.store.database import Store, translate_errors

_LOCK_KEY = "hashtextextended('schedules of ' || %(project)s, 0)"


class ScheduleLock:
    def __init__(self, store: Store, project_name: str) -> None:
        self._store, self._parameters = store, {"project": project_name}
        self._connection: psycopg.Connection | None = None

    def acquire_shared(self) -> bool:
        """Hold the lock, reconnecting if necessary. Return False if it was already held."""
        if self._connection:
            with suppress(psycopg.OperationalError):
                self._connection.execute("select")
                return False
        self._lock_on_new_connection("pg_advisory_lock_shared")
        return True

    def try_acquire_exclusive(self) -> bool:
        """Release the shared lock. If no other server holds it, keep others from starting until `close`."""
        if self._connection:
            with suppress(psycopg.OperationalError):  # closing alone would release it too late
                self._connection.execute("select pg_advisory_unlock_all()")
        return bool(self._lock_on_new_connection("pg_try_advisory_lock"))

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _lock_on_new_connection(self, lock_function: str) -> object:
        self.close()
        with translate_errors():
            connection = self._store.connect()
            connection.autocommit = True
            [(result,)] = connection.execute(f"select {lock_function}({_LOCK_KEY})", self._parameters)
        self._connection = connection
        return result
